"""A table that stays sparse on a GPU gives what it gives on the CPU."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

from distrf import RandomForestClassifier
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


def test_memory_follows_the_stored_values():
    """The cells would take 1.5 GB, and the bins' slots 300 MB."""
    X = scipy.sparse.random_array((30_000, 50_000), density=1e-4, format="csr", rng=0)
    model = RandomForestClassifier(2, max_depth=20, max_memory="30MB", device="cuda")
    (worker,) = model.fit(X, np.arange(30_000) % 2).fit_report_.workers
    assert worker.placement == "device"
