"""Send a piece's in-bag rows down the tops of unfinished trees, and add them to histograms."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.counting import MOST_TARGET, NO_SLOT, Histograms, Route
from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import draw_counts
from distrf.engines.cpu.predicting import BINS
from distrf.engines.cpu.records import GROUP, LOW_HALF
from distrf.engines.cpu.walking import WALK, WALKERS, Walk, descend, new_walk
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Rules
from distrf.engines.stop import Stop
from distrf.forest.trees import FEATURE_SHIFT, LEAF, starts_of
from distrf.table.arrays import HostArray
from distrf.table.binned import Table
from distrf.table.bins import BIN_SLOTS
from distrf.table.rates import Rates
from distrf.table.tiles import runs

RUN_ROWS = 1 << 16  # routed at a time: their lists stay in cache, and threads seldom need the GIL
LEAST_RUN_ROWS = 256
MOST_SWEPT = 256  # nodes, whose indexes are then bytes; a larger route is faster to walk
SWEPT_ROWS = 4096


class Routed(NamedTuple):
    """The in-bag rows of a run that reach a slot."""

    rows: HostArray  # in their piece
    slots: HostArray
    counts: HostArray


def new_lists(n_rows: int) -> HostArray:
    return np.empty((len(Routed._fields), n_rows), np.uint32)


def route_run(
    piece: Table | LoadedTable, rates: Rates, rows: slice, route: Route, lists: HostArray
) -> Routed:
    """`rates` are those of the piece's `rows`. The result lies in `lists`."""
    bins, (found, slots, counts) = piece.bins, lists[:, : rows.stop - rows.start]
    draw_counts(np.uint64(route.draw_key), rates.values, rates.poisson, rates.first_row, counts)
    if route.balance is not None:
        counts = route.balance.counts(counts, piece.targets[rows])
    nodes = np.require(route.nodes.reshape(-1).view(np.int64), requirements="A")
    if len(nodes) <= MOST_SWEPT:
        _sweep(bins.T, nodes, rows.start, np.empty(SWEPT_ROWS, np.uint8), slots)
    else:
        _walk(bins[rows], nodes, counts, new_walk(), slots)
    n_found = _close_up(rows.start, found, slots, counts)
    return Routed(found[:n_found], slots[:n_found], counts[:n_found])


