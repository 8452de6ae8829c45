"""What the columns of a canonical SciPy matrix hold, at a cost that follows its stored values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.sparse import even_runs
from distrf.table.tiles import runs

STORED_AT_ONCE = 1 << 17  # values, whose temporaries stay in cache


class ColumnValues(NamedTuple):
    """The distinct values of a run of columns, in order of column and then of value."""

    run: slice
    columns: HostArray  # (n_values,) int32
    values: HostArray  # (n_values,) float64, without NaN or a negative zero


def column_values(matrix: Any, others: HostArray | None = None) -> Iterator[ColumnValues]:
    """Cover a CSC array. `others` is (n, n_columns): more values for each column, or NaN."""
    all_starts = matrix.indptr.astype(np.int64)
    zeros = np.where(np.diff(all_starts) < matrix.shape[0], 0.0, np.nan)
    added = np.column_stack([zeros] if others is None else [zeros, *others])
    for run in even_runs(all_starts, STORED_AT_ONCE):
        starts, n_added = all_starts[run.start : run.stop + 1], added.shape[1]
        values = matrix.data[starts[0] : starts[-1]].astype(np.float64)
        starts = starts - starts[0]
        values = np.insert(values, np.repeat(starts[:-1], n_added), added[run].ravel())
        values += 0.0  # drops a zero's sign
        starts += n_added * np.arange(len(starts))
        lengths = np.diff(starts)
        for first, stop in zip(
            *(own[lengths > 1].tolist() for own in (starts[:-1], starts[1:])), strict=True
        ):
            values[first:stop].sort()
        is_new = np.append(True, values[1:] != values[:-1])
        is_new[starts[:-1]] = True
        is_new &= ~np.isnan(values)
        columns = np.repeat(np.arange(run.start, run.stop, dtype=np.int32), lengths)
        yield ColumnValues(run, columns[is_new], values[is_new])


def extremes(matrix: Any) -> HostArray:
    """Return the (2, n_columns) least and greatest values of a CSR array, NaN where it has none."""
    n_rows, n_columns = matrix.shape
    found, n_stored = np.full((2, n_columns), np.nan), np.zeros(n_columns, np.int64)
    for columns, values in _cells(matrix):
        np.fmin.at(found[0], columns, values)
        np.fmax.at(found[1], columns, values)
        np.add.at(n_stored, columns, 1)
    zeros = np.where(n_stored < n_rows, 0.0, np.nan)
    return np.stack([np.fmin(found[0], zeros), np.fmax(found[1], zeros)])


def count_within(matrix: Any, lows: HostArray, highs: HostArray) -> HostArray:
    """Count the cells of each of a CSR array's columns that lie from its low to its high."""
    holds_zero = ((lows <= 0) & (highs >= 0)).astype(np.int64)
    found = matrix.shape[0] * holds_zero
    for columns, values in _cells(matrix):
        is_within = (values >= lows[columns]) & (values <= highs[columns])
        np.add.at(found, columns, is_within - holds_zero[columns])
    return found


def _cells(matrix: Any) -> Iterator[tuple[HostArray, HostArray]]:
    for own in runs(matrix.nnz, STORED_AT_ONCE):
        yield matrix.indices[own].astype(np.intp), matrix.data[own].astype(np.float64)
