"""A table that stays sparse gives what the dense one does."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings

from distrf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from distrf.engines.cpu import sparse_rows
from distrf.table import distinct, rows, stored
from tests import reference
from tests.engines.test_reference import assert_equal_forests
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, problems
from tests.sparse_tables import always_sparse, assert_same_models, documents, never_dense

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

COMMON = {"n_estimators": 3, "random_state": 0, "device": "cpu"}
OUT_OF_BAG = {"oob_score": True, "oob_importance": True}
# An estimator, its parameters, the classes of each output, and whether rows have weights.
CASES = {
    "two classes": (RandomForestClassifier, OUT_OF_BAG, [2], False),
    "every feature": (RandomForestRegressor, {"max_depth": 30, **OUT_OF_BAG}, [0], True),
    "one feature at a time": (RandomForestClassifier, {"max_features": 1}, [5], False),
    "large leaves": (RandomForestClassifier, {"min_samples_leaf": 6, "n_bins": 7}, [3], True),
    "extra trees": (ExtraTreesClassifier, {"criterion": "entropy"}, [12], False),
    "outputs of classes": (
        RandomForestClassifier,
        {"class_weight": "balanced_subsample", "ccp_alpha": 1e-3, **OUT_OF_BAG},
        [2, 4],
        False,
    ),
    "outputs of values": (ExtraTreesRegressor, {"max_features": 0.2}, [0, 0], False),
    "quantiles of few leaves": (
        RandomForestRegressor,
        {"quantiles": True, "max_leaf_nodes": 40, "criterion": "poisson", "max_features": 20},
        [0],
        True,
    ),
    "monotone": (RandomForestClassifier, {"monotonic_cst": [1, -1, 0] * 100}, [2], False),
    "row groups": (RandomForestClassifier, {"row_groups": 3, **OUT_OF_BAG}, [3], True),
    "the first version": (RandomForestClassifier, {"forest_version": 1}, [3], False),
}


@pytest.fixture
def small_steps(monkeypatch):
    """A sample that misses values, and several runs in each pass."""
    monkeypatch.setattr(rows, "SAMPLE_ROWS", (300, 300))
    monkeypatch.setattr(stored, "STORED_AT_ONCE", 2000)
    monkeypatch.setattr(distinct, "STORED_AT_ONCE", 2000)
    monkeypatch.setattr(sparse_rows, "TASK_VALUES", 2000)


@pytest.mark.filterwarnings("ignore:y runs from")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
def test_sparse_tables_grow_and_predict_as_the_reference_does(criterion):
    @given(problems(criterion, [90, 1, 2, 3, 20, 33, 150]))
    @settings(max_examples=40 if criterion in ("gini", "squared_error") else 15)
    def check(problem):
        X = problem.X * 1  # whose zeros are then of every share
        X[np.random.default_rng(0).random(X.shape) < np.linspace(0, 1, X.shape[1]) ** 0.5] = 0
        expected = reference.fit(X, problem.y, problem.weights, **problem.parameters)
        new = np.vstack([X[:20], -X[:5], np.zeros_like(X[:1]), np.full_like(X[:1], np.nan)])
        with always_sparse(), never_dense():
            model = dataclasses.replace(problem, X=scipy.sparse.csr_array(X)).fit(device="cpu")
            leaves = model.apply(scipy.sparse.csr_array(new))
        assert_equal_forests(model.forest_, expected)
        assert leaves.tolist() == expected.leaves(new).tolist()

    check()


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("case", CASES)
def test_a_sparse_table_gives_the_dense_table_s_results(case):
    estimator, parameters, n_classes, is_weighted = CASES[case]
    X, new = documents()[0], documents(200, seed=1)[0]
    y = np.squeeze([np.roll(documents(n_classes=n)[1], at) for at, n in enumerate(n_classes)]).T
    weights = np.arange(len(y)) % 4 / 3 if is_weighted else None
    dense = estimator(**COMMON, **parameters).fit(X.toarray(), y, weights)

    def results(model, X):
        found = [model.predict(X), model.apply(X), model.apply(X[:1]), model.apply(X[:0])]
        return found + ([model.predict_quantiles(X, [0.1, 0.6])] if "quantiles" in case else [])

    with never_dense():
        model = estimator(**COMMON, **parameters, n_jobs=2).fit(X, y, weights)
        found = results(model, new)
    assert_same_models(model, dense)
    np.testing.assert_equal(found, results(dense, new.toarray()))


def test_sparse_rows_are_explained_as_dense_ones():
    X, y = documents()
    model = RandomForestClassifier(**COMMON, max_depth=12).fit(X, y)
    np.testing.assert_array_equal(
        model.explain(X[:30]).values, model.explain(X[:30].toarray()).values
    )


def test_a_model_predicts_either_form_however_it_was_fitted_and_kept():
    X, y = documents()
    fitted = [RandomForestClassifier(**COMMON).fit(own, y) for own in (X, X.toarray())]
    expected = fitted[1].predict_proba(X.toarray())
    for model in (*fitted, pickle.loads(pickle.dumps(fitted[0]))):
        np.testing.assert_array_equal(model.predict_proba(X), expected)
        np.testing.assert_array_equal(model.predict_proba(X.toarray()), expected)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int8, bool])
def test_duplicates_explicit_zeros_and_disorder_count_as_in_toarray(dtype):
    rng, n_rows, per_row = np.random.default_rng(0), 500, 40
    values = (rng.integers(-3, 4, n_rows * per_row) * 33.3).astype(dtype)
    columns = rng.integers(0, 30, n_rows * per_row) ** 2
    X = scipy.sparse.csr_matrix((values, columns, np.arange(n_rows + 1) * per_row), (n_rows, 900))
    y, before = rng.integers(0, 2, n_rows), (X.data.copy(), X.indices.copy())
    dense = RandomForestClassifier(**COMMON).fit(X.toarray(), y)
    with never_dense():
        model = RandomForestClassifier(**COMMON).fit(X, y)
        leaves = model.apply(X)
    assert_same_models(model, dense)
    np.testing.assert_array_equal(leaves, dense.apply(X.toarray()))
    np.testing.assert_equal((X.data, X.indices), before)


def test_a_matrix_that_stores_nothing_gives_stumps():
    X, y = scipy.sparse.csr_array((50, 100)), np.arange(50) % 2
    with never_dense():
        model = RandomForestClassifier(**COMMON).fit(X, y)
        assert not model.apply(X).any()
    assert_same_models(model, RandomForestClassifier(**COMMON).fit(X.toarray(), y))


def test_a_warm_start_goes_on_in_either_form_and_warns_alike():
    (X, y), found = documents(), []
    for first, second in ((X, X.toarray()), (X.toarray(), X)):
        model = RandomForestClassifier(**COMMON, warm_start=True, oob_score=True).fit(first, y)
        model.set_params(n_estimators=5).fit(second, y)
        assert_same_models(model, RandomForestClassifier(**model.get_params()).fit(X, y))
        with pytest.warns(UserWarning, match="lie outside") as caught:
            model.set_params(n_estimators=6, oob_score=False).fit(second * -40, y)
        found.append((str(caught[0].message), model.forest_.fingerprint()))
    assert found[0] == found[1]


def test_a_sparse_table_that_does_not_fit_is_streamed():
    X, y = documents(20_000, 100)
    X = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(y), 60))])
    model = RandomForestClassifier(**COMMON, max_depth=5, max_features=3)
    whole = pickle.loads(pickle.dumps(model.fit(X, y)))
    limit = model.fit_report_.workers[0].peak_bytes // 2
    (worker,) = model.set_params(max_memory=limit).fit(X, y).fit_report_.workers
    assert worker.placement != "device"
    assert worker.peak_bytes <= limit
    assert_same_models(model, whole)


def test_memory_follows_the_stored_values():
    """The cells would take 1.5 GB, and the bins' slots 300 MB."""
    n_rows, n_features = 30_000, 50_000
    X = scipy.sparse.random_array((n_rows, n_features), density=1e-4, format="csr", rng=0)
    y, limit = np.arange(n_rows) % 2, 30 << 20
    model = RandomForestClassifier(2, max_depth=20, max_memory=limit, oob_score=True, device="cpu")
    model.fit(X[:99], y[:99]).predict(X[:99])
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.fit_report_.workers[0].placement == "device"
    assert peak < limit
