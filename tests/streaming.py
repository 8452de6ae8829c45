"""Have small tables streamed, in pieces and subtrees of any size."""

import contextlib
import dataclasses
from typing import NamedTuple
from unittest import mock

import numpy as np

from distrf import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from distrf.table.rows import mix
from distrf.training import budget
from distrf.training.streaming import sizes
from distrf.training.streaming import table as streamed
from distrf.training.streaming.table import StreamedTable
from tests.problems import table

N_ROWS, N_FEATURES = 30_000, 30
LIMIT = 700_000  # under the binned table's bytes


class Case(NamedTuple):
    estimator: type
    parameters: dict
    n_classes: int = 2
    n_outputs: int = 1
    is_weighted: bool = False


CASES = {
    "out of bag": Case(RandomForestClassifier, {"oob_score": True, "oob_importance": True}),
    "quantiles of few leaves": Case(
        RandomForestRegressor, {"quantiles": True, "max_leaf_nodes": 40}, 0, is_weighted=True
    ),
    "balanced draws, pruned": Case(
        RandomForestClassifier, {"class_weight": "balanced_subsample", "ccp_alpha": 2e-4}, 3, 2
    ),
    "monotone": Case(RandomForestRegressor, {"monotonic_cst": [1, -1, 0] * 10}, 0),
    "extra trees of many classes": Case(
        ExtraTreesClassifier, {"criterion": "entropy", "class_weight": "balanced"}, 12
    ),
    "row groups": Case(
        RandomForestRegressor,
        {"row_groups": 2, "oob_score": True, "oob_importance": True},
        0,
        2,
        True,
    ),
}


def assert_same_in_pieces(case, **where):
    """Fit under LIMIT, and compare all that the model holds with a fit that has ample memory."""
    X, y = table(N_ROWS, N_FEATURES, case.n_classes, missing=0.05)
    y = y if case.n_outputs == 1 else np.c_[y, np.roll(y, 1)]
    weights = np.arange(N_ROWS) % 4 / 3 if case.is_weighted else None
    common = {"random_state": 0, "max_features": 3, "max_depth": 9, **case.parameters}
    whole = case.estimator(3, device="cpu", **common).fit(X, y, weights)
    model = case.estimator(3, max_memory=LIMIT, **common, **where).fit(X, y, weights)

    workers = model.fit_report_.workers
    assert "device" not in held(model)
    assert peak(model) <= LIMIT
    assert (sum(own.rows for own in workers), sum(own.trees for own in workers)) == (N_ROWS, 3)
    assert model.forest_.fingerprint() == whole.forest_.fingerprint()
    assert model.forest_.origin == whole.forest_.origin
    scores = "oob_score_", "oob_decision_function_", "oob_prediction_"
    for name in (*scores, "oob_importances_", "oob_importances_std_", "feature_importances_"):
        np.testing.assert_array_equal(getattr(model, name, 0), getattr(whole, name, 0))
    if common.get("quantiles"):
        found, expected = (own.predict_quantiles(X[:500], [0.1, 0.9]) for own in (model, whole))
        np.testing.assert_array_equal(found, expected)


@contextlib.contextmanager
def streamed_at_random(seed, n_rows):
    """In this process. The seed decides every size, the placement, and which nodes are counted."""
    chance = np.random.default_rng(seed)
    piece_rows = max(1, int(n_rows / chance.choice([1, 2, 3, 7])) - int(chance.integers(3)))
    forced = {
        "piece_rows": piece_rows,
        "run_rows": piece_rows * int(chance.integers(1, 4)),
        "n_slots": int(chance.choice([2, 5, 100])),
        "moved_bytes": int(chance.choice([100, 1 << 20])),
    }
    kept, counted_share = (
        int(chance.choice([0, 10 * n_rows, 1 << 20])),
        chance.choice([0, 0.5, 0.8]),
    )
    if n_rows < 40 and chance.random() < 0.5:
        counted_share = 1
    find_sizes, find_rooms = sizes.Sizes.of, sizes.Rooms.of

    def is_counted(node, _plan, _limits):
        return node.n_rows == 0 or mix(node.key, seed)[0] / 2.0**64 < counted_share

    with (
        mock.patch.object(budget, "fits_whole", return_value=False),
        mock.patch.object(streamed, "is_counted", is_counted),
        mock.patch.object(sizes.Rooms, "of", lambda *a: find_rooms(*a)._replace(kept=kept)),
        mock.patch.object(
            sizes.Sizes, "of", lambda *a: dataclasses.replace(find_sizes(*a), **forced)
        ),
    ):
        yield


def held(model):
    return {worker.placement for worker in model.fit_report_.workers}


def peak(model):
    return max(worker.peak_bytes for worker in model.fit_report_.workers)


def after_trees(n_trees, call, monkeypatch):
    """Have `call` called with the StreamedTable, once it has made this many trees."""
    grow = StreamedTable.grow

    def growing(self, *arguments):
        n_made = 0
        for shard in grow(self, *arguments):
            yield shard
            if n_made < n_trees <= (n_made := n_made + len(shard)):
                call(self)

    monkeypatch.setattr(StreamedTable, "grow", growing)
