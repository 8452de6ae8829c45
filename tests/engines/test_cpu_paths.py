"""Each of the CPU builder's ways to sum and score a node gives the reference's trees."""

import os
import subprocess
import sys

import numpy as np
import pytest

import distrf
from distrf.engines.cpu import builder, kinds
from tests import reference
from tests.engines.test_reference import assert_equal_forests
from tests.paths import ROOT
from tests.problems import fingerprint, table


def check(X, y, criterion, **parameters):
    parameters |= {"n_estimators": 1, "random_state": 2, "criterion": criterion}
    classifies = criterion in ("gini", "entropy")
    estimator = distrf.RandomForestClassifier if classifies else distrf.RandomForestRegressor
    model = estimator(**parameters, device="cpu").fit(X, y)
    assert_equal_forests(model.forest_, reference.fit(X, y, **parameters))


def criterion_for(n_classes):
    return "gini" if n_classes else "squared_error"


def outputs(n_rows, n_outputs, missing=0.0):
    """Two equal columns make gains tie, and one output is constant."""
    X, y = table(n_rows, 5, 0, missing=missing)
    X[:, 1] = X[:, 0]
    shifts = np.random.default_rng(1).standard_normal((n_rows, n_outputs))
    return X, (y[:, None] + shifts) * (np.arange(n_outputs) != 2)


@pytest.mark.parametrize(("n_classes", "max_features"), [(0, 7), (2, 4)])
def test_subtracted_histograms_are_those_of_the_rows(n_classes, max_features):
    """Splits are uneven both ways, a feature turns constant, and the shelves run out."""
    X, y = table(20_000, 7, n_classes, missing=0.02)
    X[:, 0] = X[:, 0] > 0.3
    X[:, 1] = np.abs(y - y.mean()) * np.random.default_rng(0).random(len(y)) > 0.49
    check(X, y, criterion_for(n_classes), max_features=max_features, max_depth=6, n_bins=8)


@pytest.mark.parametrize("n_classes", [0, 2, 5])
@pytest.mark.parametrize("max_features", [1, 2, 3, 4, 5, 19])
def test_groups_of_every_size_give_their_members_own_histograms(n_classes, max_features):
    """The root's values are too large to pack, and 19 candidates take two draws."""
    X, y = table(2_500, 41, n_classes, missing=0.02)
    check(X, y, criterion_for(n_classes), max_features=max_features, max_depth=2, n_bins=8)


@pytest.mark.parametrize("n_classes", [0, 2, 20])
@pytest.mark.parametrize("min_samples_leaf", [1, 3])
def test_nodes_of_few_rows_break_ties_as_a_scan_does(n_classes, min_samples_leaf):
    """Some of their candidates have a missing value, and most have equal ones."""
    X, y = table(120, 12, n_classes, missing=0.005)
    options = {"max_features": 10, "min_samples_leaf": min_samples_leaf}
    check(np.round(X), np.round(y), criterion_for(n_classes), **options)


@pytest.mark.parametrize("n_outputs", [2, 8, 11])
@pytest.mark.parametrize("criterion", ["squared_error", "gini"])
def test_outputs_in_lanes_add_their_gains_in_order(criterion, n_outputs):
    X, y = outputs(150, n_outputs, missing=0.05)
    check(X, y > 0 if criterion == "gini" else y, criterion, max_features=4, n_bins=20)


def test_outputs_that_differ_only_in_their_last_steps_get_the_best_cut():
    """One row stretches the targets' scale, so that an estimate loses most of its digits."""
    X, y = outputs(200, 3)
    y[0] = -1e9
    check(X, y, "squared_error", max_features=5, n_bins=20)


@pytest.mark.parametrize(
    ("kind", "n_classes", "options"),
    [
        (kinds.PlainValues, 2, {}),
        (kinds.PlainClasses, 3, {}),
        (kinds.OtherClasses, 2, {"criterion": "entropy"}),
        (kinds.OtherValues, 2, {"monotonic_cst": [1, 0, 0]}),
    ],
)
def test_a_task_needs_one_builder_whatever_its_shape(monkeypatch, kind, n_classes, options):
    monkeypatch.setattr(builder, "BUILDERS", {kind: builder.BUILDERS[kind]})
    for n_rows in (30, 20_000):
        model = distrf.RandomForestClassifier(1, max_depth=2, device="cpu", **options)
        assert model.fit(*table(n_rows, 3, n_classes)).forest_.n_nodes > 1


def fingerprint_of_outputs():
    return fingerprint(distrf.RandomForestRegressor, *outputs(2_000, 3))


def test_a_processor_without_wide_vectors_grows_the_same_trees():
    script = f"import {__name__} as own; print(own.fingerprint_of_outputs())"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    said = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT)
    assert said.decode().strip() == fingerprint_of_outputs()
