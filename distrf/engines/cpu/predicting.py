"""Route binned rows through trees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, frozen, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import poisson_count, rate_of
from distrf.engines.cpu.records import LOW_HALF
from distrf.forest.trees import FEATURE_SHIFT, LEAF, MIXED
from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE

WALKERS = 256  # rows that descend a tree in step, so that their loads overlap


class Trees(NamedTuple):
    nodes: HostArray  # a node's two words as one int64, which is negative for a leaf
    node_starts: HostArray
    values: HostArray
    value_starts: HostArray


class Bag(NamedTuple):
    """The fields of `OutOfBag`. With no draw keys, every tree counts."""

    first_row: int
    rates: HostArray
    draw_keys: HostArray
    saw_table: HostArray


EVERY_TREE = Bag(0, *frozen(*np.empty((2, 0), np.uint64), np.empty(0, np.bool_)))

_BINS = reads(types.uint8, 2, "A")
_SCRATCH = writes(types.int64, 2)
_TREES = types.NamedTuple(
    [reads(types.int64), reads(types.int64), reads(types.uint32, 2), reads(types.int64)], Trees
)
_BAG = types.NamedTuple(
    [types.int64, reads(types.uint64), reads(types.uint64), reads(types.boolean)], Bag
)


def new_scratch() -> HostArray:
    return np.empty((5, WALKERS + 8), np.int64)  # padded, so that its rows share no cache sets


@inline
def _descend(bins: HostArray, nodes: HostArray, n_rows: int, scratch: HostArray) -> None:
    """Take the rows `scratch[0, :n_rows]` to their leaves, leaving row r's in `scratch[1, r]`.

    All advance a level at a time, and those that have arrived then drop out of the list. That is
    a loop of its own, so that no store's address waits for a node that is not cached.
    """
    leaves, walking, places, held = scratch[1], scratch[2], scratch[3], scratch[4]
    for index in range(n_rows):
        walking[index], places[index], held[index] = scratch[0, index], 0, nodes[0]
    n_walking, arrivals = n_rows, nodes[0]
    while n_walking:
        if arrivals < 0:
            still_walking = 0
            for index in range(n_walking):
                row, node = walking[index], held[index]
                leaves[at(row)] = places[index]
                walking[at(still_walking)], held[at(still_walking)] = row, node
                still_walking += node >= 0
            n_walking = still_walking
        arrivals = 0
        for index in range(n_walking):
            test, child = held[index] & LOW_HALF, held[index] >> 32
            turn = test >> 8 & 1  # when missing goes left, its bin turns from 255 to 0
            bin_ = bins[at(walking[index]), at(test >> FEATURE_SHIFT)]
            child += (bin_ + turn) & 0xFF > (test & 0xFF) + turn
            node = nodes[at(child)]
            places[index], held[index] = child, node
            arrivals |= node


@kernel((_BINS, _TREES, _SCRATCH, writes(types.int32, 2)))
def find_leaves(bins: HostArray, trees: Trees, scratch: HostArray, leaves: HostArray) -> None:
    for row in range(WALKERS):
        scratch[0, row] = row
    for tree in range(leaves.shape[1]):
        nodes = trees.nodes[trees.node_starts[tree] :]
        for start in range(0, len(bins), WALKERS):
            n_rows = min(WALKERS, len(bins) - start)
            _descend(bins[start:], nodes, n_rows, scratch)
            for row in range(n_rows):
                leaves[start + row, tree] = scratch[1, row]


@kernel((_BINS, _TREES, _BAG, _SCRATCH, writes(types.int64, 2), writes(types.int64, 2)))
def add_leaves(
    bins: HostArray, trees: Trees, bag: Bag, scratch: HostArray, sums: HostArray, votes: HostArray
) -> None:
    """Add each row's leaves to `sums` and, out of bag, count them in `votes`."""
    for tree in range(len(trees.node_starts) - 1):
        nodes = trees.nodes[trees.node_starts[tree] :]
        values = trees.values[trees.value_starts[tree] :]
        for start in range(0, len(bins), WALKERS):
            n_rows = _list_rows(bag, tree, start, min(WALKERS, len(bins) - start), scratch[0])
            _descend(bins[start:], nodes, n_rows, scratch)
            for index in range(n_rows):
                row = scratch[0, index]
                payload = nodes[at(scratch[1, at(row)])] >> 32 & LEAF - 1
                _add_leaf(payload, values, sums[at(start + row)])
                if len(votes):
                    votes[at(start + row), 0] += 1


@inline
def _list_rows(bag: Bag, tree: int, start: int, n_rows: int, listed: HostArray) -> int:
    if len(bag.draw_keys) == 0 or not bag.saw_table[tree]:
        for row in range(n_rows):
            listed[row] = row
        return n_rows
    n_listed = 0
    for row in range(n_rows):
        number = bag.first_row + start + row
        listed[at(n_listed)] = row
        n_listed += poisson_count(bag.draw_keys[tree], number, rate_of(bag.rates, number)) == 0
    return n_listed


@inline
def _add_leaf(payload: int, values: HostArray, sums: HostArray) -> None:
    if values.shape[1] == 0:
        sums[0] += payload
    elif payload < MIXED:
        sums[at(payload)] += SHARE_ONE
    else:
        for column in range(len(sums)):
            sums[column] += values[at(payload - MIXED), column]
