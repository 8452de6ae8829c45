"""Grow trees on CPU threads: allocate scratch, draw each tree's rows, and call the builder."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distrf.engines.arena import Arena, Spaces
from distrf.engines.counting import Bench, NodeRows, Root, Subtree
from distrf.engines.cpu import builder, sparse_builder
from distrf.engines.cpu.compiling import frozen
from distrf.engines.cpu.drawing import draw
from distrf.engines.cpu.kinds import narrowed
from distrf.engines.cpu.records import (
    PARENT_ROWS,
    REPACK_BELOW,
    Arrays,
    Data,
    Limits,
    ScanSpace,
    Work,
    allocate,
    scan_arrays,
    work_arrays,
)
from distrf.engines.cpu.sparse_records import Cells, SparseWork, cells_of, sparse_arrays
from distrf.engines.engine import TREE_ADVICE, Shard
from distrf.engines.handle import Handle
from distrf.engines.rules import Criterion, LoadedTable, Rules, Shape, shuffle_bits
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, BinList, Bins
from distrf.table.rates import balance_counts
from distrf.table.sparse import SparseBins
from distrf.table.targets import SHARE_ONE
from distrf.table.tiles import runs
from distrf.table.weights import BALANCING_BYTES

DRAW_ROWS = 1 << 16  # counted at a time, so that the counts stay in cache
SHELF_ROWS = 16 * BIN_SLOTS  # take as many bytes as one node's histograms
WIDE = 16  # with more features than this to a candidate, repacking copies more than it saves


class Scratch(NamedTuple):
    scan: ScanSpace
    work: Work
    sparse: SparseWork | None  # for a sparse table


class Seed(NamedTuple):
    tree: int
    root_key: int
    draw_key: int  # of its first draw


def grow(
    table: LoadedTable, rules: Rules, trees: Sequence[int], stop: Stop, handle: Handle, arena: Arena
) -> Generator[Shard, None, None]:
    """Grow a tree on each of the handle's threads, or on as many as there is memory for."""
    grower = Grower(table, rules)
    each = scratch_bytes(table.shape, rules)
    arena.require(each, "one tree's scratch space", TREE_ADVICE)
    at_once = max(1, min(handle.width, len(trees), arena.room() // each))
    spaces = Spaces(lambda: _new_scratch(table.shape, rules), at_once)

    # All at once, since NumPy's time for one tree's keys would be spent holding the GIL.
    seeds = map(Seed, trees, rules.root_keys(trees), rules.draw_keys(trees, 0))

    def grow_one(_lane: int, seed: Seed, stop: Stop) -> Shard:
        with spaces.borrow() as scratch:
            return {seed.tree: grower.grow(seed, scratch, stop)}

    with arena.holding(at_once * each):
        try:
            yield from handle.deal(grow_one, seeds, stop)
        finally:
            spaces.clear()


def grow_from(
    subtrees: Sequence[Subtree],
    bench: Bench,
    rules: Rules,
    stop: Stop,
    handle: Handle,
    arena: Arena,
) -> Generator[Tree, None, None]:
    spaces = Spaces(lambda: _new_scratch(bench.shape, rules), bench.at_once)

    def grow_one(_lane: int, subtree: Subtree, stop: Stop) -> Tree:
        with spaces.borrow() as scratch:
            rows = subtree.fetch()
            n_rows = builder.add_root_rows(rows.counts, rows.targets, 0, 0, scratch.work)
            data = as_data(rows.bins, rows.targets, bench.feature_bins, rules)
            limits = as_limits(rules, bench.shape, subtree.root)
            return _build(data, limits, subtree.root.key, n_rows, scratch, stop)

    with arena.holding(bench.at_once * subtree_bytes(bench.shape, rules)):
        try:
            yield from handle.deal(grow_one, subtrees, stop)
        finally:
            spaces.clear()


def subtree_bytes(shape: Shape, rules: Rules) -> int:
    rows = shape.n_rows * NodeRows.row_bytes(shape.n_features, rules.n_outputs)
    return rows + scratch_bytes(shape, replace(rules, balance_draws=False))


def scratch_bytes(shape: Shape, rules: Rules) -> int:
    scan, work, sparse = _scratch_arrays(shape, rules)
    del work["frames"]  # sized for a tree as deep as it has rows, and so hardly touched
    arrays = *scan.values(), *work.values(), *sparse.values()
    total = sum(int(np.prod(size)) * np.dtype(dtype).itemsize for size, dtype in arrays)
    return total + BALANCING_BYTES * shape.n_rows * rules.balance_draws


def _new_scratch(shape: Shape, rules: Rules) -> Scratch:
    scan, work, sparse = _scratch_arrays(shape, rules)
    return Scratch(
        ScanSpace(**allocate(scan, np.zeros)),
        Work(**allocate(work, np.empty)),
        SparseWork(**allocate(sparse, np.zeros)) if sparse else None,
    )


def _scratch_arrays(shape: Shape, rules: Rules) -> tuple[Arrays, Arrays, Arrays]:
    packed_rows = min(shape.n_rows, shape.most_rows * REPACK_BELOW) * _repacks(shape, rules)
    outputs_in_lanes = rules.n_outputs * (shape.n_stored is None and _scores_in_lanes(rules))
    return (
        scan_arrays(shape.most_rows, max((2, *rules.n_classes)), outputs_in_lanes),
        work_arrays(
            shape.most_rows, shape.n_features, rules.max_depth, packed_rows, _shelves(shape, rules)
        ),
        sparse_arrays(shape, rules),
    )


def _repacks(shape: Shape, rules: Rules) -> bool:
    return shape.n_stored is None and shape.n_features <= WIDE * rules.max_features


def _sums_values(rules: Rules) -> bool:
    return rules.two_class_gini or not rules.n_classes


def _shelves(shape: Shape, rules: Rules) -> int:
    """How many nodes' histograms may be kept. Together they are smaller than the tree's rows."""
    one_value = rules.n_outputs == 1 and _sums_values(rules)
    if not one_value or shape.n_stored is not None or 2 * rules.max_features < shape.n_features:
        return 0
    n_halvings = (shape.most_rows // PARENT_ROWS).bit_length()
    return min(rules.max_depth, 2 * n_halvings, shape.most_rows // SHELF_ROWS) * (
        rules.max_depth > 1
    )


def _scores_in_lanes(rules: Rules) -> bool:
    two_classes = rules.criterion == Criterion.GINI and max(rules.n_classes) <= 2
    as_values = two_classes or rules.criterion == Criterion.SQUARED_ERROR
    return rules.n_outputs > 1 and as_values and not rules.directions


def as_data(cells: HostArray | SparseBins, targets: HostArray, bins: Bins, rules: Rules) -> Data:
    """`cells` is (n_rows, n_features), column-major. Sparse ones are not part of the result."""
    planes = np.array([0] * rules.n_outputs if _sums_values(rules) else rules.n_classes)
    bounds: Bins | BinList = bins
    if isinstance(cells, SparseBins):
        cells, bounds, starts = np.empty(0, np.uint8), bins.listed, bins.listed.starts
    else:
        starts = np.arange(0, len(bins.counts) * BIN_SLOTS, BIN_SLOTS)
    flat = (own.reshape(-1) for own in (bounds.lows, bounds.highs, bounds.edges))
    directions = np.array(rules.directions or np.zeros(len(bins.counts)), np.int8)
    return Data(
        *frozen(cells.T.reshape(-1), targets, planes, bins.counts, starts, *flat, directions)
    )


def as_limits(rules: Rules, shape: Shape, root: Root) -> Limits:
    criterion = Criterion.SQUARED_ERROR if rules.two_class_gini else rules.criterion
    quadratic = criterion in (Criterion.GINI, Criterion.SQUARED_ERROR)
    classes = not _sums_values(rules)
    return Limits(
        criterion=int(criterion),
        classes=classes,
        quadratic=quadratic,
        constrained=bool(rules.directions),
        n_outputs=rules.n_outputs,
        several=rules.n_outputs > 1,
        one_value=rules.n_outputs == 1 and not classes,
        plain=quadratic and rules.n_outputs == 1 and not rules.directions,
        in_lanes=_scores_in_lanes(rules),
        max_features=rules.max_features,
        shuffle_bits=shuffle_bits(shape.n_features),
        max_depth=rules.max_depth - root.depth,
        min_split_rows=rules.min_split_rows,
        min_leaf_rows=rules.min_leaf_rows,
        min_leaf_weight=rules.min_leaf_weight(root.tree_weight),
        min_gain=rules.min_gain * root.tree_weight,
        random_cuts=rules.random_cuts,
        share_unit=SHARE_ONE if rules.n_classes and not rules.width else 1,
        width=rules.width,
        repack=_repacks(shape, rules),
    )


def _build(
    data: Data,
    limits: Limits,
    key: int,
    n_rows: int,
    scratch: Scratch,
    stop: Stop,
    cells: Cells | None = None,
) -> Tree:
    """Grow the node whose `n_rows` have been added to the scratch space. `cells` are sparse."""
    common = scratch.scan, scratch.work, n_rows, np.uint64(key), stop.flag
    if cells is None:
        limits = narrowed(limits)
        n_nodes, n_mixed = builder.BUILDERS[type(limits)](data, limits, *common)
    else:
        sparse = cells, scratch.sparse
        n_nodes, n_mixed = sparse_builder.grow_sparse_tree(data, limits, *common, *sparse)
    stop.check()
    nodes = np.empty((n_nodes, 2), np.uint32)
    builder.number_nodes(scratch.work, nodes)
    values = np.empty((n_mixed, limits.width), np.uint32)
    if n_mixed:
        builder.fill_values(data, scratch.work, np.empty(limits.width, np.int64), values)
    return Tree(nodes, values)


class Grower:
    def __init__(self, table: LoadedTable, rules: Rules) -> None:
        self.table, self.rules = table, rules
        self.data = as_data(table.bins, table.targets, table.feature_bins, rules)
        self.cells = cells_of(table)

    def grow(self, seed: Seed, scratch: Scratch, stop: Stop) -> Tree:
        draw_key, redraws = seed.draw_key, 0
        while not (drawn := self._fill_root(draw_key, scratch.work, stop))[0]:
            redraws += 1
            draw_key = self.rules.draw_keys(seed.tree, redraws)[0]
        n_in_bag, weight = drawn
        limits = as_limits(self.rules, self.table.shape, Root(seed.root_key, 0, weight))
        tree = _build(self.data, limits, seed.root_key, n_in_bag, scratch, stop, self.cells)
        return tree._replace(redraws=redraws)

    def _fill_root(self, key: int, work: Work, stop: Stop) -> tuple[int, int]:
        """Draw the root's rows, and return their number and weight."""
        n_in_bag, weight = 0, 0
        for first, counts in self._draw(key):
            stop.check()
            self.table.rates.check_in_bag(n_in_bag + int(np.count_nonzero(counts)))
            n_in_bag = builder.add_root_rows(counts, self.table.targets, first, n_in_bag, work)
            weight += int(counts.sum())
        return n_in_bag, weight

    def _draw(self, key: int) -> Generator[tuple[int, HostArray], None, None]:
        rates, targets = self.table.rates, self.table.targets
        if self.rules.balance_draws:
            yield 0, balance_counts(draw(rates, key, len(targets)), targets, self.rules.n_classes)
            return
        for rows in runs(len(targets), DRAW_ROWS):
            yield rows.start, draw(rates.of(rows), key, rows.stop - rows.start)
