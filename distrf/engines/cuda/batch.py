"""Grow one batch of trees on the current stream."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from distrf.engines.counting import Root
from distrf.engines.cuda import geometry, launching, sources, sparse
from distrf.engines.cuda.balancing import balanced_counts
from distrf.engines.cuda.launching import NULL, blocks_for
from distrf.engines.cuda.sources import (
    BLOCK_THREADS,
    CHAIN_THREADS,
    PARTING,
    SUMMING,
    TINY_THREADS,
    WIDE_THREADS,
    struct,
)
from distrf.engines.cuda.staging import Staging, Upload
from distrf.engines.cuda.workspace import ROUND_STEPS, SPILLED_BLOCKS, Workspace
from distrf.engines.engine import Shard
from distrf.engines.rules import Criterion, LoadedTable, Rules, Shape, shuffle_bits
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.table.arrays import DeviceArray, HostArray
from distrf.table.bins import BIN_SLOTS, Bins

ROUND_GATHERS = 1 << 34  # about a quarter of a second, after which the host looks for a stop
LATER_ROUND_STEPS = 6  # few nodes are left by then, and most steps of a long round would be empty
SMALL_ARRAYS_BYTES = 16 << 10  # the pool rounds each up

Turn = contextlib.AbstractContextManager[None]
AT_ONCE: Turn = contextlib.nullcontext()


class Launch(NamedTuple):
    """A kernel that runs in each step while `tier` (0 large, 1 block) or one above has nodes."""

    tier: int
    name: str
    blocks: int
    threads: int
    shared: int
    arguments: tuple[int, ...] = ()  # after the batch and the step


class Bounds(NamedTuple):
    """The part of the kernels' `Output` by which cuts are centred."""

    lows: DeviceArray
    highs: DeviceArray
    edges: DeviceArray
    bin_starts: DeviceArray | None = None

    @classmethod
    def of(cls, bins: Bins, is_sparse: bool, upload: Upload) -> Bounds:
        own = bins.listed if is_sparse else bins
        lows, highs, edges = upload([own.lows[None], own.highs[None], own.edges[None]])
        return cls(lows, highs, edges, upload([bins.listed.starts]) if is_sparse else None)


def config_here(shape: Shape, rules: Rules, has_columns: bool) -> geometry.KernelConfig:
    return geometry.configure(
        shape, rules, has_columns, launching.shared_limit(), launching.l2_bytes()
    )


