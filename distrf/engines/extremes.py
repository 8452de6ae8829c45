"""The least and greatest values of a host matrix, which both engines find on the host."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from distrf.table.arrays import Each, HostArray, in_turn

BLOCKS = 8  # more would only have the threads queue for the GIL
BLOCK_CELLS = (1 << 20, 1 << 24)  # the fewest and the most
RUN_CELLS = 4096  # short rows are folded to about this length, so that NumPy's loop is long


def host_extremes(values: HostArray, each: Each) -> HostArray:
    """Return (2, n_columns) float64: each column's least and greatest value, ignoring NaN.

    Two threads take each block of rows, so that what one has read is in cache for the other.
    """
    n_rows, n_columns = values.shape
    fold = max(1, min(RUN_CELLS // n_columns, math.isqrt(n_rows)) * values.flags.c_contiguous)
    n_folded = n_rows - n_rows % fold
    folded = values[:n_folded].reshape(-1, fold * n_columns)
    step = max(1, sorted([values.size // BLOCKS, *BLOCK_CELLS])[1] // folded.shape[1])
    blocks = [folded[start : start + step] for start in range(0, len(folded), step)]
    blocks += [values[n_folded:]] * (n_folded < n_rows)

    jobs = [
        functools.partial(pick.reduce, block) for block in blocks for pick in (np.fmin, np.fmax)
    ]
    each = each if values.size > BLOCK_CELLS[0] else in_turn
    found = np.concatenate(each(operator.call, jobs)).reshape(-1, n_columns)
    return np.stack([np.fmin.reduce(found), np.fmax.reduce(found)]).astype(np.float64)
