"""Walk a tree's out-of-bag rows again, with one column at a time taken from another row.

A swap matters only from the first split on its column where the row and its donor part ways. So a
row's own walk notes those *forks*, and only they are walked on.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, frozen, i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import below, draw, mix
from distrf.engines.cpu.intrinsics import prefetch
from distrf.engines.cpu.predicting import BINS
from distrf.engines.cpu.sparse_records import SPARSE_ROWS, SparseRows, as_rows
from distrf.engines.cpu.sparse_rows import clear_row, spread_row
from distrf.engines.cpu.walking import side_of
from distrf.engines.engine import OutOfBag
from distrf.engines.swaps import HALF_BITS, Swaps, SwapTotals
from distrf.forest.forest import Forest
from distrf.forest.trees import FEATURE_SHIFT, LEAF, MIXED
from distrf.table.arrays import HostArray
from distrf.table.sparse import SparseBins
from distrf.table.targets import SHARE_ONE


class Rows(NamedTuple):
    targets: HostArray
    donors: HostArray
    readers: HostArray
    n_classes: HostArray  # of each output; empty for regression
    first_row: int


class Forks(NamedTuple):
    """Scratch, for one row at a time."""

    forked_for: HostArray  # by column: the last row that forked on it
    columns: HostArray  # by fork
    places: HostArray  # by fork: its node
    walking: HostArray  # the forks that are not at a leaf


_ROWS = types.NamedTuple(
    [
        reads(types.int32, 2),
        reads(types.uint8, 2),
        reads(types.int32, 2),
        reads(types.int64),
        types.int64,
    ],
    Rows,
)
_FORKS = numba.typeof(Forks(*np.empty((4, 1), np.int64)))


def rows_of(targets: HostArray, forest: Forest, bag: OutOfBag, swaps: Swaps) -> Rows:
    n_classes = np.array(forest.schema.targets.n_classes, np.int64)
    arrays = targets, swaps.donors, swaps.readers, n_classes
    return Rows._make([*frozen(*arrays), bag.rates.first_row])


def add_tree(
    bins: HostArray | SparseBins,
    rows: Rows,
    forest: Forest,
    bag: OutOfBag,
    swaps: Swaps,
    totals: SwapTotals,
    number: int,
) -> None:
    tree, errors = forest.trees[number], totals.errors[number]
    forks = Forks(*np.full((4, len(errors) + 1), -1))
    left_out = np.arange(len(rows.targets))
    if bag.saw_table[number]:
        left_out = np.flatnonzero(draw(bag.rates, bag.draw_keys[number], len(left_out)) == 0)
    common = rows, tree.nodes, tree.values, left_out, swaps.keys[number], forks, errors
    if isinstance(bins, SparseBins):
        _add_sparse_rows(as_rows(bins), np.array([bins.zero_bins]), *common)
    else:
        _add_rows(bins, *common)
    totals.n_rows[number] += len(left_out)


_COMMON = (
    _ROWS,
    reads(types.uint32, 2),
    reads(types.uint32, 2),
    reads(types.int64),
    types.uint64,
    _FORKS,
    writes(types.int64, 3),
)


@kernel((BINS, *_COMMON))
def _add_rows(
    bins: HostArray,
    rows: Rows,
    nodes: HostArray,
    values: HostArray,
    left_out: HostArray,
    donor_key: int,
    forks: Forks,
    errors: HostArray,
) -> None:
    """Add the rows that one tree left out to its `errors`."""
    donors = rows.donors.reshape(-1)
    for index, row in enumerate(left_out):
        following = left_out[at(min(index + 1, len(left_out) - 1))]
        prefetch(donors, _donor(rows, following, donor_key) * rows.donors.shape[1])
        _add_row(bins, row, rows, nodes, values, row, donor_key, forks, errors)


@kernel((SPARSE_ROWS, writes(types.uint8, 2), *_COMMON))
def _add_sparse_rows(
    bins: SparseRows,
    spread: HostArray,
    rows: Rows,
    nodes: HostArray,
    values: HostArray,
    left_out: HostArray,
    donor_key: int,
    forks: Forks,
    errors: HostArray,
) -> None:
    """As `_add_rows`. `spread` is one row, which starts as the zero bins."""
    for row in left_out:
        spread_row(bins, row, spread[0])
        _add_row(spread, 0, rows, nodes, values, row, donor_key, forks, errors)
        clear_row(bins, row, spread[0])


@inline
def _donor(rows: Rows, row: int, donor_key: int) -> int:
    return below(mix(donor_key, rows.first_row + row), len(rows.donors))


@inline
def _add_row(
    bins: HostArray,
    line: int,
    rows: Rows,
    nodes: HostArray,
    values: HostArray,
    row: int,
    donor_key: int,
    forks: Forks,
    errors: HostArray,
) -> None:
    """The row's own bins are `bins[line]`."""
    donor = _donor(rows, row, donor_key)
    leaf, n_forks = _walk(bins, line, rows, nodes, row, donor, forks)
    _walk_forks(bins, line, rows, nodes, donor, forks, n_forks)
    for term in range(errors.shape[1]):
        before = _error(i64(nodes[at(leaf), 1]) - LEAF, values, rows, row, term)
        for fork in range(n_forks):
            payload = i64(nodes[at(forks.places[fork]), 1]) - LEAF
            rise = _error(payload, values, rows, row, term) - before
            errors[at(forks.columns[fork]), term, 0] += rise >> HALF_BITS
            errors[at(forks.columns[fork]), term, 1] += rise & (1 << HALF_BITS) - 1


