"""Route sparse rows through trees.

A tree's *spine* is the path of a row of zeros. Most splits of a sparse table take a few rows off
it, so it is long, and a row follows it until one of its own stored cells turns it aside. So the
spines' splits are listed by feature, and a row's few features give the node at which it leaves
each. From there it is spread out, and walked as any other.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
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


class Lists(NamedTuple):
    """Scratch. A *walker* is tree << 32 | a row's number in its block."""

    exits: HostArray  # by tree
    walkers: HostArray
    places: HostArray  # by walker: its node, among those of all trees
    arrived: HostArray  # walkers again,
    leaves: HostArray  # and their leaves


_LISTS = numba.typeof(Lists(*np.empty((5, 1), np.int64)))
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
        lists = np.empty((len(Lists._fields), at_once * n_trees + 8), np.int64)
        scratch = np.tile(own.zero_bins, (at_once, 1)), Lists(*lists)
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
        writes(types.uint8, 2),
        _LISTS,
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
    lists: Lists,
    leaves: HostArray,
    sums: HostArray,
    votes: HostArray,
) -> None:
    """Fill `leaves`, and add to `sums` and `votes`, unless they are empty.

    Each row of `spread` starts as the zero bins.
    """
    n_rows = len(table.starts) - 1
    for first in range(0, n_rows, len(spread)):
        n_walkers, n_spread = 0, min(len(spread), n_rows - first)
        for own in range(n_spread):
            spread_row(table, first + own, spread[own])
            _leave_spines(table, first + own, spines, lists.exits)
            for tree in range(len(spines.ends)):
                lists.walkers[at(n_walkers)] = tree << 32 | own
                lists.places[at(n_walkers)] = trees.node_starts[tree] + (
                    lists.exits[tree] & LOW_HALF
                )
                n_walkers += _may_vote(bag, first + own, tree)
        _descend(spread, trees, lists, n_walkers)
        for own in range(n_spread):
            clear_row(table, first + own, spread[own])
        for index in range(n_walkers):
            row, voter = (
                at(first + (lists.arrived[index] & LOW_HALF)),
                at(lists.arrived[index] >> 32),
            )
            if len(leaves):
                leaves[row, voter] = lists.leaves[index] - trees.node_starts[voter]
                continue
            payload = trees.nodes[at(lists.leaves[index])] >> 32 & LEAF - 1
            add_leaf(payload, trees.values[trees.value_starts[voter] :], sums[row])
            if len(votes):
                votes[row, 0] += 1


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
def _descend(spread: HostArray, trees: Trees, lists: Lists, n_walking: int) -> None:
    """Take the walkers to their leaves, in step and with no branch, so that their loads overlap."""
    n_arrived = 0
    while n_walking:
        kept = 0
        for index in range(n_walking):
            walker, place = lists.walkers[index], lists.places[index]
            node = trees.nodes[at(place)]
            feature = choose(node < 0, 0, (node & LOW_HALF) >> FEATURE_SHIFT)
            child = (node >> 32) + side_of(node, spread[at(walker & LOW_HALF), at(feature)])
            lists.arrived[at(n_arrived)], lists.leaves[at(n_arrived)] = walker, place
            lists.walkers[at(kept)] = walker
            lists.places[at(kept)] = trees.node_starts[at(walker >> 32)] + child
            prefetch(trees.nodes, lists.places[at(kept)])
            n_arrived, kept = n_arrived + (node < 0), kept + (node >= 0)
        n_walking = kept
