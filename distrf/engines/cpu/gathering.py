"""Copy the in-bag rows of some nodes out of pieces, so that each node's lie together.

Runs of rows are routed first, which tells every run where its rows go, and then copied.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.counting import NodeRows, Route
from distrf.engines.cpu.compiling import at, i64, kernel, reads, writes
from distrf.engines.cpu.counting import RUN_ROWS, new_lists, route_run
from distrf.engines.stop import Stop
from distrf.table.arrays import Each, HostArray
from distrf.table.binned import Table
from distrf.table.rates import Scaling, find_rates
from distrf.table.tiles import runs

MOST_RUN_ROWS = 1 << 18  # a column of these stays in cache, and many threads seldom need the GIL
LEAST_RUNS = 64


class Sorted(NamedTuple):
    """A run's routed rows, by slot."""

    rows: HostArray
    counts: HostArray
    sizes: HostArray  # by slot


def gather(
    pieces: Sequence[Table], scaling: Scaling, route: Route, stop: Stop, each: Each
) -> list[NodeRows]:
    step = min(MOST_RUN_ROWS, max(RUN_ROWS, sum(piece.n_rows for piece in pieces) // LEAST_RUNS))
    jobs = [(piece, rows) for piece in pieces for rows in runs(piece.n_rows, step)]

    def sort(job: tuple[Table, slice]) -> Sorted:
        stop.check()
        piece, rows = job
        weights = None if piece.weights is None else piece.weights[rows]
        rates = find_rates(piece.targets[rows], weights, scaling, piece.start + rows.start)
        routed = route_run(piece, rates, rows, route, new_lists(rows.stop - rows.start))
        sizes = np.zeros(route.n_slots, np.int64)
        found = Sorted(np.empty_like(routed.rows), np.empty_like(routed.counts), sizes)
        _sort_by_slot(*routed, np.empty_like(sizes), *found)
        return found

    by_run = each(sort, jobs)
    places = np.cumsum([np.zeros(route.n_slots, np.int64), *(own.sizes for own in by_run)], axis=0)
    starts = np.cumsum([0, *places[-1]])  # of each slot's rows
    n_rows, n_features = int(starts[-1]), pieces[0].bins.shape[1]
    cells = np.empty(n_rows * n_features, np.uint8)
    targets = np.empty((n_rows, pieces[0].targets.shape[1]), np.int32)
    counts = np.empty(n_rows, np.uint32)

    def copy(index: int) -> None:
        stop.check()
        piece, where = jobs[index][0], (starts, places[index])
        _copy_rows(piece.bins.T, piece.targets, *by_run[index], *where, cells, targets, counts)

    each(copy, range(len(jobs)))
    return [
        NodeRows(
            cells[start * n_features : end * n_features].reshape(n_features, -1).T,
            targets[start:end],
            counts[start:end],
        )
        for start, end in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True)
    ]


@kernel(
    (
        *[reads(types.uint32)] * 3,
        writes(types.int64),
        *[writes(types.uint32)] * 2,
        writes(types.int64),
    )
)
def _sort_by_slot(
    rows: HostArray,
    slots: HostArray,
    counts: HostArray,
    places: HostArray,
    sorted_rows: HostArray,
    sorted_counts: HostArray,
    sizes: HostArray,
) -> None:
    """`sizes` starts as zeros, and `places` is scratch."""
    for slot in slots:
        sizes[slot] += 1
    n_before = 0
    for slot in range(len(sizes)):
        places[slot] = n_before
        n_before += sizes[slot]
    for index in range(len(rows)):
        place = at(places[slots[index]])
        sorted_rows[place], sorted_counts[place] = rows[index], counts[index]
        places[slots[index]] += 1


@kernel(
    (
        reads(types.uint8, 2),
        reads(types.int32, 2),
        *[reads(types.uint32)] * 2,
        *[reads(types.int64)] * 3,
        writes(types.uint8),
        writes(types.int32, 2),
        writes(types.uint32),
    )
)
def _copy_rows(
    columns: HostArray,
    targets: HostArray,
    rows: HostArray,
    counts: HostArray,
    sizes: HostArray,
    starts: HostArray,
    places: HostArray,
    new_cells: HostArray,
    new_targets: HostArray,
    new_counts: HostArray,
) -> None:
    """A slot's rows go to `places[slot]` in its block, which is from row `starts[slot]` on.

    It takes a column at a time, which stays in cache for all the slots.
    """
    for feature in range(len(columns)):
        column, first = columns[feature], 0
        for slot in range(len(sizes)):
            height, own = starts[slot + 1] - starts[slot], rows[at(first) :]
            copy = new_cells[at(starts[slot] * len(columns) + feature * height + places[slot]) :]
            for index in range(sizes[slot]):
                copy[at(index)] = column[own[at(index)]]
            first += sizes[slot]
    first = 0
    for slot in range(len(sizes)):
        for index in range(first, first + sizes[slot]):
            place = at(i64(starts[slot] + places[slot]) + index - first)
            new_counts[place] = counts[at(index)]
            for output in range(targets.shape[1]):
                new_targets[place, output] = targets[rows[at(index)], output]
        first += sizes[slot]
