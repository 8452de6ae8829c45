"""Every export, run in the real library, predicts as the forest does."""

import functools
import json
import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

import distrf
from tests import exported
from tests.exported import ESTIMATORS, assert_same_values, fit, onnx_outputs, rows_at_edges
from tests.paths import ROOT
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, make_problem, table

# nvForest may be built with an earlier Treelite, and scikit-learn sums rows to look for NaN.
pytestmark = pytest.mark.filterwarnings(
    "ignore:(?s).*The model checkpoint was generated from", "ignore:invalid value .* in reduce"
)

RUNNERS = [
    pytest.param(exported.in_treelite, id="treelite"),
    pytest.param(exported.in_onnx, id="onnx"),
    pytest.param(functools.partial(exported.in_nvforest, device="cpu"), id="nvforest-cpu"),
    pytest.param(
        functools.partial(exported.in_nvforest, device="gpu"), id="nvforest", marks=pytest.mark.gpu
    ),
]
served = pytest.mark.parametrize("run", RUNNERS)
everywhere = pytest.mark.parametrize(
    "run", [pytest.param(exported.in_sklearn, id="sklearn"), *RUNNERS]
)


def assert_agrees_at_edges(run, model, X, dtype=np.float32):
    rows = given = rows_at_edges(model, X, dtype)
    if run is exported.in_sklearn:  # where the extremes of float32 stand for the infinities
        rows = np.where(np.abs(rows) == np.finfo(dtype).max, 0, rows)
        given = np.nan_to_num(rows, nan=np.nan)
    assert_same_values(run(model, given), model, rows)


@everywhere
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("trained_on", [np.float32, np.float64])
def test_rows_on_and_beside_edges_reach_the_same_leaves(run, estimator, trained_on):
    X, y = table(missing=0.1, n_classes=3 if hasattr(estimator, "predict_proba") else 0)
    X = X.astype(trained_on) / trained_on(3)
    assert_agrees_at_edges(run, fit(estimator, X, y, min_samples_leaf=2), X)


@everywhere
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
@pytest.mark.filterwarnings("ignore:The forest tells apart values")
def test_forests_of_every_kind_agree(run, criterion):
    for seed in range(12):
        problem = make_problem(seed, 150, criterion)
        assert_agrees_at_edges(run, problem.fit(device="cpu"), problem.X)


@served
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.filterwarnings("error:The forest tells apart", "error:y runs from")
def test_float64_exports_agree_on_float64_rows(run, criterion):
    for seed in range(12):
        problem = make_problem(seed, 150, criterion)
        assert_agrees_at_edges(run, problem.fit(device="cpu"), problem.X, np.float64)


@everywhere
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_a_label_that_says_whether_x_is_missing_or_infinite_survives(run, odd):
    X = np.array([[odd], [1.0], [2.0], [3.0]] * 10)
    model = fit(distrf.RandomForestClassifier, X, ~np.isfinite(X[:, 0]))
    assert model.predict(X[:2]).tolist() == [True, False]
    assert_agrees_at_edges(run, model, X)


@everywhere
@pytest.mark.parametrize("n_classes", [0, 1, 2, 3])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_trees_of_one_leaf_agree(run, n_classes, n_outputs):
    X, y = table(60, n_classes=n_classes)
    estimator = distrf.RandomForestClassifier if n_classes else distrf.RandomForestRegressor
    model = fit(estimator, X * 0, y if n_outputs == 1 else np.column_stack([y, y[::-1]]))
    assert model.forest_.n_nodes == model.forest_.n_trees
    assert_agrees_at_edges(run, model, X)


@functools.cache
def chain(depth=1200):
    X = np.eye(depth + 1, dtype=np.float32)
    return X, fit(distrf.ExtraTreesRegressor, X, np.arange(depth + 1.0), n_estimators=1)


@everywhere
def test_a_tree_deeper_than_pythons_stack_agrees(run):
    X, model = chain()
    assert model.to_sklearn().estimators_[0].get_depth() == len(X) - 1
    assert_same_values(run(model, X), model, X)


