"""The interface that the CPU and CUDA engines both implement, and all that other layers see."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from distrf.engines.arena import Arena
from distrf.engines.counting import Bench, Chooser, Histograms, NodeRows, Route, Subtree
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Pruning, Rules, Shape
from distrf.engines.stop import Stop
from distrf.engines.swaps import Swaps, SwapTotals
from distrf.forest.forest import Forest
from distrf.forest.trees import ExactSums, Tree, starts_of
from distrf.table.arrays import Array, Each, HostArray, to_host
from distrf.table.binned import Table
from distrf.table.bins import Bins
from distrf.table.rates import Rates, Scaling
from distrf.table.rows import rows_by_strata
from distrf.table.sparse import SparseBins
from distrf.table.tiles import ColumnList, Tile
from distrf.table.weights import Sampling

TREE_ADVICE = "Raise max_memory, or give each tree fewer rows with max_samples or row_groups."

SORT_CELLS = 1 << 24  # the most sampled values that are sorted at once
TURNED_CELLS = 1 << 17  # that stay in cache while they are transposed

Shard: TypeAlias = dict[int, Tree]  # by their numbers in the forest


@dataclass(frozen=True, eq=False)
class OutOfBag:
    """Restricts a prediction to the trees that did not draw each row."""

    rates: Rates  # of the rows being predicted
    draw_keys: HostArray  # (n_trees,) uint64
    saw_table: HostArray  # (n_trees,) bool; false for the trees of other row groups


class Engine(ABC):
    """Bins rows, grows trees and predicts, on a handle's threads and in an arena's memory.

    Arguments may be host or device arrays unless they are said to be the engine's own. An engine is
    a context manager, and its methods and its arrays' operations belong inside it.
    """

    handle: Handle
    arena: Arena | None

    @property
    @abstractmethod
    def name(self) -> str:
        """The device, as a report gives it."""

    @abstractmethod
    def __enter__(self) -> Engine: ...

    @abstractmethod
    def __exit__(self, *exception: object) -> None: ...

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """Return `array` as the engine's own, copying it if it is elsewhere."""

    @abstractmethod
    def export(self, array: Array) -> HostArray:
        """Bring one of the engine's arrays to the host."""

    @abstractmethod
    def extremes(self, values: Array) -> HostArray:
        """Return the (2, n_columns) least and greatest values, NaN where a column has none."""

    @property
    def each(self) -> Each:
        """A `map` that runs on this engine's host threads."""
        return self.handle.each

    def sampled_rows(self, span: range, n_rows: int, size: int) -> Array:
        """As `rows_by_strata`, for a partition that is in this engine's memory."""
        return rows_by_strata(span, n_rows, size)

    def features_at_once(self, n_values: int) -> int:
        """How many features, with a sample of this size, to lay out and find bins for at once."""
        return max(1, SORT_CELLS // n_values)

    def lay_out(self, tiles: Iterable[Tile], shape: tuple[int, int]) -> tuple[Array, HostArray]:
        """Join tiles as (n_features, n_values) float64, and count each feature's missing values."""
        sample, n_missing = np.empty(shape), np.zeros(shape[0], np.int64)
        for tile in tiles:
            place, values = sample[tile.columns, tile.rows], to_host(tile.values)
            values = values.stacked() if isinstance(values, ColumnList) else values
            step = max(1, TURNED_CELLS // values.shape[1])
            blocks = [slice(start, start + step) for start in range(0, len(values), step)]
            counts = self.each(functools.partial(_transpose, values, place), blocks)
            n_missing[tile.columns] += sum(counts)
        return sample, n_missing

    @abstractmethod
    def find_bins(self, sample: Array, n_bins: int) -> Bins:
        """Choose each feature's bins from a (n_features, n_values) float64 sample, spoiling it."""

    @abstractmethod
    def new_bins(self, n_rows: int, n_features: int) -> Array:
        """Return room for (n_rows, n_features) uint8, in this engine's layout."""

    @abstractmethod
    def assign_bins(self, tiles: Iterable[Tile], edges: Array, bins: Array) -> None:
        """Fill `new_bins`, or a run of its rows. A value equal to an edge takes the lower bin.

        Tiles that come in a list may be binned together, and others are held one at a time.
        """

    @abstractmethod
    def sparse_bins(self, matrix: Any, bins: Bins) -> SparseBins:
        """Bin a canonical SciPy CSR array, on the host.

        The result may stand for the engine's own bins, except in a streamed table's pieces.
        """

    @abstractmethod
    def least_bytes(self, shape: Shape, rules: Rules) -> int:
        """The memory that a table of this shape needs, with one tree growing on it."""

    @abstractmethod
    def subtree_bytes(self, shape: Shape, rules: Rules) -> int:
        """The memory that `grow_from` needs for one subtree, whose rows have this shape."""

    @abstractmethod
    def tasks_at_once(self, table: LoadedTable, rules: Rules) -> int:
        """How many threads, each with its handle, can usefully grow on a table within its arena."""

    @abstractmethod
    def load(self, pieces: Sequence[Table], bins: Bins, drawing: Sampling | Scaling) -> LoadedTable:
        """Join pieces, in order, into a table to grow on. With a Scaling they are part of one."""

    @abstractmethod
    def unload(self, table: LoadedTable) -> None:
        """Take a table's bytes off the arena's count, before the caller drops it."""

    @abstractmethod
    def checksum(self, table: LoadedTable) -> int:
        """Hash every row's number, bins, targets and rate, and add the hashes modulo 2**64."""

    @abstractmethod
    def grow(
        self, table: LoadedTable, rules: Rules, trees: Sequence[int], stop: Stop
    ) -> Generator[Shard, None, None]:
        """Grow the numbered trees, and yield them in order, a batch at a time."""

    @abstractmethod
    def count(
        self,
        pieces: Iterable[LoadedTable],
        routes: Sequence[Route],
        features: HostArray,
        rules: Rules,
        stop: Stop,
    ) -> Histograms:
        """Add up the in-bag rows that reach each slot, by the bins of its row of `features`."""

    @abstractmethod
    def chooser(self, bins: Bins, rules: Rules) -> Chooser:
        """Return what splits counted nodes, on the host."""

    @abstractmethod
    def gather(
        self, pieces: Sequence[Table], scaling: Scaling, route: Route, stop: Stop
    ) -> list[NodeRows]:
        """Copy out each slot's in-bag rows, from column-major pieces on the host."""

    @abstractmethod
    def grow_from(
        self, subtrees: Sequence[Subtree], bench: Bench, rules: Rules, stop: Stop
    ) -> Generator[Tree, None, None]:
        """Yield each subtree in order, as the nodes that `grow` would have put below its root."""

    @abstractmethod
    def draw_counts(self, table: LoadedTable, key: int) -> Array:
        """Return how often the draw with this key counts each row, as uint32."""

    @abstractmethod
    def leaves(self, bins: Array, trees: Forest | Tree) -> Array:
        """Return (n_rows, n_trees) int32: the leaf that each of the engine's binned rows meets."""

    def drawn_targets(
        self, table: LoadedTable, trees: Sequence[Tree], draw_keys: HostArray
    ) -> tuple[Array, Array]:
        """Return `leaf << 32 | first target` for each tree's in-bag rows, and their counts.

        The trees' nodes are numbered end to end. The rows come in any order.
        """
        found = []
        for tree, key, first in zip(
            trees, draw_keys, starts_of([own.nodes for own in trees]), strict=False
        ):
            counts = self.draw_counts(table, key)
            drawn = np.flatnonzero(counts > 0)
            keys = self.leaves(table.bins, tree)[:, 0].take(drawn) + first
            keys <<= 32
            keys |= table.targets[:, 0].take(drawn)
            found.append((keys, counts.take(drawn)))
        keys, counts = (
            found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        )
        return keys, counts

    @abstractmethod
    def leaf_sums(
        self, bins: Array, forest: Forest, out_of_bag: OutOfBag | None = None
    ) -> tuple[Array, Array | int]:
        """Add up the leaves that binned rows meet.

        Returns (n_rows, max(width, 1)) int64, and how many trees were added: one number, or out
        of bag a (n_rows, 1) array. The sums are exact, so every device gives the same ones.
        """

    @abstractmethod
    def add_swapped(
        self,
        bins: Array,
        targets: HostArray,
        forest: Forest,
        bag: OutOfBag,
        swaps: Swaps,
        totals: SwapTotals,
        stop: Stop,
    ) -> None:
        """Add how each tree's errors on out-of-bag rows rise, with each column from a donor."""

    @abstractmethod
    def prune(
        self, tree: Tree, root_key: int, pruning: Pruning, rules: Rules, exact: ExactSums | None
    ) -> Tree | None:
        """Cut a tree back, or return None if its floor may have cost it a split that is wanted."""

    @abstractmethod
    def weakest_split(self, tree: Tree, max_leaves: int, rules: Rules) -> float:
        """Return the least fall in impurity, over the tree's weight, that pruning would keep.

        It is 0 if the tree has no more than `max_leaves`.
        """

    @abstractmethod
    def clip(self, tree: Tree, rules: Rules) -> Tree:
        """Bound a tree's leaves, so that it is monotone in the rules' directions."""

    @abstractmethod
    def quantiles(self, bins: Array, forest: Forest, levels: HostArray) -> HostArray:
        """Return (n_rows, n_levels) quantiles of the encoded targets in binned rows' leaves."""

    @abstractmethod
    def explain(self, bins: Array, forest: Forest) -> Array:
        """Return (max(width, 1), n_players, n_rows): the SHAP values of what `leaf_sums` gives."""

    @abstractmethod
    def importances(self, forest: Forest) -> HostArray:
        """Return (n_trees, n_features): each feature's share of each tree's fall in impurity."""


def _transpose(values: HostArray, place: HostArray, rows: slice) -> HostArray:
    """Copy some rows of `values` to columns of `place`; return each feature's count of NaN."""
    place[:, rows] = values[rows].T
    return np.isnan(place[:, rows]).sum(axis=1)
