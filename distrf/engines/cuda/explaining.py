"""Launch the kernel that finds SHAP values, for one run of trees and one output at a time."""

from __future__ import annotations

from collections.abc import Iterable

import cupy
import numpy as np

from distrf.engines.cuda import launching, sources
from distrf.engines.cuda.sources import EXPLAIN_THREADS, EXPLAINED_POINTS, STACK_PLANES, struct
from distrf.engines.cuda.staging import Upload
from distrf.engines.edges import Edges, quadrature
from distrf.table.arrays import DeviceArray

STACKS_BYTES = 1 << 30  # so very deep trees are walked by fewer blocks


def add_credits(
    bins: DeviceArray, runs: Iterable[Edges], upload: Upload, credits: DeviceArray
) -> None:
    """`credits` is (n_outputs, n_players, n_rows)."""
    kernels = launching.kernels(sources.EXPLAIN)
    for edges, starts, values, least_points, n_levels in runs:
        n_chunks = launching.blocks_for(least_points.shape[1], EXPLAINED_POINTS)
        points = quadrature(2 * n_chunks * EXPLAINED_POINTS).reshape(2, n_chunks, -1)
        n_tasks = launching.blocks_for(len(bins), EXPLAIN_THREADS) * n_chunks * (len(starts) - 1)
        stack = n_levels, STACK_PLANES, EXPLAIN_THREADS
        fitting = max(1, STACKS_BYTES // (8 * int(np.prod(stack))))
        n_blocks = min(n_tasks, fitting, kernels.resident_blocks("explain_rows", EXPLAIN_THREADS))
        arrays = {
            "edges": upload([edges.view(np.uint8)]),
            "starts": cupy.asarray(starts),
            "points": cupy.asarray(np.ascontiguousarray(points.swapaxes(0, 1))),
            "stacks": cupy.empty((n_blocks, *stack)),
        }
        for own_values, own_credits in zip(upload([values]), credits, strict=True):
            job = struct(
                "Explaining",
                bins=bins,
                row_bytes=bins.strides[0],
                n_rows=len(bins),
                values=own_values,
                n_trees=len(starts) - 1,
                n_chunks=n_chunks,
                n_levels=n_levels,
                credits=own_credits,
                **arrays,
            )
            kernels.launch("explain_rows", n_blocks, EXPLAIN_THREADS, job)
        launching.wait()
        del arrays  # before the next run's are made
