"""Launch the kernel that adds pieces to histograms, which stay on the GPU until the last piece."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import cupy
import numpy as np

from distrf.engines.counting import Histograms, Route
from distrf.engines.cuda import launching, sources
from distrf.engines.cuda.sources import BLOCK_THREADS, struct
from distrf.engines.cuda.table import draw_counts
from distrf.engines.rules import LoadedTable, Rules
from distrf.engines.stop import Stop
from distrf.forest.trees import starts_of
from distrf.table.arrays import DeviceArray, HostArray


def count(
    pieces: Iterable[LoadedTable],
    routes: Sequence[Route],
    features: HostArray,
    rules: Rules,
    stop: Stop,
) -> tuple[DeviceArray, DeviceArray]:
    """Return the arrays of `Histograms`."""
    shapes, nodes = Histograms.shapes(len(features), rules), [route.nodes for route in routes]
    cells, reaches = cupy.zeros(shapes[0], np.int64), cupy.zeros(shapes[1], np.uint32)
    planes = launching.first_planes(rules.n_classes)
    common = {
        "n_outputs": rules.n_outputs,
        "nodes": cupy.asarray(np.concatenate(nodes)),
        "features": cupy.asarray(features),
        "first_planes": planes if rules.n_classes else None,
        "cells": cells,
        "reaches": reaches,
        "n_candidates": cells.shape[1],
        "n_columns": cells.shape[3],
    }
    by_route = {
        "node_starts": cupy.asarray(starts_of(nodes)),
        "slot_starts": cupy.asarray(starts_of([range(route.n_slots) for route in routes])),
        "draw_keys": cupy.asarray(np.array([route.draw_key for route in routes], np.uint64)),
    }

    def add(piece: LoadedTable, first: int, n_routes: int, given: DeviceArray | None) -> None:
        job = struct(
            "Counting",
            bins=piece.bins,
            targets=piece.targets,
            row_bytes=piece.bins.strides[0],
            n_rows=len(piece.bins),
            given=given,
            **{name: array[first:] for name, array in by_route.items()},
            **common,
        )
        grid = n_routes, launching.blocks_for(len(piece.bins))
        rates = launching.rates_struct(piece.rates)
        launching.kernels(sources.COUNT).launch("count_rows", grid, BLOCK_THREADS, job, rates)

    for piece in pieces:
        stop.check()
        if routes[0].balance is None:
            add(piece, 0, len(routes), None)
        for index, (_, _, key, balance) in enumerate(routes):
            if balance is not None:
                add(piece, index, 1, balance.counts(draw_counts(piece, key), piece.targets))
        del piece  # before the next is uploaded
    return cells, reaches
