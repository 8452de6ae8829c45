"""Rows, spaces and checks for the tests of searches."""

import numpy as np
from sklearn.base import clone

from distrf import RandomForestClassifier
from tests.problems import table

X, Y = table(missing=0.05)
X[:, 1] = np.arange(len(X)) % 4
HELD = table(200, seed=1)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))
SPACE = {"max_depth": [3, None], "max_features": (0.2, 1.0), "min_samples_leaf": (1, 20, "log")}
TOO_LARGE = {"n_estimators": [5, 1_000_000], "max_depth": [6, None]}

# Each differs from the one before it in something that the table, or its rates, depends on.
TABLE_CHANGES = [
    {},
    {"max_samples": 1.0},
    {"max_samples": 1},
    {"bootstrap": False},
    {"bootstrap": False, "class_weight": "balanced_subsample"},
    {"class_weight": {0: 5}},
    {"class_weight": {0: 2}},
    {"n_bins": 7},
    {"n_bins": 7, "row_groups": 2},
    {"n_bins": 7, "row_groups": 2, "max_samples": 0.5},
    {"categorical_features": [1]},
    {"random_state": 3},
]


def forest(kind=RandomForestClassifier, **parameters):
    return kind(**{"n_estimators": 12, "random_state": 0, "device": "cpu"} | parameters)


def in_turn(settings):
    """A space that proposes these parameters, in order."""
    return lambda trial: settings[min(trial.number, len(settings) - 1)]


def assert_is_a_plain_fit(best, X=X, y=Y, weights=None):
    plain = clone(best).set_params(device="cpu", client=None).fit(X, y, weights)
    assert best.forest_.fingerprint() == plain.forest_.fingerprint()
    assert best.forest_.origin == plain.forest_.origin


def outcome(trials):
    return trials.drop(columns=["seconds", "peak_bytes", "forest_bytes", "error"])
