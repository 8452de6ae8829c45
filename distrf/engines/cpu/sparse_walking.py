"""Route sparse rows through trees.

A tree's *spine* is the path of a row of zeros. Most splits of a sparse table take a few rows off
it, so it is long, and a row follows it until one of its own stored cells turns it aside. So the
spines' splits are listed by feature, and a row's few features give the node at which it leaves
each. From there it is spread out, and walked as any other.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, frozen, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import poisson_count, rate_of
from distrf.engines.cpu.intrinsics import choose, prefetch
from distrf.engines.cpu.predicting import BAG, EVERY_TREE, TREES, Bag, Trees, add_leaf
from distrf.engines.cpu.records import LOW_HALF
from distrf.engines.cpu.sparse_records import SPARSE_ROWS, SparseRows, as_rows
from distrf.engines.cpu.sparse_rows import clear_row, spread_row
from distrf.engines.cpu.walking import side_of
from distrf.forest.trees import FEATURE_SHIFT, LEAF
from distrf.table.arrays import HostArray
from distrf.table.sparse import SparseBins

FEWEST_ROWS = 16  # for which listing the spines costs less than walking down them
WALKERS = 256  # rows times trees that go in step; most arrive long before the last
SPREAD_BYTES = 1 << 18  # of those rows, which stay in the second cache


class Spines(NamedTuple):
    """An *exit* is the number of steps down a spine << 32 | the node that is next."""

    starts: HostArray  # (n_features + 1,): a feature's splits begin here
    splits: HostArray  # (n_splits, 2): tree << 32 | test, and the exit for a row that turns aside
    ends: HostArray  # by tree: the exit for a row that never does


# A *walker* is a row in a tree. Its fields are its node and its root, among those of all trees,
# where its row begins among those that are spread out, and the numbers of its row and its tree.
PLACE, ROOT, OFFSET, ROW, TREE = range(5)
N_FIELDS = 5

_SPINES = types.NamedTuple([reads(types.int64), reads(types.int64, 2), reads(types.int64)], Spines)


class Walker:
    """As `predicting.Walker`."""

    def __init__(self, bins: SparseBins, trees: Trees) -> None:
        self._rows, self._trees = as_rows(bins), trees
        starts = np.zeros(bins.shape[1] + 2, np.int64)
        splits, ends = np.empty((0, 2), np.int64), np.zeros(len(trees.node_starts) - 1, np.int64)
        if len(bins) >= FEWEST_ROWS:
            _list_spines(trees, bins.zero_bins, starts[2:], splits, ends)
            splits = np.empty((np.cumsum(starts, out=starts)[-1], 2), np.int64)
            _list_spines(trees, bins.zero_bins, starts[1:], splits, ends)
        self._spines = Spines(*frozen(starts[:-1], splits, ends))

    def find_leaves(self, rows: slice, leaves: HostArray) -> None:
        none = np.empty((0, 1), np.int64)
        self._walk(rows, EVERY_TREE, leaves, none, none)

    def add_leaves(self, rows: slice, bag: Bag, sums: HostArray, votes: HostArray) -> None:
        self._walk(rows, bag, np.empty((0, 1), np.int32), sums, votes)

    def _walk(self, rows: slice, bag: Bag, *results: HostArray) -> None:
        own = self._rows._replace(starts=self._rows.starts[rows.start : rows.stop + 1])
        n_trees, n_features = len(self._spines.ends), len(own.zero_bins)
        at_once = max(1, min(len(own.starts) - 1, WALKERS // n_trees, SPREAD_BYTES // n_features))
        walkers = np.empty((at_once * n_trees + 1) * N_FIELDS, np.int64)
        scratch = np.tile(own.zero_bins, at_once), np.empty(n_trees, np.int64), walkers
        _walk_sparse_rows(own, self._trees, self._spines, bag, *scratch, *results)


@kernel(
    (TREES, reads(types.uint8), writes(types.int64), writes(types.int64, 2), writes(types.int64))
)
def _list_spines(
    trees: Trees, zero_bins: HostArray, places: HostArray, splits: HostArray, ends: HostArray
) -> None:
    """Put each split at its feature's place, and advance that. With no `splits`, it only counts."""
    for tree in range(len(ends)):
        nodes, index, n_steps = trees.nodes[trees.node_starts[tree] :], 0, 0
        while nodes[at(index)] >= 0:
            test, left = nodes[at(index)] & LOW_HALF, nodes[at(index)] >> 32
            feature = at(test >> FEATURE_SHIFT)
            side, place = side_of(test, zero_bins[feature]), at(places[feature])
            if len(splits):
                splits[place, 0] = tree << 32 | test
                splits[place, 1] = n_steps << 32 | left + 1 - side
            places[feature] += 1
            index, n_steps = left + side, n_steps + 1
        ends[tree] = n_steps << 32 | index


