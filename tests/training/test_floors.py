"""`max_leaf_nodes` grows little more than it keeps, and gives what pruning whole trees gives."""

import numpy as np
import pytest

from distrf import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from distrf.training import floors, steps
from tests.problems import table
from tests.streaming import streamed_at_random

CASES = {
    "two classes": (RandomForestClassifier, 2, {}),
    "entropy, with a cost": (
        RandomForestClassifier,
        5,
        {"criterion": "entropy", "ccp_alpha": 2e-3},
    ),
    "balanced draws": (RandomForestClassifier, 3, {"class_weight": "balanced_subsample"}),
    "quantiles": (RandomForestRegressor, 0, {"quantiles": True, "max_features": 2}),
    "a floor of its own": (RandomForestRegressor, 0, {"min_impurity_decrease": 4e-3}),
    "monotone": (ExtraTreesRegressor, 0, {"monotonic_cst": [1, 0, -1, 0, 0, 0]}),
}


def fit(case, **more):
    estimator, n_classes, parameters = CASES[case]
    X, y = table(3_000, 6, n_classes, missing=0.05)
    return estimator(6, max_leaf_nodes=30, random_state=0, **parameters, **more).fit(X, y).forest_


@pytest.mark.parametrize("shares", [floors.FLOOR_SHARES, (1.3, 1, 0.9), (50, 20)])
@pytest.mark.parametrize("case", CASES)
def test_no_floor_changes_the_forest(case, shares, device, monkeypatch):
    monkeypatch.setattr(floors, "FLOOR_SHARES", shares)
    found = [fit(case, device=device), fit(case, device=device, max_time=600)]
    with streamed_at_random(1, 3_000):
        found.append(fit(case, device=device))
    monkeypatch.setattr(floors, "ROWS_TO_A_LEAF", 10_000)
    whole = fit(case, device="cpu")
    for forest in found:
        assert forest.fingerprint() == whole.fingerprint()
        np.testing.assert_array_equal(forest.packed.steps, whole.packed.steps)
        np.testing.assert_array_equal(forest.packed.target_starts, whole.packed.target_starts)


@pytest.mark.parametrize("case", ["two classes", "quantiles"])
def test_few_nodes_are_grown_beyond_those_that_are_kept(case, device, monkeypatch):
    def count(trees, *others):
        n_grown[-1] += sum(len(tree.nodes) for tree in trees.values())
        return cut_back(trees, *others)

    n_grown, cut_back = [0], steps.cut_back
    monkeypatch.setattr(steps, "cut_back", count)
    fit(case, device=device, n_jobs=1)
    n_grown.append(0)
    fit(case, device=device, n_jobs=1, forest_version=1)
    assert 2 * n_grown[0] < n_grown[1]