@served
def test_values_that_float32_cannot_tell_apart_warn_and_agree_in_float64(run):
    X = pd.DataFrame({"fine": np.arange(100.0), "id": 1e9 + np.arange(100) % 10})
    model = fit(distrf.RandomForestRegressor, X, X.id - 1e9)
    with pytest.warns(UserWarning, match="float32 cannot, in column 'id', .*float64"):
        run(model, model.encode_for_export(X))
    assert_same_values(run(model, model.encode_for_export(X, dtype="float64")), model, X)


@pytest.mark.parametrize(("factor", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e9), (1e100, 0)])
def test_scaled_and_shifted_targets_keep_their_detail(factor, shift):
    X, y = table(n_classes=0)
    model = fit(distrf.RandomForestRegressor, X, y * factor + shift)
    for found in (
        exported.in_sklearn(model, X),
        exported.in_onnx(model, X),
        exported.in_treelite(model, X.astype(np.float64)),
    ):
        np.testing.assert_allclose(found[:, 0], model.predict(X), rtol=0, atol=1e-5 * factor)


@pytest.mark.parametrize(("factor", "shift"), [(1, 1e9), (1e100, 0), (1e-100, 0)])
@pytest.mark.filterwarnings("ignore:overflow")
def test_treelite_warns_of_targets_that_float32_cannot_hold(factor, shift):
    X, y = table(n_classes=0)
    with pytest.warns(UserWarning, match='cannot predict well in float32. .*dtype="float64"'):
        fit(distrf.RandomForestRegressor, X, y * factor + shift).to_treelite()


