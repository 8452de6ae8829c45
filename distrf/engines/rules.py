"""What an engine is told about the trees to grow."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distrf.forest.trees import value_width
from distrf.lazy import cached_property
from distrf.table.arrays import Array, HostArray
from distrf.table.bins import Bins
from distrf.table.rates import Rates
from distrf.table.rows import mix
from distrf.table.sparse import SparseBins, SparseColumns, sparse_bytes
from distrf.table.weights import RATE_ONE, UNIT_DRAW_LIMITS

# Raised by any change that gives a table, parameters and a seed another forest.
FOREST_VERSION = 2

SHUFFLE_ROUNDS = 4  # with fewer, some pairs of features are drawn together twice as often as others
ENTROPY_UNIT = 2.0**24  # count * log(count) is kept in integers of 1 / ENTROPY_UNIT
LOG_TERMS = 11  # of the series for a logarithm; the next is below 2**-53
LN2 = 0.6931471805599453
ROOT_HALF = 0.7071067811865476
CLEARANCE = 1.001  # engines and pruning round a fall in impurity apart, but by far less
MAX_DEPTH = 2**31 - 1  # more than any tree of MAX_ROWS rows can reach


class Criterion(IntEnum):
    GINI = 0
    ENTROPY = 1
    SQUARED_ERROR = 2
    POISSON = 3
    GAMMA = 4
    INVERSE_GAUSSIAN = 5

    @property
    def is_deviance(self) -> bool:
        return self > Criterion.SQUARED_ERROR


@dataclass(frozen=True)
class Rules:
    """The settings that decide the trees: one table and one `Rules` give one forest.

    A checkpoint's folder is named by a digest of these fields, so they must not change. One
    that is added stays out of the digest while it has its default.
    """

    seed: int
    criterion: Criterion
    n_classes: tuple[int, ...]  # of each output; empty for regression
    n_outputs: int
    max_features: int
    max_depth: int = MAX_DEPTH
    min_split_rows: int = 2
    min_leaf_rows: int = 1
    min_leaf_fraction: float = 0.0  # of the tree's weight
    min_gain: float = 0.0  # of a split, over its node's weight and its tree's
    random_cuts: bool = False
    balance_draws: bool = False
    directions: tuple[int, ...] = ()  # of `monotonic_cst`, by feature; empty if all are 0

    @property
    def width(self) -> int:
        return value_width(self.n_classes, self.n_outputs)

    @property
    def two_class_gini(self) -> bool:
        """Gini on two classes is twice the variance of 0 and 1, and is grown as that."""
        return self.criterion == Criterion.GINI and self.width == 0

    def root_keys(self, trees: ArrayLike) -> HostArray:
        return mix(mix(self.seed, trees), 0)

    def draw_keys(self, trees: ArrayLike, redraws: ArrayLike) -> HostArray:
        return mix(mix(self.seed, trees), np.add(1, redraws))

    def min_leaf_weight(self, tree_weight: int) -> int:
        return max(1, math.ceil(self.min_leaf_fraction * tree_weight))


@dataclass(frozen=True)
class Pruning:
    """How a grown tree is cut back: to its best splits, and then to those that pay for a leaf."""

    max_leaves: int | None = None
    leaf_cost: float = 0.0  # as a fall in impurity, over the tree's weight
    floor: float = 0.0  # likewise; weaker splits were not grown, though `max_leaves` may want them

    def __bool__(self) -> bool:
        return self.max_leaves is not None or self.leaf_cost > 0

    def may_cut(self, n_nodes: int) -> bool:
        return self.leaf_cost > 0 or n_nodes >= 2 * (self.max_leaves or n_nodes)


@dataclass(frozen=True)
class Shape:
    """All that an engine needs to know of a table to size its memory."""

    n_rows: int
    n_features: int
    most_bins: int  # of any feature
    most_rows: int  # in one tree
    most_count: int  # of one row
    weighted: bool
    n_stored: int | None = None  # cells, if the table is sparse
    n_bins: int = 0  # of all features together, likewise

    def sparse(self, n_stored: int, bins: Bins) -> Shape:
        return replace(self, n_stored=n_stored, n_bins=int(bins.counts.sum()))

    def host_bytes(self, n_outputs: int) -> int:
        """Of its bins, targets and weights, with no padding."""
        cells = self.n_rows * self.n_features
        if self.n_stored is not None:
            cells = sparse_bytes(self.n_rows, self.n_stored) + self.n_features
        return cells + self.n_rows * (4 * n_outputs + 8 * self.weighted)


@dataclass(frozen=True, eq=False)
class LoadedTable:
    """A table, or a run of its rows, where an engine grows on it, in that engine's layout."""

    bins: Any  # (n_rows, n_features) uint8, or SparseBins
    targets: Array  # (n_rows, n_outputs) int32, row-major
    rates: Rates
    feature_bins: Bins
    columns: SparseColumns | None = None  # sparse bins again, if the engine reads them by feature

    @cached_property
    def shape(self) -> Shape:
        rates, most_bins = self.rates, int(self.feature_bins.counts.max())
        units = -(-int(rates.values.max()) // RATE_ONE)
        most_count = units * len(UNIT_DRAW_LIMITS) if rates.poisson else units
        n_rows, n_features = self.bins.shape
        shape = Shape(
            n_rows, n_features, most_bins, rates.most_rows, most_count, len(rates.values) > 1
        )
        if isinstance(self.bins, SparseBins):
            return shape.sparse(self.bins.n_stored, self.feature_bins)
        return shape

    @property
    def nbytes(self) -> int:
        parts = self.bins, self.targets, self.rates.values, *(self.columns or ())
        return sum(int(own.nbytes) for own in parts)


def shuffle_bits(n_features: int) -> int:
    """The width of the numbers that the shuffle permutes; fewer than 3 bits mix too little."""
    return max(3, (n_features - 1).bit_length())
