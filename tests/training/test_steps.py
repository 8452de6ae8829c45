"""Trees are pruned and given their targets alike on one thread and on many."""

import collections
import itertools
import threading

import numpy as np
import pytest

from distrf import RandomForestClassifier, RandomForestRegressor
from distrf.training import leaf_targets, steps
from tests.problems import table

MODELS = {
    "quantiles": (RandomForestRegressor, {"quantiles": True}),
    "pruned quantiles": (RandomForestRegressor, {"quantiles": True, "max_leaf_nodes": 9}),
    "clipped": (RandomForestRegressor, {"ccp_alpha": 1e-3, "monotonic_cst": [1, 0, 0, 0, 0, -1]}),
    "balanced": (RandomForestClassifier, {"class_weight": "balanced_subsample", "ccp_alpha": 1e-3}),
}


def fitted(name, **more):
    kind, parameters = MODELS[name]
    model = kind(12, random_state=0, device="cpu", **parameters, **more)
    return model.fit(*table(3000))


@pytest.mark.parametrize("name", MODELS)
def test_threads_finish_the_same_trees(name):
    alone, *others = (
        fitted(name, **more).forest_.packed
        for more in ({"n_jobs": 1}, {"n_jobs": 3}, {"n_jobs": 3, "max_time": 1e4})
    )
    for packed in others:
        np.testing.assert_equal(vars(packed), vars(alone))


def test_trees_are_finished_side_by_side(monkeypatch):
    meeting = threading.Barrier(2, timeout=60)

    def meet(*arguments):
        meeting.wait()
        return leaf_targets.with_leaf_targets(*arguments)

    monkeypatch.setattr(steps, "with_leaf_targets", meet)
    assert fitted("quantiles", n_jobs=3).forest_.n_trees == 12


def test_threads_that_finish_trees_stay_within_max_memory():
    free = fitted("quantiles", n_jobs=4)
    limit = free.fit_report_.workers[0].peak_bytes - 1
    held = fitted("quantiles", n_jobs=4, max_memory=limit)
    assert held.fit_report_.workers[0].peak_bytes <= limit
    np.testing.assert_equal(vars(held.forest_.packed), vars(free.forest_.packed))


def test_an_error_in_finishing_a_tree_ends_the_fit(monkeypatch):
    def fail(*_arguments):
        raise OSError("No pages left")

    with monkeypatch.context() as patch:
        patch.setattr(steps, "with_leaf_targets", fail)
        with pytest.raises(OSError, match="No pages left"):
            fitted("quantiles", n_jobs=3)
    assert fitted("quantiles", n_jobs=3).forest_.n_trees == 12


@pytest.mark.parametrize("n_rows", [0, 1, 500])
@pytest.mark.parametrize("count_bits", [1, 10, 11, 32])
def test_running_counts_are_exact_whether_or_not_they_fit_beside_their_keys(n_rows, count_bits):
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(2**53, size=100), n_rows)
    counts = random.integers(2 ** (count_bits - 1), 2**count_bits, n_rows).astype(np.uint32)
    totals = collections.Counter()
    for key, count in sorted(zip(keys.tolist(), counts.tolist(), strict=True)):
        totals[key] += count
    distinct, running = leaf_targets.running_counts(keys, counts)
    assert distinct.tolist() == list(totals)
    assert running.tolist() == list(itertools.accumulate(totals.values()))