LABELS = {
    "text": (np.array(["b", "é", "a"]), None),
    "objects": (np.array(["b", "é", "a"], object), None),
    "booleans": (np.array([True, False, True]), None),
    "floats": (np.array([-1.0, 4.0, 2.0]), None),
    "small": (np.array([3, 1, 2], np.int8), None),
    "large": (np.array([2**63 + 1, 2**63, 5], np.uint64), None),
    "boxed": (np.array([7, 8, 9], object), None),
    "one": (np.array(["only"] * 3), None),
    "bytes": (np.array([b"b", b"\xe9", b"a"]), lambda label: label.decode("latin-1")),
    "dates": (np.array(["2020-01-02", "2021-01-01", "2019-05-05"], "M8[D]"), str),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type_come_back(kind):
    (X, y), (labels, spell) = table(), LABELS[kind]
    model = fit(distrf.RandomForestClassifier, X, labels[y])
    expected, found = model.predict(X), model.to_sklearn().predict(X)
    assert found.dtype == expected.dtype
    assert found.tolist() == expected.tolist()
    spelt = list(map(spell, expected)) if spell else expected.tolist()
    assert onnx_outputs(model.to_onnx().SerializeToString(), X)["label"].tolist() == spelt
    (classes,) = exported.attributes_of(model.to_treelite())["distrf"]["classes"]
    assert [classes[best] for best in exported.in_treelite(model, X).argmax(axis=1)] == spelt


def test_outputs_keep_their_own_labels():
    X, y = table()
    labels = pd.DataFrame({"size": y * 10, "name": np.array(["short", "much longer"])[y % 2]})
    model = fit(distrf.ExtraTreesClassifier, X, labels)
    expected = model.predict(X)
    assert model.to_sklearn().predict(X).tolist() == expected.tolist()
    outputs = onnx_outputs(model.to_onnx().SerializeToString(), X)
    assert list(outputs) == ["label_0", "probabilities_0", "label_1", "probabilities_1"]
    assert [outputs[f"label_{n}"].tolist() for n in range(2)] == expected.T.tolist()


@pytest.mark.parametrize("n_rows", [0, 1])
@pytest.mark.parametrize(("n_classes", "n_outputs"), [(0, 1), (0, 2), (3, 1)])
def test_onnx_gives_the_shapes_that_predict_does(n_rows, n_classes, n_outputs):
    X, y = table(n_classes=n_classes)
    estimator = distrf.RandomForestClassifier if n_classes else distrf.RandomForestRegressor
    model = fit(estimator, X, y if n_outputs == 1 else np.column_stack([y, -y]))
    outputs = onnx_outputs(model.to_onnx().SerializeToString(), X[:n_rows])
    assert outputs["label" if n_classes else "prediction"].shape == model.predict(X[:n_rows]).shape


def test_onnxs_own_evaluator_agrees():
    reference, (X, y) = pytest.importorskip("onnx.reference"), table(missing=0.1)
    model = fit(distrf.RandomForestClassifier, X, y)
    (found,) = reference.ReferenceEvaluator(model.to_onnx()).run(["probabilities"], {"X": X[:50]})
    assert_same_values(found, model, X[:50])


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("layout", ["depth_first", "breadth_first", "layered"])
def test_nvforest_loads_a_checkpoint_and_finds_the_same_leaves(tmp_path, device, layout):
    nvforest, (X, y) = pytest.importorskip("nvforest"), table(n_classes=2, missing=0.1)
    model = fit(distrf.RandomForestClassifier, X, y)
    model.to_treelite().serialize(tmp_path / "model.tl")
    loaded = nvforest.load_model(tmp_path / "model.tl", device=device, layout=layout)
    rows = rows_at_edges(model, X)
    assert loaded.apply(rows).tolist() == model.apply(rows).tolist()
    assert loaded.predict(rows).tolist() == model.predict(rows).tolist()


def test_a_forest_too_large_for_onnx_is_refused(monkeypatch):
    model = fit(distrf.RandomForestClassifier, *table())
    size = model.to_onnx().ByteSize()
    monkeypatch.setattr("distrf.forest.exports.to_onnx.MOST_BYTES", size - 1)
    with pytest.raises(ValueError, match="at most 2 GiB, which is 4 of these 5 trees"):
        model.to_onnx()


@pytest.mark.parametrize("method", ["to_sklearn", "to_treelite", "to_onnx", "encode_for_export"])
def test_an_unfitted_model_says_so(method):
    arguments = [[[0.0]]] if method == "encode_for_export" else []
    with pytest.raises(NotFittedError):
        getattr(distrf.RandomForestRegressor(), method)(*arguments)


@pytest.mark.parametrize("dtype", ["float16", np.int32, None, "single precision"])
def test_another_dtype_is_refused(dtype):
    with pytest.raises(ValueError, match='dtype must be "float32" or "float64"'):
        fit(distrf.RandomForestClassifier, *table()).to_onnx(dtype=dtype)


@pytest.mark.parametrize("library", ["onnx", "treelite"])
def test_a_missing_library_names_the_extra(monkeypatch, library):
    exported.hide(monkeypatch, library)
    with pytest.raises(ImportError, match=rf"needs {library}.*export extra"):
        getattr(fit(distrf.RandomForestClassifier, *table()), f"to_{library}")()


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    for library in ("onnxruntime", "shap"):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "exports.md").read_text()
    X, y = mixed_table(n_rows=100)
    model = fit(distrf.RandomForestClassifier, X.drop(columns="shop"), y > 0)
    names = {"model": model, "X": X.drop(columns="shop")}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], names)
    assert_same_values(names["probabilities"], model, names["X"])
    assert names["explanation"].feature_names == list(names["X"].columns)


