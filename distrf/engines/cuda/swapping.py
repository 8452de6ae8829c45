"""Launch the kernel that adds up how trees' out-of-bag errors rise when a column is swapped."""

from __future__ import annotations

from collections.abc import Iterable

import cupy
import numpy as np

from distrf.engines.cuda import launching, sources
from distrf.engines.cuda.predicting import DeviceBag, DeviceTrees
from distrf.engines.cuda.sources import BLOCK_THREADS, SWAPPED_ROWS, struct
from distrf.engines.engine import OutOfBag
from distrf.engines.swaps import Swaps, SwapTotals
from distrf.table.arrays import DeviceArray
from distrf.table.sparse import SparseBins

MOST_GRID_ROWS = 65_535


def add_swapped(
    rows: tuple[DeviceArray, DeviceArray],
    runs: Iterable[DeviceTrees],
    n_classes: tuple[int, ...],
    out_of_bag: OutOfBag,
    swaps: Swaps,
    totals: SwapTotals,
) -> None:
    """As `Engine.add_swapped`, for the bins and targets of `rows`, and a run of trees at a time."""
    (bins, targets), bag, first = rows, DeviceBag.of(out_of_bag), 0
    donors, keys, readers = map(cupy.asarray, swaps)
    kernels = launching.kernels(sources.SWAP._replace(sparse=isinstance(bins, SparseBins)))
    common = {
        "targets": targets,
        "donors": donors,
        "readers": readers,
        "first_planes": launching.first_planes(n_classes) if n_classes else None,
        "n_donors": len(donors),
        "n_features": donors.shape[1],
        "n_columns": totals.errors.shape[1],
        "n_outputs": targets.shape[1],
        "n_errors": totals.errors.shape[2],
    }
    for trees in runs:
        own = [array[first : first + trees.n_trees] for array in totals]
        errors, n_left_out = found = [cupy.zeros(array.shape, np.int64) for array in own]
        job = struct(
            "Swapping", donor_keys=keys[first:], errors=errors, n_left_out=n_left_out, **common
        )
        grid = launching.blocks_for(len(bins), SWAPPED_ROWS), min(trees.n_trees, MOST_GRID_ROWS)
        arguments = trees.walk(bins), bag.struct(first), job
        kernels.launch("swap_columns", grid, BLOCK_THREADS, *arguments)
        for total, added in zip(own, found, strict=True):
            total += added.get()
        first += trees.n_trees
        del trees  # before the next run is uploaded
