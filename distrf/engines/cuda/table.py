"""Launch the kernels that make and read a table. Arrays here are on the device."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from distrf.engines.cuda import launching, sources, sparse
from distrf.engines.cuda.geometry import padded_row_bytes
from distrf.engines.cuda.launching import blocks_for
from distrf.engines.cuda.sources import BLOCK_THREADS, SORT_TILE, TURNED_CELLS, WIDE_THREADS, struct
from distrf.engines.rules import LoadedTable
from distrf.table.arrays import DeviceArray, HostArray
from distrf.table.bins import BIN_SLOTS
from distrf.table.sparse import SparseBins, SparseColumns

BLOCKS_PER_MULTIPROCESSOR = 6  # of the kernels that loop over rows


def new_bins(n_rows: int, n_features: int) -> DeviceArray:
    return cupy.zeros((n_rows, padded_row_bytes(n_features)), np.uint8)[:, :n_features]


def extremes(values: DeviceArray) -> HostArray:
    grid = _grid(values, 32)
    found = cupy.empty((2 * grid[1], values.shape[1]))
    _launch("find_extremes", grid, BLOCK_THREADS, _matrix(values), found)
    by_block = found.get()
    return np.stack([np.fmin.reduce(by_block[::2]), np.fmax.reduce(by_block[1::2])])


def sampled_rows(n_rows: int, size: int) -> DeviceArray:
    rows = cupy.empty(size, np.int64)
    _launch("sample_rows", blocks_for(size), BLOCK_THREADS, np.uint64(n_rows), size, rows)
    return rows


def lay_out(values: DeviceArray, sample: DeviceArray, n_missing: DeviceArray) -> None:
    grid, stride = _grid(values, 1), np.uint64(sample.strides[0] // sample.itemsize)
    _launch("lay_out", grid, BLOCK_THREADS, _matrix(values), sample, stride, n_missing)


def sorting_bytes(n_values: int) -> int:
    """What `find_bins` holds for one feature: its sample, starts, steps and bounds."""
    return (8 + 4 + 8) * n_values + 3 * 8 * BIN_SLOTS


def find_bins(sample: DeviceArray, n_bins: int) -> tuple[DeviceArray, DeviceArray]:
    """Return the lows, highs and edges of `Bins` as one array, and the counts."""
    n_features, n_values = sample.shape
    _sort_rows(sample)
    bounds, counts = cupy.empty((3, n_features, BIN_SLOTS)), cupy.empty(n_features, np.int32)
    starts = cupy.empty((n_features, n_values + 1), np.uint32)
    steps = cupy.empty((n_features, n_values), np.uint64)
    placing = struct(
        "Placing",
        keys=sample,
        starts=starts,
        steps=steps,
        lows=bounds[0],
        highs=bounds[1],
        edges=bounds[2],
        counts=counts,
        n_values=n_values,
        n_bins=n_bins,
    )
    _launch("place_bins", n_features, WIDE_THREADS, placing)
    _launch("place_edges", n_features, BIN_SLOTS, placing)
    return bounds, counts


def _sort_rows(sample: DeviceArray) -> None:
    """Turn each row's values into sorted keys."""
    n_features, n_values = sample.shape
    tiles = n_features, blocks_for(n_values, SORT_TILE)
    pairs = n_features, blocks_for(1 << (n_values - 1).bit_length() - 1)
    _launch("sort_tiles", tiles, WIDE_THREADS, sample, n_values, True)
    half = SORT_TILE
    while half < n_values:
        distance = half
        while distance >= SORT_TILE:
            _launch(
                "merge_step", pairs, BLOCK_THREADS, sample, n_values, distance, distance == half
            )
            distance //= 2
        _launch("sort_tiles", tiles, WIDE_THREADS, sample, n_values, False)
        half *= 2


def assign_bins(values: DeviceArray, edges: DeviceArray, bins: DeviceArray) -> None:
    grid, stride = _grid(values, sources.BIN_COLUMNS), np.uint64(bins.strides[0])
    _launch("assign_bins", grid, BLOCK_THREADS, _matrix(values), edges, bins, stride)


def draw_counts(table: LoadedTable, key: int) -> DeviceArray:
    counts, rates = cupy.empty(len(table.bins), np.uint32), launching.rates_struct(table.rates)
    _launch(
        "draw_counts",
        blocks_for(len(counts)),
        BLOCK_THREADS,
        rates,
        np.uint64(key),
        len(counts),
        counts,
    )
    return counts


def checksum(table: LoadedTable) -> int:
    total, rates = cupy.zeros(1, np.uint64), launching.rates_struct(table.rates)
    grid, zeros = blocks_for(len(table.bins)), sparse.hash_of_zeros(table.bins)
    _launch("hash_rows", grid, BLOCK_THREADS, _rows(table), rates, zeros, total)
    return int(total.get()[0])


def transposed(table: LoadedTable) -> DeviceArray:
    n_rows, n_features = table.bins.shape
    columns = cupy.empty((n_features, n_rows), np.uint8)
    grid = blocks_for(n_rows, TURNED_CELLS), blocks_for(n_features, TURNED_CELLS)
    _launch("transpose_bins", grid, BLOCK_THREADS, _rows(table), columns)
    return columns


def by_feature(bins: SparseBins, starts: DeviceArray) -> SparseColumns:
    """List a sparse table's cells by feature, given where each one's start. Rows are unordered."""
    listed = cupy.empty(bins.n_stored, np.int32), cupy.empty(bins.n_stored, np.uint8)
    table = sparse.row_fields(bins)["sparse_rows"], len(bins)
    _launch("list_by_feature", blocks_for(len(bins)), BLOCK_THREADS, *table, starts.copy(), *listed)
    return SparseColumns(starts, *listed)


def _rows(table: LoadedTable) -> HostArray:
    return struct(
        "Rows",
        **sparse.row_fields(table.bins),
        targets=table.targets,
        n_features=table.bins.shape[1],
        n_outputs=table.targets.shape[1],
    )


def _launch(name: str, grid: int | tuple[int, int], threads: int, *arguments: Any) -> None:
    launching.kernels(sources.TABLE).launch(name, grid, threads, *arguments)


def _grid(values: DeviceArray, block_columns: int) -> tuple[int, int]:
    n_tiles = blocks_for(values.shape[1], block_columns)
    filling = blocks_for(BLOCKS_PER_MULTIPROCESSOR * launching.multiprocessors(), n_tiles)
    return n_tiles, min(filling, blocks_for(len(values)))


def _matrix(values: DeviceArray) -> HostArray:
    return struct(
        "Matrix",
        data=values,
        row_stride=values.strides[0],
        column_stride=values.strides[1],
        n_rows=len(values),
        n_columns=values.shape[1],
        is_double=values.dtype == np.float64,
    )
