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
from distrf.engines.cuda.numbering import Bounds, Numbering
from distrf.engines.cuda.sources import (
    BLOCK_THREADS,
    CHAIN_THREADS,
    PARTING,
    SUMMING,
    TINY_THREADS,
    struct,
)
from distrf.engines.cuda.staging import Staging
from distrf.engines.cuda.workspace import ROUND_STEPS, SPILLED_BLOCKS, Workspace
from distrf.engines.engine import Shard
from distrf.engines.rules import Criterion, LoadedTable, Rules, Shape, shuffle_bits
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.table.arrays import DeviceArray, HostArray
from distrf.table.bins import BIN_SLOTS

ROUND_GATHERS = 1 << 34  # about a quarter of a second, after which the host looks for a stop
LATER_ROUND_STEPS = 6  # few nodes are left by then, and most steps of a long round would be empty
ORDERED_CHUNKS = 2048  # in a later round; fewer are nearly all in flight at once, in any order
SMALL_ARRAYS_BYTES = 16 << 10  # the pool rounds each up

ORDERING, LARGE, BLOCK = range(3)  # the tiers of a step's kernels, from the top

Turn = contextlib.AbstractContextManager[None]
AT_ONCE: Turn = contextlib.nullcontext()


class Launch(NamedTuple):
    """A kernel that runs in each step while its `tier` or one above has work."""

    tier: int
    name: str
    blocks: int
    threads: int
    shared: int
    arguments: tuple[int, ...] = ()  # after the batch and the step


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
            numbering = Numbering(self.kernels, batch, space, len(root_rows), self._bounds)
        stop.check()
        return numbering.download(staging)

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
        """Split nodes until all are small enough to be subtrees. Large ones cannot come back."""
        shape = self.config.geometry
        if root_rows <= max(shape.subtree_rows, shape.warp_rows):
            return
        tier = ORDERING if root_rows > shape.block_rows else BLOCK
        gathers = space.sizes.n_positions * self.rules.max_features
        n_steps = (
            min(ROUND_STEPS, int(batch["max_depth"][0]) + 2, ROUND_GATHERS // gathers + 2) // 2 * 2
        )
        while True:
            stop.check()
            batch["order_chunks"] = shape.order_chunks and tier == ORDERING
            with self._launching:
                for step, (_, name, blocks, threads, shared, more) in itertools.product(
                    range(n_steps), self._launches_from(tier)
                ):
                    self.kernels.launch(name, blocks, threads, batch, step, *more, shared=shared)
            left = space.read("steps", sources.struct_type("Step"))[n_steps : n_steps + 1]
            if not (n_chunks := left["n_chunks"][0]) and not left["n_block"][0]:
                return
            tier = ORDERING if n_chunks >= ORDERED_CHUNKS else LARGE if n_chunks else BLOCK
            space.zero("steps", "windows")
            space.write("steps", left)
            n_steps = min(n_steps, LATER_ROUND_STEPS)

    def _grow_subtrees(self, batch: Any) -> None:
        shape = self.config.geometry
        if shape.subtree_rows > shape.warp_rows:
            ((_, name, blocks, threads, shared, _),) = self._launches_from(BLOCK)
            self.kernels.launch(name, blocks, threads, batch, sources.AFTER_STEPS, shared=shared)

    def _finish_subtrees(self, batch: Any) -> None:
        kernels, shared = self.kernels, self.config.warp_bytes
        if self.config.geometry.warp_rows > sources.TINY_ROWS:
            blocks = kernels.resident_blocks("grow_warps", 32, shared)
            kernels.launch("grow_warps", blocks, 32, batch, shared=shared)
        blocks = kernels.resident_blocks("grow_tiny", TINY_THREADS)
        kernels.launch("grow_tiny", blocks, TINY_THREADS, batch)

    def _launches_from(self, tier: int) -> list[Launch]:
        return [launch for launch in self._launches if launch.tier >= tier]

    def _list_launches(self) -> list[Launch]:
        shape, histogram_bytes = self.config.geometry, self.config.histogram_bytes
        if self.is_sparse:
            shared = 0 if self.config.spilled else shape.block_group * histogram_bytes
            blocks = self.kernels.resident_blocks("grow_chains", CHAIN_THREADS, shared)
            blocks = min(blocks, SPILLED_BLOCKS) if self.config.spilled else blocks
            return [Launch(BLOCK, "grow_chains", blocks, CHAIN_THREADS, shared)]
        if self.config.spilled:
            return [Launch(BLOCK, "grow_spilled_blocks", SPILLED_BLOCKS, BLOCK_THREADS, 0)]

        def filling(tier: int, name: str, threads: int, group: int = 0) -> Launch:
            shared = group * histogram_bytes
            return Launch(
                tier, name, self.kernels.resident_blocks(name, threads, shared), threads, shared
            )

        def ordering(stage: int) -> list[Launch]:
            how = launching.multiprocessors(), BLOCK_THREADS, 0, (stage,)
            return [Launch(ORDERING, name, *how) for name in ("count_windows", "order_chunks")]

        parts_by_column = shape.order_chunks and shape.subtracts and self.has_columns
        return [
            *(ordering(SUMMING) if shape.order_chunks else ()),
            filling(LARGE, "sum_chunks", BLOCK_THREADS, shape.chunk_group),
            filling(LARGE, "choose_splits", BLOCK_THREADS),
            *(ordering(PARTING) if parts_by_column else ()),
            filling(LARGE, "part_chunks", BLOCK_THREADS),
            filling(BLOCK, "grow_blocks", BLOCK_THREADS, shape.block_group),
        ]