def count(
    pieces: Iterable[LoadedTable],
    routes: Sequence[Route],
    features: HostArray,
    rules: Rules,
    stop: Stop,
    handle: Handle,
) -> Histograms:
    """A thread takes one route through a piece, so no two add to one histogram."""
    found = Histograms.zeros(len(features), rules)
    starts = starts_of([range(route.n_slots) for route in routes]).tolist()
    planes = np.cumsum([0, *rules.n_classes[:-1]]) if rules.n_classes else np.empty(0, np.int64)

    lists: dict[int, HostArray] = {}  # by lane; new ones would cost as much in page faults

    def add(piece: LoadedTable, lane: int, index: int) -> None:
        own, n_rows = slice(*starts[index : index + 2]), len(piece.bins)
        # Together the threads' lists are no longer than the piece.
        step = min(RUN_ROWS, max(LEAST_RUN_ROWS, n_rows // handle.width))
        if lane not in lists or lists[lane].shape[1] < step:
            lists[lane] = new_lists(step)
        for rows in runs(n_rows, step):
            stop.check()
            routed = route_run(piece, piece.rates.of(rows), rows, routes[index], lists[lane])
            sums = features[own], planes, found.cells[own], found.reaches[own]
            _add_rows(piece.bins.T, piece.targets, *routed, *sums)

    for piece in pieces:
        handle.map(functools.partial(add, piece), range(len(routes)))
        del piece  # before the next is read
    return found


_LIST = writes(types.uint32)


@kernel((reads(types.uint8, 2), reads(types.int64), types.int64, writes(types.uint8), _LIST))
def _sweep(
    columns: HostArray, nodes: HostArray, first: int, spots: HostArray, slots: HostArray
) -> None:
    """Find the slots of the rows from `first`, by applying each split to a block of them."""
    for start in range(0, len(slots), len(spots)):
        n_rows = min(len(spots), len(slots) - start)
        spots[:] = 0
        for index, node in enumerate(nodes):
            if node < 0:
                continue
            column = columns[(node & LOW_HALF) >> FEATURE_SHIFT, first + start :]
            turn, spot, left = np.uint8(node >> 8 & 1), np.uint8(index), np.uint8(node >> 32)
            cut = np.uint8(node + turn)
            for row in range(n_rows):
                child = np.uint8(left + (np.uint8(column[at(row)] + turn) > cut))
                spots[at(row)] = child if spots[at(row)] == spot else spots[at(row)]
        for row in range(n_rows):
            slots[at(start + row)] = nodes[spots[at(row)]] >> 32 & LEAF - 1


@kernel((BINS, reads(types.int64), reads(types.uint32), WALK, _LIST))
def _walk(
    bins: HostArray, nodes: HostArray, counts: HostArray, walk: Walk, slots: HostArray
) -> None:
    """Find the slots of the rows that have counts."""
    for start in range(0, len(bins), WALKERS):
        n_drawn = 0
        for row in range(min(WALKERS, len(bins) - start)):
            walk.rows[at(n_drawn)] = row
            n_drawn += counts[at(start + row)] > 0
        descend(bins[start:], nodes, n_drawn, walk)
        for row in walk.rows[:n_drawn]:
            slots[at(start + row)] = nodes[at(walk.leaves[at(row)])] >> 32 & LEAF - 1


@kernel((types.int64, _LIST, _LIST, _LIST))
def _close_up(first: int, rows: HostArray, slots: HostArray, counts: HostArray) -> int:
    """List the rows that have a count and a slot, and return how many there are."""
    n_found = 0
    for row in range(len(rows)):
        slot, count = slots[at(row)], counts[at(row)]
        rows[at(n_found)], slots[at(n_found)], counts[at(n_found)] = first + row, slot, count
        n_found += (slot != NO_SLOT) & (count > 0)
    return n_found


@kernel(
    (
        reads(types.uint8, 2),
        reads(types.int32, 2),
        *[reads(types.uint32)] * 3,
        reads(types.uint32, 2),
        reads(types.int64),
        writes(types.int64, 4),
        writes(types.uint32, 3),
    )
)
def _add_rows(
    columns: HostArray,
    targets: HostArray,
    rows: HostArray,
    slots: HostArray,
    counts: HostArray,
    features: HostArray,
    first_planes: HostArray,
    cells: HostArray,
    reaches: HostArray,
) -> None:
    """`first_planes` says where each output's classes start, and is empty for values."""
    for output in range(targets.shape[1]):
        for index in range(len(rows)):
            slot, target = slots[at(index)], i64(targets[rows[at(index)], at(output)])
            if reaches[slot, at(output), 0] < target:
                reaches[slot, at(output), 0] = target
            if reaches[slot, at(output), 1] < MOST_TARGET - target:
                reaches[slot, at(output), 1] = MOST_TARGET - target
        plane = first_planes[at(output)] if len(first_planes) else -1
        common = output, plane, columns, targets, rows, slots, counts, features, cells
        for first in range(0, features.shape[1], GROUP):
            # A constant size lets the compiler unroll the loop over the members.
            size = features.shape[1] - first
            if size == 1:
                _add_group(1, first, *common)
            elif size == 2:
                _add_group(2, first, *common)
            elif size == 3:
                _add_group(3, first, *common)
            elif size == 4:
                _add_group(4, first, *common)
            else:
                _add_group(GROUP, first, *common)


@inline
def _add_group(
    size: int,
    first: int,
    output: int,
    plane: int,
    columns: HostArray,
    targets: HostArray,
    rows: HostArray,
    slots: HostArray,
    counts: HostArray,
    features: HostArray,
    cells: HostArray,
) -> None:
    """Add the rows for `size` of their slots' candidates. `plane` is negative for values."""
    bins, height = columns.reshape(-1), columns.shape[1]
    chosen, n_members = features.reshape(-1), features.shape[1]
    sums, width = cells.reshape(-1), cells.shape[3]
    for index in range(len(rows)):
        row, count = i64(rows[at(index)]), i64(counts[at(index)])
        target, tally = i64(targets[at(row), at(output)]), count << 32 | 1
        start = i64(slots[at(index)]) * n_members + first
        for member in range(size):
            bin_ = i64(bins[at(i64(chosen[at(start + member)]) * height + row)])
            place = ((start + member) * BIN_SLOTS + bin_) * width
            if plane >= 0:
                sums[at(place + plane + target)] += tally
            else:
                sums[at(place)] += tally * (output == 0)
                sums[at(place + 1 + output)] += count * target
