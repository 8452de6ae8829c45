"""A parameter that is bad or unsupported is refused by name."""

import math

import pytest
from sklearn.exceptions import NotFittedError

from distrf import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.problems import table

BAD_PARAMETERS = {
    "n_estimators": [0, 1.5, "9", True],
    "criterion": ["squared_error", None],
    "max_depth": [0, -1, 2.0],
    "min_samples_split": [1, 0.0, 1.5],
    "min_samples_leaf": [0, math.nan],
    "min_weight_fraction_leaf": [0.6, -0.1],
    "max_features": [0, 0.0, 1.5, "auto"],
    "max_leaf_nodes": [1],
    "min_impurity_decrease": [-1, math.nan],
    "ccp_alpha": [-0.1, math.nan, None],
    "monotonic_cst": [[1], [2] * 6, [True] * 6, [[1] * 6], {0: 1}, {"a": 1}, "up", 1, [1] * 6],
    "bootstrap": ["yes", None],
    "oob_score": ["accuracy"],
    "oob_importance": ["yes"],
    "n_jobs": [0, 1.5],
    "random_state": [-1, "seed", 2**64],
    "warm_start": [1],
    "max_samples": [0, -0.5, math.inf],
    "class_weight": ["even", {0: -1}, [1, 2], [{0: 1}, {0: 1}]],
    "n_bins": [1, 256],
    "categorical_features": ["a", ["a"], [6], [True]],
    "device": ["gpu"],
    "n_streams": [0, None],
    "client": ["tcp://127.0.0.1:8786"],
    "workers": [["a"], [], 3],
    "row_groups": [0, 101],
    "max_memory": [0, -1, "lots", "", math.nan],
    "max_time": [0, -1, math.nan, "1m"],
    "checkpoint": [1, ""],
    "verbose": ["yes"],
}


@pytest.mark.parametrize(
    ("name", "value"), [(n, v) for n, values in BAD_PARAMETERS.items() for v in values], ids=str
)
def test_a_bad_parameter_is_named(name, value):
    model = RandomForestClassifier(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(*table(120))
    with pytest.raises(NotFittedError):
        model.predict([[0] * 6])


def test_what_is_unsupported_says_so():
    with pytest.raises(ValueError, match="unsupported"):
        RandomForestRegressor(criterion="absolute_error").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("asked", [{"max_samples": 0.5}, {"oob_score": True}], ids=str)
def test_what_needs_a_bootstrap_says_so(asked):
    with pytest.raises(ValueError, match="bootstrap=True"):
        ExtraTreesRegressor(**asked).fit([[0], [1]], [0, 1])
