"""Run each export in its own library, and rows that try every threshold."""

import json
import sys

import numpy as np
import pytest

import distrf

ESTIMATORS = [
    distrf.RandomForestClassifier,
    distrf.RandomForestRegressor,
    distrf.ExtraTreesClassifier,
    distrf.ExtraTreesRegressor,
]


def fit(estimator, X, y, sample_weight=None, **parameters):
    parameters = {"n_estimators": 5, "random_state": 0, "device": "cpu"} | parameters
    return estimator(**parameters).fit(X, y, sample_weight)


def side_by_side(results):
    results = results if isinstance(results, list) else [results]
    return np.column_stack(results)


def values_of(model, rows):
    """Return (n_rows, width): each output's mean or class probabilities."""
    return side_by_side(getattr(model, "predict_proba", model.predict)(rows))


def in_sklearn(model, rows):
    return values_of(model.to_sklearn(), rows)


def in_treelite(model, rows):
    gtil, rows = pytest.importorskip("treelite").gtil, np.asarray(rows)
    return gtil.predict(model.to_treelite(dtype=rows.dtype), rows, nthread=1)[:, 0]


def attributes_of(treelite_model):
    return json.loads(treelite_model.get_header_accessor().get_field("attributes"))


def onnx_outputs(serialized, rows):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"X": np.asarray(rows)}), strict=True))


def in_onnx(model, rows):
    checker = pytest.importorskip("onnx").checker
    exported = model.to_onnx(dtype=np.asarray(rows).dtype)
    checker.check_model(exported, full_check=True)
    outputs = onnx_outputs(exported.SerializeToString(), rows)
    return side_by_side([found for name, found in outputs.items() if not name.startswith("label")])


def in_nvforest(model, rows, device):
    nvforest, rows = pytest.importorskip("nvforest"), np.asarray(rows)
    loaded = nvforest.load_from_treelite_model(model.to_treelite(dtype=rows.dtype), device=device)
    found = getattr(loaded, "predict_proba", loaded.predict)(rows)
    return found.get() if device == "gpu" else found


def assert_same_values(found, model, X):
    """A row in a wrong leaf is off by far more than float32's rounding."""
    expected = values_of(model, X)
    if model.n_outputs_ == 1 and hasattr(model, "classes_") and found.shape[1] == 2:
        expected = np.pad(expected, [(0, 0), (0, 2 - expected.shape[1])])  # Treelite's lone class
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


def rows_at_edges(model, X, dtype=np.float32, n_rows=3000):
    """Rows of X with half their cells on an edge, a step to either side, infinite or missing."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    specials = [np.nan, np.inf, -np.inf, limits.max, limits.min, 0, limits.smallest_subnormal]
    with np.errstate(over="ignore"):
        rows = X[rng.integers(len(X), size=n_rows)].astype(dtype)
        for column, edges in zip(rows.T, model.forest_.schema.bins.edges, strict=True):
            edges = np.unique(edges).astype(dtype)
            near = np.concatenate([edges, *(np.nextafter(edges, way) for way in (-np.inf, np.inf))])
            draw = rng.random(n_rows)
            column[draw < 0.5] = rng.choice(near, n_rows)[draw < 0.5]
            column[draw < 0.1] = rng.choice(np.array(specials, dtype), n_rows)[draw < 0.1]
    return rows


def hide(monkeypatch, library):
    """Make it as if the library were not installed."""
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"distrf.forest.exports.to_{library}", raising=False)
