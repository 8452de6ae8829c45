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
from distrf.engines.cpu.intrinsics import choose
from distrf.engines.cpu.predicting import BAG, EVERY_TREE, TREES, Bag, Trees, add_leaf
from distrf.engines.cpu.records import LOW_HALF
from distrf.engines.cpu.sparse_records import SPARSE_ROWS, SparseRows, as_rows
from distrf.engines.cpu.sparse_rows import clear_row, spread_row
from distrf.engines.cpu.walking import side_of
from distrf.forest.trees import FEATURE_SHIFT, LEAF
from distrf.table.arrays import HostArray
from distrf.table.sparse import SparseBins

FEWEST_ROWS = 16  # for which listing the spines costs less than walking down them


class Spines(NamedTuple):
    """An *exit* is the number of steps down a spine << 32 | the node that is next."""

    starts: HostArray  # (n_features + 1,): a feature's splits begin here
    splits: HostArray  # (n_splits, 2): tree << 32 | test, and the exit for a row that turns aside
    ends: HostArray  # by tree: the exit for a row that never does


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
        scratch = own.zero_bins.copy(), np.empty((3, len(self._spines.ends) + 1), np.int64)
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
        writes(types.int64, 2),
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
    lists: HostArray,
    leaves: HostArray,
    sums: HostArray,
    votes: HostArray,
) -> None:
    """Fill `leaves`, and add to `sums` and `votes`, unless they are empty."""
    places, voting, walking = lists[0], lists[1], lists[2]
    for row in range(len(table.starts) - 1):
        _leave_spines(table, row, spines, places)
        n_voting = _list_trees(bag, row, len(spines.ends), voting)
        for index in range(n_voting):
            tree = walking[index] = voting[index]
            places[at(tree)] = trees.node_starts[at(tree)] + (places[at(tree)] & LOW_HALF)
        spread_row(table, row, spread)
        _descend(spread, trees, walking, n_voting, places)
        clear_row(table, row, spread)
        for index in range(n_voting):
            own = at(voting[index])
            if len(leaves):
                leaves[row, own] = places[own] - trees.node_starts[own]
            else:
                payload = trees.nodes[at(places[own])] >> 32 & LEAF - 1
                add_leaf(payload, trees.values[trees.value_starts[own] :], sums[row])
        if len(votes):
            votes[row, 0] += n_voting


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
def _list_trees(bag: Bag, row: int, n_trees: int, listed: HostArray) -> int:
    n_listed, index = 0, bag.start + row
    for tree in range(n_trees):
        listed[at(n_listed)], count = tree, 0
        if len(bag.draw_keys) and bag.saw_table[tree]:
            count = poisson_count(
                bag.draw_keys[tree], bag.first_row + index, rate_of(bag.rates, index)
            )
        n_listed += count == 0
    return n_listed


@inline
def _descend(
    bins: HostArray, trees: Trees, walking: HostArray, n_walking: int, places: HostArray
) -> None:
    """Take one row on from `places` in the trees that are `walking`, in step and with no branch."""
    while n_walking:
        kept = 0
        for index in range(n_walking):
            tree = at(walking[index])
            node = trees.nodes[at(places[tree])]
            feature = choose(node < 0, 0, (node & LOW_HALF) >> FEATURE_SHIFT)
            child = trees.node_starts[tree] + (node >> 32) + side_of(node, bins[at(feature)])
            places[tree], walking[at(kept)] = choose(node < 0, places[tree], child), tree
            kept += node >= 0
        n_walking = kept
