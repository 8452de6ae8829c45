"""The least and greatest values of a host matrix, which both engines find on the host."""

from __future__ import annotations

import numpy as np

from distrf.engines.handle import Handle
from distrf.table.arrays import HostArray

BLOCK_CELLS = 1 << 20  # small enough to still be cached when the maximum follows the minimum
RUN_CELLS = 1024  # short rows are folded to about this length, so that NumPy's loop is long


def host_extremes(values: HostArray, handle: Handle) -> HostArray:
    n_rows, n_columns = values.shape
    fold = max(1, RUN_CELLS // n_columns)
    step = max(1, BLOCK_CELLS // (fold * n_columns)) * fold

    def of_block(start: int) -> HostArray:
        block = values[start : start + step]
        if block.flags.c_contiguous and len(block) % fold == 0:
            block = block.reshape(-1, fold * n_columns)
        return np.stack([np.fmin.reduce(block), np.fmax.reduce(block)]).reshape(-1, n_columns)

    found = np.concatenate(handle.each(of_block, range(0, n_rows, step)))
    return np.stack([np.fmin.reduce(found), np.fmax.reduce(found)]).astype(np.float64)
