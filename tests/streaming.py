"""Have small tables streamed, in pieces and subtrees of any size."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np

from distrf.table.rows import mix
from distrf.training import budget
from distrf.training.streaming import sizes, table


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
        mock.patch.object(budget, "fits_whole", lambda *_: False),
        mock.patch.object(table, "is_counted", is_counted),
        mock.patch.object(sizes.Rooms, "of", lambda *a: find_rooms(*a)._replace(kept=kept)),
        mock.patch.object(
            sizes.Sizes, "of", lambda *a: dataclasses.replace(find_sizes(*a), **forced)
        ),
    ):
        yield
