"""Route binned rows through trees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, frozen, i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import poisson_count, rate_of
from distrf.forest.trees import FEATURE_SHIFT, LEAF, MIXED
from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE

WALKERS = 256  # rows that descend a tree in step, so that their loads overlap


class Trees(NamedTuple):
    nodes: HostArray  # flat: node i is nodes[2 * i] and nodes[2 * i + 1]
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
_SCRATCH = writes(types.uint32, 2)
_TREES = types.NamedTuple(
    [reads(types.uint32), reads(types.int64), reads(types.uint32, 2), reads(types.int64)], Trees
)
_BAG = types.NamedTuple(
    [types.int64, reads(types.uint64), reads(types.uint64), reads(types.boolean)], Bag
)


def new_scratch() -> HostArray:
    return np.empty((3, WALKERS), np.uint32)


@inline
def _descend(bins: HostArray, nodes: HostArray, n_rows: int, scratch: HostArray) -> None:
    """Take the rows `scratch[0, :n_rows]` to their leaves, leaving row r's in `scratch[2, r]`.

    All advance a level at a time, and those that have arrived drop out of the list. Nothing
    branches on the data.
    """
    walking, places = scratch[1], scratch[2]
    for index in range(n_rows):
        walking[index] = scratch[0, index]
        places[walking[index]] = 0
    n_walking = n_rows if nodes[1] < LEAF else 0
    while n_walking:
        still_walking = 0
        for index in range(n_walking):
            row = walking[index]
            place = at(places[row]) * at(2)
            test, child = i64(nodes[place]), i64(nodes[place + at(1)])
            turn = test >> 8 & 1  # when missing goes left, its bin turns from 255 to 0
            child += (bins[row, at(test >> FEATURE_SHIFT)] + turn) & 0xFF > (test & 0xFF) + turn
            places[row], walking[at(still_walking)] = child, row
            still_walking += nodes[at(2 * child + 1)] < LEAF
        n_walking = still_walking


@kernel((_BINS, _TREES, _SCRATCH, writes(types.int32, 2)))
def find_leaves(bins: HostArray, trees: Trees, scratch: HostArray, leaves: HostArray) -> None:
    for row in range(WALKERS):
        scratch[0, row] = row
    for tree in range(leaves.shape[1]):
        nodes = trees.nodes[2 * trees.node_starts[tree] :]
        for start in range(0, len(bins), WALKERS):
            n_rows = min(WALKERS, len(bins) - start)
            _descend(bins[start:], nodes, n_rows, scratch)
            for row in range(n_rows):
                leaves[start + row, tree] = scratch[2, row]


@kernel((_BINS, _TREES, _BAG, _SCRATCH, writes(types.int64, 2), writes(types.int64, 2)))
def add_leaves(
    bins: HostArray, trees: Trees, bag: Bag, scratch: HostArray, sums: HostArray, votes: HostArray
) -> None:
    """Add each row's leaves to `sums` and, out of bag, count them in `votes`."""
    for tree in range(len(trees.node_starts) - 1):
        nodes = trees.nodes[2 * trees.node_starts[tree] :]
        values = trees.values[trees.value_starts[tree] :]
        for start in range(0, len(bins), WALKERS):
            n_rows = _list_rows(bag, tree, start, min(WALKERS, len(bins) - start), scratch[0])
            _descend(bins[start:], nodes, n_rows, scratch)
            for index in range(n_rows):
                row = i64(scratch[0, index])
                payload = i64(nodes[at(2 * i64(scratch[2, at(row)]) + 1)]) - LEAF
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