class Grower:
    """Grows batches of trees on one table under one set of rules. Threads may share it."""

    def __init__(
        self, table: LoadedTable, rules: Rules, columns: DeviceArray | None, bounds: Bounds
    ) -> None:
        self.table, self.rules, self.has_columns = table, rules, columns is not None
        self.is_sparse = table.columns is not None
        self.kernels = launching.kernels(sources.growth_variant(rules, self.is_sparse))
        if rules.criterion == Criterion.ENTROPY:
            self.kernels.launch(
                "tabulate_counts", blocks_for(sources.TABULATED_COUNTS), BLOCK_THREADS
            )
        self.config = config_here(table.shape, rules, self.has_columns)
        bins = table.feature_bins
        self._bounds = bounds
        self._fields = {
            **sparse.row_fields(table.bins),
            "sparse_columns": sparse.columns_struct(table.columns),
            "columns": columns,
            "targets": table.targets,
            "first_planes": launching.first_planes(rules.n_classes),
            "bin_counts": cupy.asarray(bins.counts),
            "directions": cupy.asarray(rules.directions, np.int8) if rules.directions else None,
            "n_features": table.bins.shape[1],
            "n_outputs": rules.n_outputs,
            "max_features": rules.max_features,
            "shuffle_bits": shuffle_bits(table.bins.shape[1]),
            "max_depth": rules.max_depth,
            "min_split_rows": rules.min_split_rows,
            "min_leaf_rows": rules.min_leaf_rows,
            "random_cuts": rules.random_cuts,
            "width": rules.width,
            **vars(self.config.geometry),
        }
        self._launches = self._list_launches()
        # Every launch lets go of the GIL. Threads that launch at once spend their time passing it.
        self._launching = threading.Lock()

    @staticmethod
    def own_bytes(shape: Shape) -> int:
        n_bins = BIN_SLOTS * shape.n_features if shape.n_stored is None else shape.n_bins
        return 3 * 8 * n_bins + 13 * shape.n_features + SMALL_ARRAYS_BYTES

    def grow(
        self, trees: Sequence[int], space: Workspace, staging: Staging, stop: Stop, turn: Turn
    ) -> Shard:
        """The smallest nodes are grown, and all are numbered, during the `turn`."""
        batch = struct("Batch", **self._fields, **space.batch_fields())
        states, redraws = self._draw(batch, trees, space)
        nodes, values = self._build(batch, space, states["n_rows"], staging, stop, turn)
        return dict(zip(trees, map(Tree, nodes, values, redraws), strict=True))

    def grow_from(
        self,
        root: Root,
        counts: DeviceArray,
        n_rows: int,
        space: Workspace,
        staging: Staging,
        stop: Stop,
    ) -> Tree:
        """Grow the subtree whose `n_rows` are those of the table that have counts."""
        fields = self._fields | {"max_depth": self.rules.max_depth - root.depth}
        batch = struct("Batch", **fields, **space.batch_fields())
        states = np.zeros(1, sources.struct_type("TreeState"))
        states["root_key"] = np.uint64(root.key)
        self._set_limits(states, [root.tree_weight], space)
        self._draw_rows(batch, 1, counts)
        (nodes,), (values,) = self._build(batch, space, np.array([n_rows]), staging, stop, AT_ONCE)
        return Tree(nodes, values)

    def _build(
        self,
        batch: Any,
        space: Workspace,
        root_rows: HostArray,
        staging: Staging,
        stop: Stop,
        turn: Turn,
    ) -> tuple[list[HostArray], list[HostArray]]:
        """Grow the roots whose rows have been drawn, and return each tree's nodes and values."""
        space.zero("steps", "windows", "subtrees", "marks")
        if self.config.geometry.subtracts:  # the roots', as later nodes' are cleared when queued
            space.zero("large_histograms", n_bytes=len(root_rows) * self.config.large_bytes)
        self.kernels.launch("queue_roots", len(root_rows), 1, batch)
        self._take_steps(batch, space, int(root_rows.max()), stop)
        self._grow_subtrees(batch)
        with turn:
            self._finish_subtrees(batch)
            node_starts, value_starts = self._rank_marks(space, len(root_rows))
            stop.check()
            nodes, values = self._number(batch, space, int(node_starts[-1]), int(value_starts[-1]))
        by_tree = _cut(staging.download(nodes), node_starts)
        return by_tree, _cut(staging.download(values), value_starts)

    def _draw(self, batch: Any, trees: Sequence[int], space: Workspace) -> tuple[Any, list[int]]:
        """Draw each tree's rows, again if it got none. Return the trees' states and redraws."""
        numbers, redraws = np.array(trees), np.zeros(len(trees), np.int64)
        while True:
            states = np.zeros(len(trees), sources.struct_type("TreeState"))
            states["root_key"] = self.rules.root_keys(numbers)
            states["draw_key"] = self.rules.draw_keys(numbers, redraws)
            space.write("trees", states)
            self._draw_rows(batch, len(trees), self._given_counts(states["draw_key"]))
            states = space.read("trees", states.dtype)[: len(trees)]
            if states["n_rows"].all():
                break
            redraws += states["n_rows"] == 0
        self.table.rates.check_in_bag(int(states["n_rows"].max()))
        self._set_limits(states, states["weight"].tolist(), space)
        return states, redraws.tolist()

    def _draw_rows(self, batch: Any, n_trees: int, given: Any) -> None:
        grid = blocks_for(len(self.table.bins), sources.DRAWN_ROWS), n_trees
        rates = launching.rates_struct(self.table.rates)
        self.kernels.launch("draw_rows", grid, BLOCK_THREADS, batch, rates, given)

    def _set_limits(self, states: Any, tree_weights: list[int], space: Workspace) -> None:
        states["min_gain"] = self.rules.min_gain * np.array(tree_weights, np.float64)
        is_alike = self.rules.min_leaf_fraction == 0
        states["min_leaf_weight"] = (
            1 if is_alike else [*map(self.rules.min_leaf_weight, tree_weights)]
        )
        space.write("trees", states)

    def _given_counts(self, keys: HostArray) -> Any:
        return (
            balanced_counts(self.table, keys, self.rules.n_classes)
            if self.rules.balance_draws
            else NULL
        )

    def _take_steps(self, batch: Any, space: Workspace, root_rows: int, stop: Stop) -> None:
        """Split nodes until all are small enough to be subtrees. An emptied tier stays empty."""
        shape = self.config.geometry
        occupied = [
            root_rows > shape.block_rows,
            root_rows > max(shape.subtree_rows, shape.warp_rows),
        ]
        gathers = space.sizes.n_positions * self.rules.max_features
        n_steps = (
            min(ROUND_STEPS, int(batch["max_depth"][0]) + 2, ROUND_GATHERS // gathers + 2) // 2 * 2
        )
        while any(occupied):
            stop.check()
            launches = [launch for launch in self._launches if launch.tier >= occupied.index(True)]
            with self._launching:
                for step, (_, name, blocks, threads, shared, more) in itertools.product(
                    range(n_steps), launches
                ):
                    self.kernels.launch(name, blocks, threads, batch, step, *more, shared=shared)
            left = space.read("steps", sources.struct_type("Step"))[n_steps : n_steps + 1]
            occupied = [bool(left[name][0]) for name in ("n_large", "n_block")]
            space.zero("steps", "windows")
            space.write("steps", left)
            n_steps = min(n_steps, LATER_ROUND_STEPS)

    def _grow_subtrees(self, batch: Any) -> None:
        shape = self.config.geometry
        if shape.subtree_rows > shape.warp_rows:
            _, name, blocks, threads, shared, _ = self._launches[-1]
            self.kernels.launch(name, blocks, threads, batch, sources.AFTER_STEPS, shared=shared)

    def _finish_subtrees(self, batch: Any) -> None:
        kernels, shared = self.kernels, self.config.warp_bytes
        if self.config.geometry.warp_rows > sources.TINY_ROWS:
            blocks = kernels.resident_blocks("grow_warps", 32, shared)
            kernels.launch("grow_warps", blocks, 32, batch, shared=shared)
        blocks = kernels.resident_blocks("grow_tiny", TINY_THREADS)
        kernels.launch("grow_tiny", blocks, TINY_THREADS, batch)

    def _list_launches(self) -> list[Launch]:
        shape, histogram_bytes = self.config.geometry, self.config.histogram_bytes
        if self.is_sparse:
            shared = 0 if self.config.spilled else shape.block_group * histogram_bytes
            blocks = self.kernels.resident_blocks("grow_chains", CHAIN_THREADS, shared)
            blocks = min(blocks, SPILLED_BLOCKS) if self.config.spilled else blocks
            return [Launch(1, "grow_chains", blocks, CHAIN_THREADS, shared)]
        if self.config.spilled:
            return [Launch(1, "grow_spilled_blocks", SPILLED_BLOCKS, BLOCK_THREADS, 0)]

        def filling(tier: int, name: str, threads: int, group: int = 0) -> Launch:
            shared = group * histogram_bytes
            return Launch(
                tier, name, self.kernels.resident_blocks(name, threads, shared), threads, shared
            )

        def ordering(stage: int) -> list[Launch]:
            how = launching.multiprocessors(), BLOCK_THREADS, 0, (stage,)
            return [Launch(0, name, *how) for name in ("count_windows", "order_chunks")]

        parts_by_column = shape.order_chunks and shape.subtracts and self.has_columns
        return [
            *(ordering(SUMMING) if shape.order_chunks else ()),
            filling(0, "sum_chunks", BLOCK_THREADS, shape.chunk_group),
            filling(0, "choose_splits", BLOCK_THREADS),
            *(ordering(PARTING) if parts_by_column else ()),
            filling(0, "part_chunks", BLOCK_THREADS),
            filling(1, "grow_blocks", BLOCK_THREADS, shape.block_group),
        ]

    def _rank_marks(self, space: Workspace, n_trees: int) -> tuple[HostArray, HostArray]:
        """Count splits and mixed leaves, and return where each tree's nodes and values start."""
        n_words, tree_words = space.sizes.n_marks // 32, self.config.geometry.span // 32
        names = "marks", "bits", "block_counts", "ranks", "tree_ranks"
        arrays = {name: space.arrays[name] for name in names}
        tally = struct("Tally", n_words=n_words, tree_words=tree_words, **arrays)
        for name in ("count_marks", "rank_marks"):
            self.kernels.launch(name, blocks_for(n_words + 1, WIDE_THREADS), WIDE_THREADS, tally)
        by_tree = space.read("tree_ranks", np.uint32).astype(np.int64)
        node_starts = 2 * by_tree[: n_trees + 1] - np.arange(n_trees + 1)
        if not self.rules.width:
            return node_starts, np.zeros_like(node_starts)
        mixed = by_tree[len(by_tree) // 2 :][: n_trees + 1]
        return node_starts, mixed - mixed[0]

    def _number(
        self, batch: Any, space: Workspace, n_nodes: int, n_mixed: int
    ) -> tuple[DeviceArray, DeviceArray]:
        # The list of tiny nodes is spent, and has 24 bytes for each leaf where nodes need 16.
        nodes = space.arrays["tiny_items"][: 8 * n_nodes].view(np.uint32).reshape(-1, 2)
        values = cupy.zeros((n_mixed, self.rules.width), np.uint32)
        mixed_leaves = cupy.empty(n_mixed * sources.struct_type("MixedLeaf").itemsize, np.uint8)
        output = struct(
            "Output",
            bits=space.arrays["bits"],
            ranks=space.arrays["ranks"],
            nodes=nodes,
            mixed_leaves=mixed_leaves,
            values=values,
            n_mixed=n_mixed,
            **self._bounds._asdict(),
        )
        n_words = space.sizes.n_positions // 32
        self.kernels.launch("write_nodes", blocks_for(n_words), BLOCK_THREADS, batch, output)
        if n_mixed:
            self.kernels.launch(
                "fill_values", blocks_for(32 * n_mixed), BLOCK_THREADS, batch, output
            )
        return nodes, values


def _cut(array: HostArray, starts: HostArray) -> list[HostArray]:
    return [array[start:stop] for start, stop in itertools.pairwise(starts.tolist())]
