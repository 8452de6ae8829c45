"""What the columns of a canonical SciPy matrix hold, at a cost that follows its stored values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distrf.table.arrays import Each, HostArray
from distrf.table.sparse import even_runs, places_of
from distrf.table.tiles import runs

STORED_AT_ONCE = 1 << 17  # values, whose temporaries stay in cache

Kept = TypeVar("Kept")


class ColumnValues(NamedTuple):
    """The distinct values of a run of columns, in order of column and then of value."""

    run: slice
    columns: HostArray  # (n_values,) int32
    values: HostArray  # (n_values,) float64, without NaN or a negative zero


def column_values(
    matrix: Any, keep: Callable[[ColumnValues], Kept], each: Each, others: HostArray | None = None
) -> list[Kept]:
    """Return what `keep` makes of each run of a CSC array's columns.

    `others` is (n, n_columns): more values for each column, or NaN.
    """
    all_starts, zeros = matrix.indptr.astype(np.int64), _unstored(matrix)
    added = np.column_stack([zeros] if others is None else [zeros, *others])

    def of_run(run: slice) -> Kept:
        starts, n_added = all_starts[run.start : run.stop + 1], added.shape[1]
        values = matrix.data[starts[0] : starts[-1]].astype(np.float64)
        starts = starts - starts[0]
        values = np.insert(values, np.repeat(starts[:-1], n_added), added[run].ravel())
        values += 0.0  # drops a zero's sign
        starts += n_added * np.arange(len(starts))
        _sort_runs(values, starts)
        is_new = np.append(True, values[1:] != values[:-1])
        is_new[starts[:-1]] = True
        is_new &= ~np.isnan(values)
        columns = np.repeat(np.arange(run.start, run.stop, dtype=np.int32), np.diff(starts))
        return keep(ColumnValues(run, columns[is_new], values[is_new]))

    return each(of_run, even_runs(all_starts, STORED_AT_ONCE))


def _unstored(matrix: Any) -> HostArray:
    """Return 0 for each column of a CSC array that leaves a cell out, and NaN for a full one."""
    return np.where(np.diff(matrix.indptr) < matrix.shape[0], 0.0, np.nan)


def _sort_runs(values: HostArray, starts: HostArray) -> None:
    """Runs whose lengths are within a factor of two are sorted in one call, padded with NaN."""
    lengths = np.diff(starts)
    _, sizes = np.frexp(lengths - 1)
    for size in np.unique(sizes[lengths > 1]):
        firsts, widths = starts[:-1][sizes == size], lengths[sizes == size]
        places, is_used = places_of(firsts, widths), np.arange(widths.max()) < widths[:, None]
        padded = np.full(is_used.shape, np.nan)
        padded[is_used] = values.take(places)
        padded.sort(axis=1)
        values[places] = padded[is_used]


def extremes(matrix: Any) -> HostArray:
    """Return the (2, n_columns) least and greatest values of a CSC array, NaN where it has none."""
    found, filled = np.tile(_unstored(matrix), (2, 1)), np.flatnonzero(np.diff(matrix.indptr))
    for bounds, further in zip(found, (np.fmin, np.fmax), strict=True):
        of_stored = further.reduceat(matrix.data, matrix.indptr[filled])
        bounds[filled] = further(bounds[filled], of_stored)
    return found


def count_within(matrix: Any, lows: HostArray, highs: HostArray) -> HostArray:
    """Count the cells of each of a CSR array's columns that lie from its low to its high."""
    holds_zero = ((lows <= 0) & (highs >= 0)).astype(np.int64)
    found = matrix.shape[0] * holds_zero
    for own in runs(matrix.nnz, STORED_AT_ONCE):
        columns, values = matrix.indices[own].astype(np.intp), matrix.data[own].astype(np.float64)
        is_within = (values >= lows[columns]) & (values <= highs[columns])
        np.add.at(found, columns, is_within - holds_zero[columns])
    return found
