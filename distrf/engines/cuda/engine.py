"""The engine interface on a GPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from distrf.engines.arena import Arena
from distrf.engines.counting import Bench, Chooser, Histograms, NodeRows, Route, Subtree
from distrf.engines.cuda import (
    explaining,
    finishing,
    growing,
    launching,
    pinning,
    predicting,
    sparse,
    swapping,
)
from distrf.engines.cuda import table as tables
from distrf.engines.cuda.arena import DeviceArena, rmm_allocator
from distrf.engines.cuda.batch import Grower
from distrf.engines.cuda.bus import LEAST_UPLOAD_BYTES, Bus
from distrf.engines.cuda.geometry import padded_row_bytes
from distrf.engines.cuda.numbering import Bounds
from distrf.engines.cuda.pieces import Pass
from distrf.engines.cuda.predicting import DeviceTrees
from distrf.engines.engine import Engine, OutOfBag, Shard
from distrf.engines.extremes import host_extremes
from distrf.engines.forking import delaying_forks
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Pruning, Rules, Shape
from distrf.engines.stop import Stop
from distrf.engines.swaps import Swaps, SwapTotals
from distrf.forest.forest import Forest
from distrf.forest.trees import ExactSums, Tree
from distrf.table.arrays import Array, DeviceArray, HostArray, on_device
from distrf.table.binned import Table
from distrf.table.bins import Bins
from distrf.table.rates import Scaling, find_rates
from distrf.table.sparse import SparseBins, sparse_bytes
from distrf.table.tiles import Tile, runs
from distrf.table.weights import BALANCING_BYTES, Sampling

if TYPE_CHECKING:
    from distrf.engines.cpu.engine import CpuEngine

EXPORTED_CELLS = 1 << 22  # at once, for importances that the GPU has no room to find


class CudaEngine(Engine):
    """The engine on one GPU, with row-major tables.

    Small steps run on the caller's stream, so they follow the work that made the caller's arrays.
    Copies and batches run on the handle's streams. An array on another GPU is copied to this one,
    by `cupy.asarray`, before a kernel gets its address.
    """

    arena: DeviceArena | None

    def __init__(self, handle: Handle, arena: Arena | None) -> None:
        assert arena is None or isinstance(arena, DeviceArena)
        self.handle, self.arena = handle, arena
        self._allocate = arena.allocate if arena else rmm_allocator() or cupy.cuda.get_allocator()
        self._bus = Bus(handle, arena, self._allocate)
        self._scopes = contextlib.ExitStack()
        self._last_bounds: tuple[Any, Any] = None, None  # edges on the host, and all three here
        self._in_use: list[object] = []  # cached copies, which kernels may read until the exit

    @property
    def name(self) -> str:
        return f"cuda ({launching.gpu_name()})"

    def __enter__(self) -> CudaEngine:
        self._scopes.enter_context(launching.reporting_failure())
        self._scopes.enter_context(cupy.cuda.using_allocator(self._allocate))
        self._scopes.callback(self._in_use.clear)
        self._scopes.callback(launching.wait)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._last_bounds = None, None
        self._scopes.__exit__(*exception)

    def adopt(self, array: Array) -> DeviceArray:
        return self._bus.adopt(array)

    def export(self, array: Array) -> HostArray:
        return self._bus.export(array)

    def extremes(self, values: Array) -> HostArray:
        if on_device(values):
            return tables.extremes(self.adopt(values))
        return host_extremes(values, self.each)

    def sampled_rows(self, span: range, n_rows: int, size: int) -> Array:
        if len(span) < n_rows:
            return super().sampled_rows(span, n_rows, size)
        return tables.sampled_rows(n_rows, size)

    def features_at_once(self, n_values: int) -> int:
        most = super().features_at_once(n_values)
        return min(most, self._sortable(n_values) or most)

    def _sortable(self, n_values: int) -> int:
        """How many features there is room to sort. With room for none, the host sorts them."""
        assert self.arena is not None
        # Half of the room, as the pool's blocks may not suit the next run of features.
        return self.arena.room() // 2 // tables.sorting_bytes(n_values)

    def lay_out(self, tiles: Iterable[Tile], shape: tuple[int, int]) -> tuple[Array, HostArray]:
        if not self._sortable(shape[1]):
            return super().lay_out(tiles, shape)
        sample, n_missing = cupy.empty(shape), cupy.zeros(shape[0], np.uint32)
        self._bus.by_block(
            (values, functools.partial(_lay_out, sample[columns, rows], n_missing[columns]))
            for rows, columns, values in tiles
        )
        return sample, n_missing.get()

    def find_bins(self, sample: Array, n_bins: int) -> Bins:
        if not (on_device(sample) or self._sortable(sample.shape[1])):
            return self._on_host().find_bins(sample, n_bins)
        bounds, counts = tables.find_bins(self.adopt(sample), n_bins)
        lows, highs, edges = self.export(bounds)
        if self.arena and self.arena.limit is None:
            self._last_bounds = edges, bounds
        return Bins(lows, highs, counts.get(), edges)

    def _bounds_with(self, edges: Array) -> DeviceArray | None:
        """Return the lows, highs and edges of bins that were found here, if these are theirs."""
        return self._last_bounds[1] if self._last_bounds[0] is edges else None

    def new_bins(self, n_rows: int, n_features: int) -> DeviceArray:
        self._trim_if_limited()
        return tables.new_bins(n_rows, n_features)

    def assign_bins(self, tiles: Iterable[Tile], edges: Array, bins: Array) -> None:
        device_edges = self._edges_here(edges)
        for together in [tiles] if isinstance(tiles, list) else ([tile] for tile in tiles):
            self._bus.by_block(
                (values, functools.partial(_assign, device_edges[columns], bins[rows, columns]))
                for rows, columns, values in together
            )

    def _edges_here(self, edges: Array) -> DeviceArray:
        if self.arena is None and not on_device(edges):  # a model's, which predicts many times
            self._in_use.append(copy := predicting.cached_edges(edges, self._bus.join))
            return copy
        bounds = self._bounds_with(edges)
        return self.adopt(edges) if bounds is None else bounds[2]

    def sparse_bins(self, matrix: Any, bins: Bins) -> SparseBins:
        return self._on_host().sparse_bins(matrix, bins)

    def least_bytes(self, shape: Shape, rules: Rules) -> int:
        cells = shape.n_rows * padded_row_bytes(shape.n_features)
        uploads = self.handle.width * min(LEAST_UPLOAD_BYTES, 8 * shape.n_rows * shape.n_features)
        if (n_stored := shape.n_stored) is not None:
            cells = sparse_bytes(shape.n_rows + shape.n_features, 2 * n_stored) + shape.n_features
            uploads = 0
        table = cells + 4 * shape.n_rows * rules.n_outputs
        weighing = shape.n_rows * BALANCING_BYTES * shape.weighted
        working = max(uploads, weighing, growing.batch_bytes(shape, rules, 1))
        return table + Grower.own_bytes(shape) + working + weighing // 5

    def subtree_bytes(self, shape: Shape, rules: Rules) -> int:
        return finishing.subtree_bytes(shape, rules)

    def tasks_at_once(self, table: LoadedTable, rules: Rules) -> int:
        return 1  # one task's streams already fill the GPU, and its batches the budget

    def load(self, pieces: Sequence[Table], bins: Bins, drawing: Sampling | Scaling) -> LoadedTable:
        if isinstance(drawing, Sampling):  # the pieces of a pass use one another's blocks
            self._trim_if_limited()
        parts, columns = [piece.bins for piece in pieces], None
        if isinstance(parts[0], SparseBins):
            stored = SparseBins.join(parts)
            cells = sparse.adopted(parts[0] if len(parts) == 1 else stored, self._bus.join)
            columns = tables.by_feature(cells, self._bus.join([stored.feature_starts()]))
        else:
            cells = self._bus.as_rows(parts)
        targets = self._bus.join([piece.targets for piece in pieces])
        weighted = [piece.weights for piece in pieces if piece.weights is not None]
        weights = self._bus.join(weighted) if weighted else None
        rates = find_rates(targets, weights, drawing, pieces[0].start)
        return LoadedTable(cells, targets, rates, bins, columns)

    def unload(self, table: LoadedTable) -> None:
        """Do nothing: the arena's pool counts the table until its arrays are dropped."""

    def checksum(self, table: LoadedTable) -> int:
        return tables.checksum(table)

    def grow(
        self, table: LoadedTable, rules: Rules, trees: Sequence[int], stop: Stop
    ) -> Generator[Shard, None, None]:
        assert self.arena is not None
        self._trim_if_limited()
        grower = Grower(
            table, rules, growing.columns(table, rules, self.arena), self._bounds(table)
        )
        return growing.grow(grower, trees, stop, self.handle, self.arena)

    def _bounds(self, table: LoadedTable) -> Bounds:
        is_sparse, bins = table.columns is not None, table.feature_bins
        if not is_sparse and (found := self._bounds_with(bins.edges)) is not None:
            return Bounds(*found)
        return Bounds.of(bins, is_sparse, self._bus.join)

    def count(
        self,
        pieces: Iterable[LoadedTable],
        routes: Sequence[Route],
        features: HostArray,
        rules: Rules,
        stop: Stop,
    ) -> Histograms:
        self._trim_if_limited()
        found = Pass(pieces, routes, self.handle.streams, stop).count(features, rules)
        return Histograms(*map(self.export, found))

    def chooser(self, bins: Bins, rules: Rules) -> Chooser:
        return self._on_host().chooser(bins, rules)

    def gather(
        self, pieces: Sequence[Table], scaling: Scaling, route: Route, stop: Stop
    ) -> list[NodeRows]:
        """On the host, so that only the gathered rows cross the bus."""
        return self._on_host().gather(pieces, scaling, route, stop)

    def pin(self, array: HostArray) -> HostArray:
        return pinning.copy(array, self.each)

    def new_room(self, n_rows: int, n_features: int, n_outputs: int) -> NodeRows | None:
        return finishing.new_room(n_rows, n_features, n_outputs, self.each)

    def gather_into(
        self,
        room: NodeRows,
        pieces: Iterable[LoadedTable],
        routes: Sequence[Route],
        sizes: Sequence[int],
        stop: Stop,
    ) -> list[NodeRows]:
        self._trim_if_limited()
        return Pass(pieces, routes, self.handle.streams, stop).gather(sizes, room)

    def grow_from(
        self, subtrees: Sequence[Subtree], bench: Bench, rules: Rules, stop: Stop
    ) -> Generator[Tree, None, None]:
        assert self.arena is not None
        handle, arena = self.handle, self.arena
        return finishing.grow_from(subtrees, bench, rules, stop, handle, arena, self._bus.join)

    def draw_counts(self, table: LoadedTable, key: int) -> DeviceArray:
        return tables.draw_counts(table, key)

    def leaves(self, bins: Array, trees: Forest | Tree) -> DeviceArray:
        bins = sparse.adopted(bins, self._bus.join)
        if isinstance(trees, Forest):
            return predicting.leaves(bins, self._cached_trees(trees))
        return predicting.leaves(bins, DeviceTrees.of([trees], self._bus.join))

    def drawn_targets(
        self, table: LoadedTable, trees: Sequence[Tree], draw_keys: HostArray
    ) -> tuple[DeviceArray, DeviceArray]:
        return predicting.drawn_targets(table, DeviceTrees.of(trees, self._bus.join), draw_keys)

    def leaf_sums(
        self, bins: Array, forest: Forest, out_of_bag: OutOfBag | None = None
    ) -> tuple[DeviceArray, DeviceArray | int]:
        bins = sparse.adopted(bins, self._bus.join)
        return predicting.leaf_sums(bins, self._runs(forest), forest.width, out_of_bag)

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
        if self.arena and 4 * (swaps.donors.nbytes + totals.errors.nbytes) > self.arena.room():
            bag = replace(bag, rates=replace(bag.rates, values=self.export(bag.rates.values)))
            for own in runs(len(bins), EXPORTED_CELLS // bins.shape[1]):
                cells = (
                    bins[own].on_host() if isinstance(bins, SparseBins) else self.export(bins[own])
                )
                some = cells, targets[own], forest, replace(bag, rates=bag.rates.of(own))
                self._on_host().add_swapped(*some, swaps, totals, stop)
            return
        rows, n_classes = (bins, cupy.asarray(targets)), forest.schema.targets.n_classes
        swapping.add_swapped(rows, self._runs(forest), n_classes, bag, swaps, totals)

    def prune(
        self, tree: Tree, root_key: int, pruning: Pruning, rules: Rules, exact: ExactSums | None
    ) -> Tree | None:
        return self._on_host().prune(tree, root_key, pruning, rules, exact)

    def weakest_split(self, tree: Tree, max_leaves: int, rules: Rules) -> float:
        return self._on_host().weakest_split(tree, max_leaves, rules)

    def clip(self, tree: Tree, rules: Rules) -> Tree:
        return self._on_host().clip(tree, rules)

    def quantiles(self, bins: Array, forest: Forest, levels: HostArray) -> HostArray:
        leaves = self.export(self.leaves(bins, forest))
        return self._on_host().quantiles_of_leaves(leaves, forest, levels)

    def explain(self, bins: Array, forest: Forest) -> DeviceArray:
        credits = cupy.zeros((max(1, forest.width), forest.schema.n_players, len(bins)))
        if len(bins):
            bins = self._bus.as_rows([bins.dense()]) if isinstance(bins, SparseBins) else bins
            explaining.add_credits(bins, self._on_host().edges(forest), self._bus.join, credits)
        return credits

    def importances(self, forest: Forest) -> HostArray:
        return self._on_host().importances(forest)

    def _runs(self, forest: Forest) -> Iterable[DeviceTrees]:
        if self.arena is None:
            return [self._cached_trees(forest)]
        return predicting.runs_of_trees(forest, self._bus.join, self.arena)

    def _cached_trees(self, forest: Forest) -> DeviceTrees:
        self._in_use.append(copy := predicting.cached_trees(forest, self._bus.join))
        return copy

    def _on_host(self) -> CpuEngine:
        """An engine for the work that has no kernel here, on this handle's host threads."""
        with delaying_forks():
            from distrf.engines.cpu.engine import CpuEngine

        return CpuEngine(self.handle, Arena())

    def _trim_if_limited(self) -> None:
        """Free the pool's idle blocks, as a lasting array cut from one would hold all of it."""
        if self.arena and self.arena.limit is not None:
            self.arena.trim()


def _lay_out(sample: DeviceArray, n_missing: DeviceArray, rows: slice, values: DeviceArray) -> None:
    tables.lay_out(values, sample[:, rows], n_missing)


def _assign(edges: DeviceArray, bins: DeviceArray, rows: slice, values: DeviceArray) -> None:
    tables.assign_bins(values, edges, bins[rows])
