"""Reweigh the draws of a batch of trees, for "balanced_subsample"."""

from __future__ import annotations

import math

import cupy
import numpy as np

from distrf.engines.cuda import launching, sources
from distrf.engines.cuda.sources import BLOCK_THREADS, MOST_KINDS, struct
from distrf.engines.cuda.table import draw_counts
from distrf.engines.rules import LoadedTable
from distrf.table.arrays import DeviceArray, HostArray
from distrf.table.rates import balance_counts, balance_kinds

BLOCK_ROWS = 16 * MOST_KINDS  # so that a block's rows cost more than its kinds


def balanced_counts(table: LoadedTable, keys: HostArray, n_classes: tuple[int, ...]) -> DeviceArray:
    """Return (n_trees, n_rows) for the draws that have these keys."""
    counts = cupy.empty((len(keys), len(table.bins)), np.uint32)
    shape = table.shape.most_count + 1, *n_classes
    if (n_kinds := math.prod(shape)) > MOST_KINDS:
        for index, key in enumerate(keys.tolist()):
            counts[index] = balance_counts(draw_counts(table, key), table.targets, n_classes)
        return counts

    by_kind = cupy.zeros((len(keys), n_kinds), np.uint32)
    arrays = {
        "n_classes": cupy.asarray(n_classes, np.uint32),
        "draw_keys": cupy.asarray(keys.copy()),
    }
    sizes = {"n_rows": len(table.bins), "n_outputs": len(n_classes), "n_kinds": n_kinds}
    job = struct(
        "Balancing", targets=table.targets, counts=counts, by_kind=by_kind, **arrays, **sizes
    )
    kernels, grid = (
        launching.kernels(sources.TABLE),
        (launching.blocks_for(len(table.bins), BLOCK_ROWS), len(keys)),
    )
    kernels.launch("find_kinds", grid, BLOCK_THREADS, job, launching.rates_struct(table.rates))
    by_kind.set(np.array([balance_kinds(own, shape) for own in by_kind.get().astype(np.int64)]))
    kernels.launch("count_by_kind", grid, BLOCK_THREADS, job)
    return counts
