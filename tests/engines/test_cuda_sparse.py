"""A table that stays sparse on a GPU gives what it gives on the CPU."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

from distrf import RandomForestClassifier, RandomForestRegressor
from tests.engines.test_sparse import CASES
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, make_problem
from tests.sparse_tables import always_sparse, assert_same_models, documents

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")]


@pytest.fixture(autouse=True)
def _no_dense_table():
    with mock.patch("distrf.engines.cuda.engine.CudaEngine.new_bins", side_effect=AssertionError):
        yield


@pytest.mark.filterwarnings("ignore:y runs from")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
def test_random_problems_give_one_forest(criterion):
    for seed in range(40 if criterion in ("gini", "squared_error") else 12):
        problem = make_problem(seed, (200, 5_000)[seed % 2], criterion)
        X = problem.X * 1
        X[np.random.default_rng(0).random(X.shape) < np.linspace(0, 1, X.shape[1]) ** 0.2] = 0
        problem = dataclasses.replace(problem, X=scipy.sparse.csr_array(X))
        with always_sparse():
            assert_same_models(problem.fit(device="cuda"), problem.fit(device="cpu"))


@pytest.mark.parametrize("case", CASES)
def test_every_feature_gives_the_same_results(case, monkeypatch):
    monkeypatch.setattr("distrf.training.predictor.GPU_VISITS", 0)
    estimator, parameters, n_classes, is_weighted = CASES[case]
    X, new = documents(3_000)[0], documents(300, seed=1)[0]
    outputs = [np.roll(documents(3_000, n_classes=n)[1], at) for at, n in enumerate(n_classes)]
    y, weights = np.squeeze(outputs).T, np.arange(3_000) % 4 / 3 if is_weighted else None
    gpu, cpu = (
        estimator(3, random_state=0, device=device, **parameters).fit(X, y, weights)
        for device in ("cuda", "cpu")
    )
    assert_same_models(gpu, cpu)
    for method in ("predict", "apply"):
        np.testing.assert_array_equal(getattr(gpu, method)(new), getattr(cpu, method)(new))


def test_sparse_rows_are_explained_alike(monkeypatch):
    monkeypatch.setattr("distrf.training.predictor.GPU_VISITS", 0)
    X, y = documents()
    model = RandomForestClassifier(3, max_depth=12, device="cuda").fit(X, y)
    found = model.explain(X[:30]).values
    np.testing.assert_allclose(
        found, model.set_params(device="cpu").explain(X[:30]).values, atol=1e-9
    )


@pytest.mark.parametrize(("n_stored", "n_classes"), [(0, 2), (20_000, 30), (20_000, 300)])
def test_any_number_of_values_and_classes_gives_one_forest(n_stored, n_classes):
    X = scipy.sparse.random_array((2_000, 200), density=n_stored / 4e5, format="csr", rng=0)
    y, model = np.arange(2_000) % n_classes, RandomForestClassifier(2, max_depth=9, random_state=0)
    expected = model.set_params(device="cpu").fit(X, y).forest_.fingerprint()
    assert model.set_params(device="cuda").fit(X, y).forest_.fingerprint() == expected


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_long_chains_over_many_candidates_give_one_forest(n_outputs):
    """The full columns make most rows leave, from either end, and the others only a few."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6_000, 1_200)) * (rng.random((6_000, 1_200)) < 0.002)
    X[:, :3] = rng.standard_normal((6_000, 3)).round() * [1, -1, 1] + [1, -1, 0]
    X[::50, 2] = np.nan
    y = np.squeeze((np.nan_to_num(X) @ rng.standard_normal((1_200, n_outputs))).round(2))
    gpu, cpu = (
        RandomForestRegressor(2, max_features=700, max_depth=80, random_state=0, device=device).fit(
            scipy.sparse.csr_array(X), y
        )
        for device in ("cuda", "cpu")
    )
    assert_same_models(gpu, cpu)
    assert cpu.estimators_[0].get_depth() == 80


def test_memory_follows_the_stored_values():
    """The cells would take 1.5 GB, and the bins' slots 300 MB."""
    X = scipy.sparse.random_array((30_000, 50_000), density=1e-4, format="csr", rng=0)
    model = RandomForestClassifier(2, max_depth=20, max_memory="30MB", device="cuda")
    (worker,) = model.fit(X, np.arange(30_000) % 2).fit_report_.workers
    assert worker.placement == "device"