@inline
def _walk(
    bins: HostArray, line: int, rows: Rows, nodes: HostArray, row: int, donor: int, forks: Forks
) -> tuple[int, int]:
    """Return the row's own leaf, and the number of its forks."""
    place, n_forks = 0, 0
    while nodes[at(place), 1] < LEAF:
        test, left = i64(nodes[at(place), 0]), i64(nodes[at(place), 1])
        feature = at(test >> FEATURE_SHIFT)
        place = left + side_of(test, bins[at(line), feature])
        other = left + side_of(test, rows.donors[at(donor), feature])
        first, second = rows.readers[feature, 0], rows.readers[feature, 1]
        n_forks += _note(forks, n_forks, first, row, other, other != place)
        if first != second:
            n_forks += _note(forks, n_forks, second, row, other, other != place)
    return place, n_forks


@inline
def _note(forks: Forks, fork: int, column: int, row: int, place: int, parts: bool) -> bool:
    """Write a fork, and return whether it is one: the row's first parting on this column."""
    last = forks.forked_for[at(column)]
    is_fork = parts & (last != row)
    forks.columns[at(fork)], forks.places[at(fork)] = column, place
    forks.forked_for[at(column)] = last + (row - last) * is_fork
    return is_fork


@inline
def _walk_forks(
    bins: HostArray, line: int, rows: Rows, nodes: HostArray, donor: int, forks: Forks, n_forks: int
) -> None:
    """Take them to their leaves in step, so that their loads overlap."""
    n_walking = 0
    for fork in range(n_forks):
        forks.walking[at(n_walking)] = fork
        n_walking += nodes[at(forks.places[fork]), 1] < LEAF
    while n_walking:
        n_kept = 0
        for index in range(n_walking):
            fork = at(forks.walking[index])
            place, column = at(forks.places[fork]), forks.columns[fork]
            test = i64(nodes[place, 0])
            feature = at(test >> FEATURE_SHIFT)
            own, donated = i64(bins[at(line), feature]), i64(rows.donors[at(donor), feature])
            is_swapped = (rows.readers[feature, 0] == column) | (rows.readers[feature, 1] == column)
            child = i64(nodes[place, 1]) + side_of(test, own ^ (own ^ donated) & -i64(is_swapped))
            forks.places[fork], forks.walking[at(n_kept)] = child, fork
            n_kept += nodes[at(child), 1] < LEAF
        n_walking = n_kept


@inline
def _error(payload: int, values: HostArray, rows: Rows, row: int, term: int) -> int:
    """A leaf predicts its mean, or the first of its likeliest classes."""
    if len(rows.n_classes) == 0:
        mean = i64(values[at(payload - MIXED), term]) if values.shape[1] else payload
        return (mean - rows.targets[at(row), term]) ** 2
    if values.shape[1] == 0:
        return i64((2 * payload > SHARE_ONE) != rows.targets[at(row), 0])
    if payload < MIXED:
        return i64(payload != rows.targets[at(row), 0])
    is_wrong, first, mixed = False, 0, at(payload - MIXED)
    for output in range(len(rows.n_classes)):
        truth = first + rows.targets[at(row), output]
        for column in range(first, first + rows.n_classes[output]):
            is_wrong |= i64(values[mixed, at(column)]) + (column < truth) > values[mixed, at(truth)]
        first += rows.n_classes[output]
    return i64(is_wrong)