def mixed_table(seed=0, n_rows=800):
    """Every kind of column. Its times lie within a second, which float32 could not tell apart."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": rng.integers(0, 40, n_rows) / (10 + 10 * seed),
            "city": rng.choice(["Oslo", "Lima", "Pune", "Köln", f"Only in {seed}"], n_rows),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
            "shop": rng.choice([10, 700, 2**40 + 1, np.inf, 3 + seed], n_rows),
            "when": pd.Timestamp("2024-05-01", tz="Asia/Tokyo")
            + pd.to_timedelta(rng.integers(0, 10**6, n_rows), "us"),
            "wait": pd.to_timedelta(rng.integers(0, 10**6, n_rows), "s"),
            "member": pd.array(rng.random(n_rows) < 0.5, "boolean"),
            "blank": np.nan,
        },
        index=np.arange(n_rows)[::-1],
    )
    return frame.mask(rng.random(frame.shape) < 0.05), rng.standard_normal(n_rows)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A model of the mixed table, which has been through a file, and new rows."""
    path = tmp_path_factory.mktemp("exports") / "model.distrf"
    fit(distrf.RandomForestRegressor, *mixed_table(), categorical_features=["shop"]).save(path)
    return distrf.load(path), mixed_table(seed=1)[0]


@everywhere
@pytest.mark.filterwarnings("error:The forest tells apart", "error:X does not have valid")
def test_encoded_categories_dates_and_float64_numbers_agree(run, mixed):
    model, X = mixed
    assert_same_values(run(model, model.encode_for_export(X)), model, X)


def test_encoding_keeps_in_its_bin_a_number_that_plain_rounding_would_move(mixed):
    model, X = mixed
    rows = model.encode_for_export(X)
    rounded = rows.assign(price=X.price.astype(np.float32))
    np.testing.assert_allclose(rows.price, X.price, rtol=2.0**-23)
    assert (model.to_sklearn().apply(rows) == model.apply(X)).all()
    assert (model.to_sklearn().apply(rounded) != model.apply(X)).any()


def follow_description(column, value):
    """What docs/exports.md tells a server to do with one value."""
    if pd.isna(value):
        return np.nan
    if column["kind"] == "category":
        value = "inf" if value == np.inf else value
        return column["levels"].index(value) if value in column["levels"] else np.nan
    if column["kind"] in ("date", "duration"):
        span = value - pd.Timestamp(0, tz="UTC") if column["kind"] == "date" else value
        return sum(edge < span // pd.Timedelta(1, "us") for edge in column["edges"])
    return float(value)


def test_a_server_can_encode_rows_from_the_description_alone(mixed):
    model, X = mixed
    (entry,) = model.to_onnx().metadata_props
    described = json.loads(entry.value, parse_constant=pytest.fail)
    assert {entry.key: described} == exported.attributes_of(model.to_treelite())
    assert described["fingerprint"] == model.forest_.fingerprint()
    by_hand = [
        [follow_description(column, value) for value in X[column["name"]]]
        for column in described["columns"]
    ]
    encoded = model.encode_for_export(X, dtype="float64")
    np.testing.assert_array_equal(np.transpose(by_hand), encoded)


def test_encoding_keeps_a_frames_index_and_stays_lazy(mixed):
    model, X = mixed
    rows = model.encode_for_export(X)
    assert rows.index.equals(X.index)
    assert rows.dtypes.to_dict() == dict.fromkeys(X.columns, np.float32)
    lazy = model.encode_for_export(dd.from_pandas(X, 3, sort=False))
    pd.testing.assert_frame_equal(lazy.compute(scheduler="synchronous"), rows)
    assert model.encode_for_export(X[:0]).shape == (0, 8)
    with pytest.raises(ValueError, match="same order"):
        model.encode_for_export(X.iloc[:, ::-1])


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, da.from_array])
def test_encoding_a_matrix_changes_only_its_categories(container):
    X = np.array([[0.5, 30], [np.inf, 10], [np.nan, 20], [0, 99]], np.float32)
    model = fit(distrf.RandomForestRegressor, X[:3], [1, 2, 3], categorical_features=[1])
    expected = np.array([[0.5, 2], [np.inf, 0], [np.nan, 1], [0, np.nan]], np.float32)
    found = np.asarray(model.encode_for_export(container(X)))
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.gpu
def test_encoding_cupy_rows_gives_cupy_rows():
    import cupy

    X, y = table(missing=0.1)
    rows = fit(distrf.RandomForestClassifier, X, y).encode_for_export(cupy.asarray(X))
    np.testing.assert_array_equal(rows.get(), X, strict=True)
