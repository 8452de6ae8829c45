"""Send a piece's in-bag rows down the tops of unfinished trees, and add them to histograms."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.counting import MOST_TARGET, NO_SLOT, Histograms, Route
from distrf.engines.cpu.compiling import at, i64, kernel, reads, writes
from distrf.engines.cpu.drawing import draw
from distrf.engines.cpu.predicting import BINS
from distrf.engines.cpu.walking import WALK, WALKERS, Walk, descend, new_walk
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Rules
from distrf.engines.stop import Stop
from distrf.forest.trees import LEAF, starts_of
from distrf.table.arrays import HostArray
from distrf.table.rates import Rates
from distrf.table.tiles import runs

RUN_ROWS = 1 << 16  # routed at a time: their lists stay in cache, and threads seldom need the GIL
LEAST_RUN_ROWS = 256


class Routed(NamedTuple):
    """The in-bag rows of a run that reach a slot."""

    rows: HostArray  # in their piece
    slots: HostArray
    counts: HostArray


def route_run(
    bins: HostArray, targets: HostArray, rates: Rates, rows: slice, route: Route
) -> Routed:
    """`bins` and `targets` are a piece's, and `rates` those of its `rows`."""
    counts = draw(rates, route.draw_key, rows.stop - rows.start)
    if route.balance is not None:
        counts = route.balance.counts(counts, targets[rows])
    found, slots = np.empty((2, len(counts)), np.uint32)
    nodes = np.require(route.nodes.reshape(-1).view(np.int64), requirements="A")
    n_found = _route(bins[rows], nodes, rows.start, new_walk(), found, slots, counts)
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

    def add(piece: LoadedTable, _lane: int, index: int) -> None:
        own, n_rows = slice(*starts[index : index + 2]), len(piece.bins)
        # Together the threads' lists are no longer than the piece.
        for rows in runs(n_rows, min(RUN_ROWS, max(LEAST_RUN_ROWS, n_rows // handle.width))):
            stop.check()
            routed = route_run(piece.bins, piece.targets, piece.rates.of(rows), rows, routes[index])
            sums = features[own], planes, found.cells[own], found.reaches[own]
            _add_rows(piece.bins.T, piece.targets, *routed, *sums)

    for piece in pieces:
        handle.map(functools.partial(add, piece), range(len(routes)))
        del piece  # before the next is read
    return found


_LIST = writes(types.uint32)


@kernel((BINS, reads(types.int64), types.int64, WALK, _LIST, _LIST, _LIST))
def _route(
    bins: HostArray,
    nodes: HostArray,
    first: int,
    walk: Walk,
    rows: HostArray,
    slots: HostArray,
    counts: HostArray,
) -> int:
    """List the rows that reach a slot, and close up their `counts`. Return how many there are."""
    n_found = 0
    for start in range(0, len(bins), WALKERS):
        n_drawn = 0
        for row in range(min(WALKERS, len(bins) - start)):
            walk.rows[at(n_drawn)] = row
            n_drawn += counts[at(start + row)] > 0
        descend(bins[start:], nodes, n_drawn, walk)
        for index in range(n_drawn):
            row = walk.rows[index]
            slot = nodes[at(walk.leaves[at(row)])] >> 32 & LEAF - 1
            rows[at(n_found)], slots[at(n_found)] = first + start + row, slot
            counts[at(n_found)] = counts[at(start + row)]
            n_found += slot != NO_SLOT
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
            row, slot, count = rows[index], slots[index], i64(counts[index])
            target, tally = i64(targets[row, output]), count << 32 | 1
            reaches[slot, output, 0] = max(reaches[slot, output, 0], target)
            reaches[slot, output, 1] = max(reaches[slot, output, 1], MOST_TARGET - target)
            if len(first_planes):
                column = at(first_planes[output] + target)
                for member in range(features.shape[1]):
                    cells[slot, member, columns[features[slot, member], row], column] += tally
                continue
            for member in range(features.shape[1]):
                bin_ = columns[features[slot, member], row]
                cells[slot, member, bin_, 0] += tally * (output == 0)
                cells[slot, member, bin_, 1 + output] += count * target
