"""Route binned rows through trees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, frozen, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import poisson_count, rate_of
from distrf.engines.cpu.walking import WALK, WALKERS, Walk, descend, descend_trees, new_walk
from distrf.forest.trees import LEAF, MIXED
from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE


class Trees(NamedTuple):
    nodes: HostArray  # int64, as `descend` reads them
    node_starts: HostArray
    values: HostArray
    value_starts: HostArray


class Bag(NamedTuple):
    """The fields of `OutOfBag`. With no draw keys, every tree counts."""

    first_row: int  # the number of the row that `rates` begins with
    start: int  # where in `rates` the rows at hand begin
    rates: HostArray
    draw_keys: HostArray
    saw_table: HostArray


EVERY_TREE = Bag(0, 0, *frozen(*np.empty((2, 0), np.uint64), np.empty(0, np.bool_)))

BINS = reads(types.uint8, 2, "A")  # a run of a column-major table's rows
TREES = types.NamedTuple(
    [reads(types.int64), reads(types.int64), reads(types.uint32, 2), reads(types.int64)], Trees
)
BAG = types.NamedTuple(
    [types.int64, types.int64, reads(types.uint64), reads(types.uint64), reads(types.boolean)], Bag
)


class Walker:
    """Takes runs of a table's rows through trees, on any thread."""

    def __init__(self, bins: HostArray, trees: Trees) -> None:
        self._bins = bins if bins.strides[0] == 1 else np.asfortranarray(bins)
        self._trees = trees

    def find_leaves(self, rows: slice, leaves: HostArray) -> None:
        find_leaves(self._bins[rows], self._trees, new_walk(), leaves)

    def add_leaves(self, rows: slice, bag: Bag, sums: HostArray, votes: HostArray) -> None:
        add_leaves(self._bins[rows], self._trees, bag, new_walk(), sums, votes)


@kernel((BINS, TREES, WALK, writes(types.int32, 2)))
def find_leaves(bins: HostArray, trees: Trees, walk: Walk, leaves: HostArray) -> None:
    for row in range(WALKERS):
        walk.rows[row] = row
    for tree in range(leaves.shape[1]):
        nodes = trees.nodes[trees.node_starts[tree] :]
        for start in range(0, len(bins), WALKERS):
            n_rows = min(WALKERS, len(bins) - start)
            descend(bins[start:], nodes, n_rows, walk)
            for row in range(n_rows):
                leaves[start + row, tree] = walk.leaves[row]


@kernel((BINS, TREES, BAG, WALK, writes(types.int64, 2), writes(types.int64, 2)))
def add_leaves(
    bins: HostArray, trees: Trees, bag: Bag, walk: Walk, sums: HostArray, votes: HostArray
) -> None:
    """Add each row's leaves to `sums` and, out of bag, count them in `votes`."""
    if len(bins) == 1 and len(votes) == 0:
        _add_leaves_of_row(bins[0], trees, walk, sums[0])
        return
    for tree in range(len(trees.node_starts) - 1):
        nodes = trees.nodes[trees.node_starts[tree] :]
        values = trees.values[trees.value_starts[tree] :]
        for start in range(0, len(bins), WALKERS):
            n_rows = _list_rows(bag, tree, start, min(WALKERS, len(bins) - start), walk.rows)
            descend(bins[start:], nodes, n_rows, walk)
            for index in range(n_rows):
                row = walk.rows[index]
                payload = nodes[at(walk.leaves[at(row)])] >> 32 & LEAF - 1
                add_leaf(payload, values, sums[at(start + row)])
                if len(votes):
                    votes[at(start + row), 0] += 1


@inline
def _add_leaves_of_row(bins: HostArray, trees: Trees, walk: Walk, sums: HostArray) -> None:
    n_trees = len(trees.node_starts) - 1
    for first in range(0, n_trees, WALKERS):
        roots = trees.node_starts[first : min(first + WALKERS, n_trees)]
        descend_trees(bins, trees.nodes, roots, walk)
        for tree in range(len(roots)):
            payload = trees.nodes[at(walk.leaves[tree])] >> 32 & LEAF - 1
            add_leaf(payload, trees.values[trees.value_starts[first + tree] :], sums)


@inline
def _list_rows(bag: Bag, tree: int, start: int, n_rows: int, listed: HostArray) -> int:
    if len(bag.draw_keys) == 0 or not bag.saw_table[tree]:
        for row in range(n_rows):
            listed[row] = row
        return n_rows
    n_listed = 0
    for row in range(n_rows):
        index = bag.start + start + row
        rate = rate_of(bag.rates, index)
        listed[at(n_listed)] = row
        n_listed += poisson_count(bag.draw_keys[tree], bag.first_row + index, rate) == 0
    return n_listed


@inline
def add_leaf(payload: int, values: HostArray, sums: HostArray) -> None:
    if values.shape[1] == 0:
        sums[0] += payload
    elif payload < MIXED:
        sums[at(payload)] += SHARE_ONE
    else:
        for column in range(len(sums)):
            sums[column] += values[at(payload - MIXED), column]
