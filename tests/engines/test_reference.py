"""Both engines equal the reference, bit for bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distrf
from tests import reference
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, problems, table
from tests.reference import hashing
from tests.reference.binning import Bins


def assert_equal_forests(forest, expected):
    bins = forest.schema.bins
    for feature, own in enumerate(expected.bins):
        assert bins.lows[feature, : bins.counts[feature]].tolist() == own.lows
        assert bins.highs[feature, : bins.counts[feature]].tolist() == own.highs
        assert bins.edges[feature, : len(own.edges)].tolist() == own.edges
    for tree, (nodes, values) in zip(forest.trees, expected.trees, strict=True):
        assert tree.nodes.tolist() == nodes
        assert tree.values.tolist() == values


@pytest.mark.filterwarnings("ignore:y runs from")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
@pytest.mark.parametrize("share", [0.4, pytest.param(1, marks=pytest.mark.slow)])
def test_engines_grow_and_predict_as_the_reference_does(device, criterion, share):
    @given(problems(criterion, [90, 1, 2, 3, 20, 33, 60, 150, 280]))
    @settings(max_examples=int(share * (120 if criterion in ("gini", "squared_error") else 50)))
    def check(problem):
        model = problem.fit(device=device)
        expected = reference.fit(problem.X, problem.y, problem.weights, **problem.parameters)
        assert_equal_forests(model.forest_, expected)

        rows = np.vstack([problem.X[:20], -problem.X[:5], np.full_like(problem.X[:1], np.nan)])
        means = expected.leaf_values(rows).mean(axis=1)
        if device == "cuda":
            rows = pytest.importorskip("cupy").asarray(rows)
        predict = getattr(model, "predict_proba", model.predict)
        found = (
            predict(rows)
            if problem.y.ndim == 2 and criterion in CLASS_CRITERIA
            else [predict(rows)]
        )
        found = np.column_stack([np.array(part.tolist()) for part in found])
        assert model.apply(rows).tolist() == expected.leaves(np.array(rows.tolist())).tolist()
        np.testing.assert_allclose(found, means, atol=1e-8 * np.abs(means).max())

    check()


@pytest.mark.parametrize(
    ("criterion", "n_classes"), [("gini", 2), ("gini", 5), ("squared_error", 0)]
)
def test_large_nodes_equal_the_reference(device, criterion, n_classes):
    """They are shared among blocks on the GPU, and repacked on the CPU."""
    X, y = table(30_000, 12, n_classes, missing=0.05)
    parameters = {
        "n_estimators": 1,
        "random_state": 3,
        "max_features": 4,
        "max_depth": 6,
        "n_bins": 12,
    }
    estimator = distrf.RandomForestClassifier if n_classes else distrf.RandomForestRegressor
    model = estimator(**parameters, device=device).fit(X, y)
    assert_equal_forests(model.forest_, reference.fit(X, y, criterion=criterion, **parameters))


@pytest.mark.parametrize("max_depth", [2, None])
def test_rows_reach_the_reference_leaves_however_many_go_together(device, max_depth):
    X, y = table(700, missing=0.2)
    parameters = {"n_estimators": 2, "random_state": 1, "max_features": 2, "max_depth": max_depth}
    model = distrf.RandomForestClassifier(**parameters, device=device).fit(X, y)
    rows, _ = table(700, seed=1, missing=0.2)
    expected = reference.fit(X, y, criterion="gini", **parameters).leaves(rows)
    for n_rows in (1, 31, 32, 45, 256, 257, 700):
        assert model.apply(rows[:n_rows]).tolist() == expected[:n_rows].tolist()


def test_a_lone_row_gets_what_it_gets_among_others(device):
    X, y = table(200, missing=0.2)
    model = distrf.RandomForestClassifier(300, min_samples_leaf=3, random_state=0, device=device)
    together = model.fit(X, y).predict_proba(X[:20])
    assert [model.predict_proba(row[None])[0].tolist() for row in X[:20]] == together.tolist()


def test_a_table_larger_than_its_sample_gets_the_reference_bins(device):
    X, y = table(9_000, 520, missing=0.05)
    model = distrf.RandomForestClassifier(1, max_depth=1, device=device).fit(X, y)
    sample = np.vstack([X[hashing.sample(*X.shape)], np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
    assert len(sample) < len(X)
    for feature in (0, 519):
        expected = Bins(sample[:, feature].tolist(), 255).edges
        assert model.forest_.schema.bins.edges[feature, : len(expected)].tolist() == expected


@given(st.lists(st.floats(), min_size=1, max_size=400), st.integers(2, 255))
@settings(max_examples=200)
def check_bins(device, values, n_bins):
    X = np.array(values)[:, None]
    model = distrf.RandomForestClassifier(1, n_bins=n_bins, device=device).fit(X, np.zeros(len(X)))
    bins, expected = model.forest_.schema.bins, Bins(values, n_bins)
    assert bins.counts[0] <= n_bins
    assert bins.lows[0, : bins.counts[0]].tolist() == expected.lows
    assert bins.edges[0, : len(expected.edges)].tolist() == expected.edges


def test_any_floats_get_the_reference_bins(device):
    check_bins(device)
