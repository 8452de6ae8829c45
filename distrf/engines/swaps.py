"""What an engine is told, and adds up, to find how trees' errors rise when a column is swapped."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray

HALF_BITS = 31  # a squared error has twice as many, so its halves are added apart


class Swaps(NamedTuple):
    donors: HostArray  # (n_donors, n_features) uint8: the rows whose bins are swapped in
    keys: HostArray  # (n_trees,) uint64: a row's donor is the hash of its number under this
    readers: HostArray  # (n_features, 2) int32: the one or two columns that each feature reads


class SwapTotals(NamedTuple):
    """A classifier's one error is whether any output is wrong. A regressor's are squared."""

    errors: HostArray  # (n_trees, n_columns, n_errors, 2) int64: the rise's upper and lower half
    n_rows: HostArray  # (n_trees,) int64: out of bag

    @classmethod
    def zeros(cls, forest: Forest) -> SwapTotals:
        targets, n_columns = forest.schema.targets, len(forest.schema.layout.columns)
        shape = forest.n_trees, n_columns, 1 if targets.n_classes else targets.n_outputs, 2
        return cls(np.zeros(shape, np.int64), np.zeros(forest.n_trees, np.int64))