@kernel(
    (
        SPARSE_ROWS,
        TREES,
        _SPINES,
        BAG,
        writes(types.uint8),
        writes(types.int64),
        writes(types.int64),
        writes(types.int32, 2),
        writes(types.int64, 2),
        writes(types.int64, 2),
    )
)
def _walk_sparse_rows(
    table: SparseRows,
    trees: Trees,
    spines: Spines,
    bag: Bag,
    spread: HostArray,
    exits: HostArray,
    walkers: HostArray,
    leaves: HostArray,
    sums: HostArray,
    votes: HostArray,
) -> None:
    """Fill `leaves`, and add to `sums` and `votes`, unless they are empty.

    `spread` starts as the zero bins, once for each row of a block.
    """
    n_rows, n_features = len(table.starts) - 1, len(table.zero_bins)
    for first in range(0, n_rows, len(spread) // n_features):
        n_walkers, stop = 0, min(first + len(spread) // n_features, n_rows)
        for row in range(first, stop):
            offset = (row - first) * n_features
            spread_row(table, row, spread[offset:])
            _leave_spines(table, row, spines, exits)
            for tree in range(len(exits)):
                new, root = walkers[at(n_walkers * N_FIELDS) :], trees.node_starts[tree]
                new[PLACE], new[ROOT] = root + (exits[tree] & LOW_HALF), root
                new[OFFSET], new[ROW], new[TREE] = offset, row, tree
                n_walkers += _may_vote(bag, row, tree)
        _descend(spread, trees.nodes, walkers, n_walkers)
        for row in range(first, stop):
            clear_row(table, row, spread[(row - first) * n_features :])
        for index in range(n_walkers):
            own = walkers[at(index * N_FIELDS) :]
            if len(leaves):
                leaves[at(own[ROW]), at(own[TREE])] = own[PLACE] - own[ROOT]
                continue
            payload = trees.nodes[at(own[PLACE])] >> 32 & LEAF - 1
            add_leaf(payload, trees.values[trees.value_starts[at(own[TREE])] :], sums[at(own[ROW])])
            if len(votes):
                votes[at(own[ROW]), 0] += 1


@inline
def _leave_spines(table: SparseRows, row: int, spines: Spines, exits: HostArray) -> None:
    for tree in range(len(spines.ends)):
        exits[tree] = spines.ends[tree]
    for place in range(table.starts[row], table.starts[row + 1]):
        feature, bin_ = table.features[at(place)], table.bins[at(place)]
        zero_bin = table.zero_bins[at(feature)]
        for index in range(spines.starts[at(feature)], spines.starts[at(feature + 1)]):
            test, aside = spines.splits[at(index), 0], spines.splits[at(index), 1]
            earliest = exits[at(test >> 32)]
            turns = (side_of(test, bin_) != side_of(test, zero_bin)) & (aside < earliest)
            exits[at(test >> 32)] = choose(turns, aside, earliest)


@inline
def _may_vote(bag: Bag, row: int, tree: int) -> bool:
    if len(bag.draw_keys) == 0 or not bag.saw_table[tree]:
        return True
    rate = rate_of(bag.rates, bag.start + row)
    return poisson_count(bag.draw_keys[tree], bag.first_row + bag.start + row, rate) == 0


@inline
def _descend(spread: HostArray, nodes: HostArray, walkers: HostArray, n_walkers: int) -> None:
    """Take walkers to their leaves in step, so that their loads overlap. It reorders them."""
    end = n_walkers * N_FIELDS  # of those that have not arrived
    while end:
        own = 0
        while own < end:
            node = nodes[at(walkers[at(own + PLACE)])]
            if node < 0:
                end -= N_FIELDS
                for field in range(N_FIELDS):
                    here, there = at(own + field), at(end + field)
                    walkers[here], walkers[there] = walkers[there], walkers[here]
                continue
            bin_ = spread[at(walkers[at(own + OFFSET)] + ((node & LOW_HALF) >> FEATURE_SHIFT))]
            place = walkers[at(own + ROOT)] + (node >> 32) + side_of(node, bin_)
            prefetch(nodes, place)
            walkers[at(own + PLACE)], own = place, own + N_FIELDS
