"""The engine interface on CPU threads."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from distrf.engines.arena import Arena
from distrf.engines.counting import Bench, Chooser, Histograms, NodeRows, Route, Subtree
from distrf.engines.cpu import (
    binning,
    choosing,
    clipping,
    counting,
    explaining,
    gathering,
    growing,
    predicting,
    quantiles,
    sparse_rows,
    sparse_walking,
    subtrees,
    swapping,
)
from distrf.engines.cpu.compiling import frozen
from distrf.engines.cpu.drawing import draw, hash_rows
from distrf.engines.cpu.pruning import prune, weakest_split
from distrf.engines.cpu.sparse_records import as_rows
from distrf.engines.engine import Engine, OutOfBag, Shard
from distrf.engines.extremes import host_extremes
from distrf.engines.handle import Handle
from distrf.engines.rules import Criterion, LoadedTable, Pruning, Rules, Shape
from distrf.engines.stop import Stop
from distrf.engines.swaps import Swaps, SwapTotals
from distrf.forest.forest import Forest
from distrf.forest.trees import ExactSums, Packed, Tree
from distrf.table.arrays import Array, HostArray, to_host
from distrf.table.binned import Table
from distrf.table.bins import BIN_SLOTS, Bins
from distrf.table.rates import Scaling, find_rates
from distrf.table.sparse import SparseBins, sparse_bytes
from distrf.table.tiles import ColumnList, Tile, runs
from distrf.table.weights import Sampling

TASK_CELLS = 1 << 20  # of binning or hashing: a few milliseconds
NARROW_ROWS = 1024  # with fewer, widening float32 values costs less than narrowing the edges
TASK_VISITS = 1 << 15  # rows times trees below which another thread is not worth waking
QUANTILE_ROWS = 256  # for a thread at a time: a few milliseconds
PREDICT_ROWS = 1 << 16  # go through one tree while it is in cache


class CpuEngine(Engine):
    """The engine on this host's threads, with column-major tables."""

    arena: Arena

    def __init__(self, handle: Handle, arena: Arena) -> None:
        self.handle, self.arena = handle, arena

    @property
    def name(self) -> str:
        return "cpu"

    def __enter__(self) -> CpuEngine:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def adopt(self, array: Array) -> HostArray:
        return to_host(array)

    def export(self, array: Array) -> HostArray:
        return to_host(array)

    def extremes(self, values: Array) -> HostArray:
        return host_extremes(to_host(values), self.each)

    def find_bins(self, sample: Array, n_bins: int) -> Bins:
        sample = to_host(sample)
        n_features, n_values = sample.shape
        lows, highs = np.full((2, n_features, BIN_SLOTS), np.inf)
        counts = np.empty(n_features, np.int32)

        def place(_lane: int, features: slice) -> None:
            sample[features].sort(axis=1)
            scratch = np.empty((2, n_values + 1), np.int64)
            for f in range(features.start, features.stop):
                counts[f] = binning.place_bins(sample[f], n_bins, scratch, lows[f], highs[f])

        self.handle.map(place, runs(n_features, TASK_CELLS // 8 // n_values))
        return Bins(lows, highs, counts)

    def new_bins(self, n_rows: int, n_features: int) -> HostArray:
        return np.empty((n_rows, n_features), np.uint8, order="F")

    def assign_bins(self, tiles: Iterable[Tile], edges: Array, bins: Array) -> None:
        for rows, columns, values in tiles:
            self._assign(to_host(values), edges[columns], bins[rows, columns])

    def _assign(self, values: HostArray | ColumnList, edges: HostArray, bins: HostArray) -> None:
        if values.dtype == np.float32 and len(values) >= NARROW_ROWS:
            edges = binning.narrow_edges(edges)

        def assign(_lane: int, job: tuple[slice, slice]) -> None:
            rows, columns = job
            lasts = np.empty(binning.RUN_EDGES, edges.dtype)
            if not isinstance(values, ColumnList):
                own = values[rows].astype(edges.dtype, copy=False)
                binning.assign_bins(own, edges, bins[rows], lasts)
                return
            for at in range(columns.start, columns.stop):
                own = values.columns[at][rows, None].astype(edges.dtype, copy=False)
                binning.assign_bins(own, edges[at : at + 1], bins[rows, at : at + 1], lasts)

        n_rows, n_columns = values.shape
        if isinstance(values, ColumnList):
            jobs = [(slice(None), own) for own in runs(n_columns, TASK_CELLS // n_rows)]
        else:
            jobs = [(own, slice(None)) for own in runs(n_rows, TASK_CELLS // n_columns)]
        self.handle.map(assign, jobs)

    def sparse_bins(self, matrix: Any, bins: Bins) -> SparseBins:
        return sparse_rows.assign(matrix, bins.listed, self.each)

    def least_bytes(self, shape: Shape, rules: Rules) -> int:
        columns = 0 if shape.n_stored is None else sparse_bytes(shape.n_features, shape.n_stored)
        return shape.host_bytes(rules.n_outputs) + columns + growing.scratch_bytes(shape, rules)

    def subtree_bytes(self, shape: Shape, rules: Rules) -> int:
        return growing.subtree_bytes(shape, rules)

    def tasks_at_once(self, table: LoadedTable, rules: Rules) -> int:
        each = self.handle.width * growing.scratch_bytes(table.shape, rules)
        return max(1, self.arena.room() // each)

    def load(self, pieces: Sequence[Table], bins: Bins, drawing: Sampling | Scaling) -> LoadedTable:
        parts: list[Any] = [piece.bins for piece in pieces]
        cells = SparseBins.join(parts) if isinstance(parts[0], SparseBins) else _join(parts, "F")
        columns = cells.by_feature() if isinstance(cells, SparseBins) else None
        targets = _join([piece.targets for piece in pieces], "C")
        weighted = [piece.weights for piece in pieces if piece.weights is not None]
        weights = _join(weighted, "C") if weighted else None
        rates = find_rates(targets, weights, drawing, pieces[0].start)
        table = LoadedTable(cells, targets, rates, bins, columns)
        self.arena.take(table.nbytes)
        return table

    def unload(self, table: LoadedTable) -> None:
        self.arena.give_back(table.nbytes)

    def checksum(self, table: LoadedTable) -> int:
        def add(_lane: int, rows: slice) -> int:
            hashes, rates = np.empty(rows.stop - rows.start, np.uint64), table.rates
            others = table.targets, rates.values, rates.first_row, rows.start, hashes
            if isinstance(table.bins, SparseBins):
                sparse_rows.hash_sparse_rows(as_rows(table.bins), *others)
            else:
                hash_rows(table.bins.T, *others)
            return int(hashes.sum())

        return sum(self.handle.map(add, runs(len(table.bins), growing.DRAW_ROWS))) % 2**64

    def grow(
        self, table: LoadedTable, rules: Rules, trees: Sequence[int], stop: Stop
    ) -> Generator[Shard, None, None]:
        return growing.grow(table, rules, trees, stop, self.handle, self.arena)

    def count(
        self,
        pieces: Iterable[LoadedTable],
        routes: Sequence[Route],
        features: HostArray,
        rules: Rules,
        stop: Stop,
    ) -> Histograms:
        with self.arena.holding(len(features) * Histograms.slot_bytes(rules)):
            return counting.count(pieces, routes, features, rules, stop, self.handle)

    def chooser(self, bins: Bins, rules: Rules) -> Chooser:
        return choosing.HostChooser(bins, rules)

    def gather(
        self, pieces: Sequence[Table], scaling: Scaling, route: Route, stop: Stop
    ) -> list[NodeRows]:
        return gathering.gather(pieces, scaling, route, stop, self.each)

    def grow_from(
        self, subtrees: Sequence[Subtree], bench: Bench, rules: Rules, stop: Stop
    ) -> Generator[Tree, None, None]:
        return growing.grow_from(subtrees, bench, rules, stop, self.handle, self.arena)

    def draw_counts(self, table: LoadedTable, key: int) -> HostArray:
        return draw(table.rates, key, len(table.bins))

    def leaves(self, bins: Array, trees: Forest | Tree) -> HostArray:
        flat = _flatten(trees.packed if isinstance(trees, Forest) else Packed.of([trees]))
        leaves = np.empty((len(bins), len(flat.node_starts) - 1), np.int32)
        walker = _walker(bins, flat)

        def find(_lane: int, rows: slice) -> None:
            walker.find_leaves(rows, leaves[rows])

        self.handle.map(find, self._row_runs(*leaves.shape))
        return leaves

    def leaf_sums(
        self, bins: Array, forest: Forest, out_of_bag: OutOfBag | None = None
    ) -> tuple[HostArray, HostArray | int]:
        walker, bag = _walker(bins, _flatten(forest.packed)), predicting.EVERY_TREE
        if out_of_bag is not None:
            arrays = frozen(out_of_bag.rates.values, out_of_bag.draw_keys, out_of_bag.saw_table)
            bag = predicting.Bag(out_of_bag.rates.first_row, 0, *arrays)
        sums = np.zeros((len(bins), max(forest.width, 1)), np.int64)
        votes = np.zeros((len(bins) if out_of_bag else 0, 1), np.int64)

        def add(_lane: int, rows: slice) -> None:
            walker.add_leaves(rows, bag._replace(start=rows.start), sums[rows], votes[rows])

        self.handle.map(add, self._row_runs(len(bins), forest.n_trees))
        return sums, votes if out_of_bag else forest.n_trees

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
        rows = swapping.rows_of(targets, forest, bag, swaps)

        def add(number: int) -> None:
            stop.check()
            swapping.add_tree(bins, rows, forest, bag, swaps, totals, number)

        self.each(add, range(forest.n_trees))

    def prune(
        self, tree: Tree, root_key: int, pruning: Pruning, rules: Rules, exact: ExactSums | None
    ) -> Tree | None:
        return prune(tree, pruning, root_key, subtrees.Statistic.of(rules), exact)

    def weakest_split(self, tree: Tree, max_leaves: int, rules: Rules) -> float:
        return weakest_split(tree, max_leaves, subtrees.Statistic.of(rules))

    def clip(self, tree: Tree, rules: Rules) -> Tree:
        statistic = subtrees.Statistic.of(rules)
        return clipping.clip(tree, np.array(rules.directions, np.int8), statistic)

    def quantiles(self, bins: Array, forest: Forest, levels: HostArray) -> HostArray:
        return self.quantiles_of_leaves(self.leaves(bins, forest), forest, levels)

    def quantiles_of_leaves(
        self, leaves: HostArray, forest: Forest, levels: HostArray
    ) -> HostArray:
        find = functools.partial(quantiles.leaf_quantiles, packed=forest.packed, levels=levels)
        parts = np.array_split(leaves, -(-len(leaves) // QUANTILE_ROWS) or 1)
        return np.concatenate(self.each(find, parts))

    def explain(self, bins: Array, forest: Forest) -> HostArray:
        cells = bins.dense() if isinstance(bins, SparseBins) else bins  # the result is larger still
        return explaining.explain(np.ascontiguousarray(cells.T), forest, self.handle)

    edges = staticmethod(explaining.listed)

    def importances(self, forest: Forest) -> HostArray:
        targets, n_features = forest.schema.targets, forest.schema.n_features
        criterion = Criterion[forest.origin.criterion.upper()]
        statistic = subtrees.Statistic(criterion, targets.n_classes, targets.n_outputs)
        find = functools.partial(subtrees.importances, statistic=statistic, n_features=n_features)
        return np.array(self.each(find, forest.trees))

    def _row_runs(self, n_rows: int, n_trees: int) -> list[slice]:
        share = max(-(-n_rows // self.handle.width), TASK_VISITS // n_trees)
        return runs(n_rows, min(share, PREDICT_ROWS))


def _join(parts: Sequence[Array], order: Literal["C", "F"]) -> HostArray:
    """Concatenate in a memory order. A lone part that has it already is not copied."""
    parts = [to_host(part) for part in parts]
    if len(parts) == 1:
        return np.asarray(parts[0], order=order)
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=np.empty(shape, parts[0].dtype, order))


def _walker(bins: Array, trees: predicting.Trees) -> predicting.Walker | sparse_walking.Walker:
    if isinstance(bins, SparseBins):
        return sparse_walking.Walker(bins, trees)
    return predicting.Walker(bins, trees)


def _flatten(packed: Packed) -> predicting.Trees:
    nodes = np.require(packed.nodes.reshape(-1).view(np.int64), requirements="A")
    return predicting.Trees(*frozen(nodes, packed.node_starts, packed.values, packed.value_starts))
