"""Bin, hash and spread out the rows of a sparse table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, u64, writes
from distrf.engines.cpu.drawing import mix, rate_of
from distrf.engines.cpu.intrinsics import bit_length, choose, prefetch
from distrf.engines.cpu.sparse_records import SPARSE_ROWS, SparseRows
from distrf.table.arrays import Each, HostArray
from distrf.table.bins import MISSING_BIN, BinList
from distrf.table.sparse import SparseBins, even_runs

TASK_VALUES = 1 << 17  # a few milliseconds
SEARCHED = 256  # values whose searches go in step, so that their cache misses overlap


def assign(matrix: Any, bins: BinList, each: Each) -> SparseBins:
    """Bin a canonical CSR array."""
    edges, zero_bins = (bins.starts, bins.edges), bins.zero_bins

    def assign_run(rows: slice) -> SparseBins:
        starts = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
        own = slice(starts[0], starts[-1])
        starts -= own.start
        features, values = matrix.indices[own].astype(np.int32), matrix.data[own].astype(np.float64)
        found = np.empty(len(values), np.uint8)
        _assign_values(features, values, *edges, np.empty((2, SEARCHED), np.int64), found)
        n_kept = _drop_zeros(zero_bins, starts, features, found)
        return SparseBins(starts, features[:n_kept], found[:n_kept], zero_bins)

    return SparseBins.join(each(assign_run, even_runs(matrix.indptr, TASK_VALUES)))


@kernel(
    (
        reads(types.int32),
        reads(types.float64),
        reads(types.int64),
        reads(types.float64),
        writes(types.int64, 2),
        writes(types.uint8),
    )
)
def _assign_values(
    features: HostArray,
    values: HostArray,
    bin_starts: HostArray,
    edges: HostArray,
    scratch: HostArray,
    bins: HostArray,
) -> None:
    """A value's bin is one of `widths` from `places` on, and each step halves that range."""
    places, widths = scratch[0], scratch[1]
    for start in range(0, len(values), SEARCHED):
        own, n_values, widest = values[start:], min(SEARCHED, len(values) - start), 1
        for index in range(n_values):
            feature = features[at(start + index)]
            first, stop = bin_starts[at(feature)], bin_starts[at(feature + 1)]
            places[index], widths[index] = first, stop - first
            widest = max(widest, stop - first)
            prefetch(edges, (first + stop >> 1) - 1)
        for _ in range(bit_length(widest - 1)):
            for index in range(n_values):
                place, half = places[index], widths[index] >> 1
                is_above = edges[at(max(place + half - 1, 0))] < own[index]
                places[index] = choose(is_above, place + half, place)
                widths[index] -= half
                prefetch(edges, places[index] + (widths[index] >> 1) - 1)
        for index in range(n_values):
            found = places[index] - bin_starts[at(features[at(start + index)])]
            bins[at(start + index)] = found if own[index] == own[index] else MISSING_BIN


@kernel((reads(types.uint8), writes(types.int64), writes(types.int32), writes(types.uint8)))
def _drop_zeros(
    zero_bins: HostArray, starts: HostArray, features: HostArray, bins: HostArray
) -> int:
    """Close ranks over the cells that have their zero bins, and return how many are left."""
    first, n_kept = 0, 0
    for row in range(1, len(starts)):
        for place in range(first, starts[row]):
            feature, bin_ = features[at(place)], bins[at(place)]
            features[at(n_kept)], bins[at(n_kept)] = feature, bin_
            n_kept += bin_ != zero_bins[at(feature)]
        first, starts[row] = starts[row], n_kept
    return n_kept


@kernel(
    (
        SPARSE_ROWS,
        reads(types.int32, 2),
        reads(types.uint64),
        types.int64,
        types.int64,
        writes(types.uint64),
    )
)
def hash_sparse_rows(
    table: SparseRows,
    targets: HostArray,
    rates: HostArray,
    first_row: int,
    first: int,
    hashes: HostArray,
) -> None:
    """Give what `hash_rows` does for the same cells, whose bins it adds up with factors."""
    of_zeros = u64(0)
    for feature in range(len(table.zero_bins)):
        of_zeros += mix(0, feature) * u64(table.zero_bins[feature])
    for row in range(first, first + len(hashes)):
        hashed = rate_of(rates, row)
        for output in range(targets.shape[1]):
            hashed = mix(hashed, targets[row, output])
        for place in range(table.starts[row], table.starts[row + 1]):
            column = table.features[at(place)]
            rise = i64(table.bins[at(place)]) - i64(table.zero_bins[at(column)])
            hashed += mix(0, column) * u64(rise)
        hashes[row - first] = mix(hashed + of_zeros, first_row + row)


@inline
def spread_row(table: SparseRows, row: int, spread: HostArray) -> None:
    """Turn a copy of the zero bins into all of a row's bins."""
    for place in range(table.starts[at(row)], table.starts[at(row + 1)]):
        spread[at(table.features[at(place)])] = table.bins[at(place)]


@inline
def clear_row(table: SparseRows, row: int, spread: HostArray) -> None:
    for place in range(table.starts[at(row)], table.starts[at(row + 1)]):
        feature = at(table.features[at(place)])
        spread[feature] = table.zero_bins[feature]
