"""Placing bins on a sorted sample, and giving values their bins."""

from __future__ import annotations

import math

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, writes
from distrf.engines.cpu.intrinsics import count_bits
from distrf.engines.cpu.vectors import as_bits, load
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, CAP_UNITS, MISSING_BIN, MOST_CAPS, WIDTH_UNITS

SEARCH_ROWS = 256  # binned a feature after another; a cache line of each row fits the first cache
RUN_EDGES = math.isqrt(BIN_SLOTS)


@kernel(
    (
        writes(types.float64),
        types.int64,
        writes(types.int64, 2),
        writes(types.float64),
        writes(types.float64),
    )
)
def place_bins(
    values: HostArray, n_bins: int, scratch: HostArray, lows: HostArray, highs: HostArray
) -> int:
    """Fill one feature's `lows` and `highs`, and return how many bins it has.

    `values` is sorted with NaN last, and is overwritten. `scratch` is (2, len(values) + 1).
    """
    n_distinct = _keep_distinct(values, scratch[1])
    if n_distinct <= n_bins:
        for index in range(n_distinct):
            lows[index] = highs[index] = values[index]
        return n_distinct

    starts, steps, widths = scratch[1], scratch[0, : n_distinct - 1], scratch[1, : n_distinct - 1]
    for gap in range(len(steps)):
        steps[gap] = starts[gap + 2] - starts[gap]
    _measure_gaps(values[:n_distinct], widths)
    rank_cap, width_cap = _find_cap(steps, n_bins - 1), _find_cap(widths, n_bins - 1)
    for gap in range(len(steps)):
        steps[gap] = _in_caps(steps[gap], rank_cap) + _in_caps(widths[gap], width_cap)

    cap = _find_cap(steps, n_bins - 1)
    position, last = cap // 2, 0
    lows[0] = values[0]
    for gap in range(len(steps)):
        position += min(steps[gap], cap)
        if position >= (last + 1) * cap:
            highs[last], lows[last + 1] = values[gap], values[gap + 1]
            last += 1
    highs[last] = values[n_distinct - 1]
    return last + 1


@inline
def _keep_distinct(values: HostArray, starts: HostArray) -> int:
    """Move the distinct values to the front, and return their number.

    `starts` gets where each value's run began, and then where the last one ended.
    """
    n_values, kept, previous = len(values), 0, math.nan
    while n_values and math.isnan(values[n_values - 1]):
        n_values -= 1
    for index in range(n_values):
        value = values[index] + 0.0  # drops a zero's sign
        values[at(kept)], starts[at(kept)] = value, index
        kept, previous = kept + (value != previous), value
    starts[kept] = n_values
    return kept


@inline
def _measure_gaps(values: HostArray, widths: HostArray) -> None:
    least = values[1] if math.isinf(values[0]) else values[0]
    greatest = values[-2] if math.isinf(values[-1]) else values[-1]
    reach = greatest * 0.5 - least * 0.5
    for gap in range(len(widths)):
        width = values[gap + 1] * 0.5 - values[gap] * 0.5
        widths[gap] = max(1, i64(width / reach * WIDTH_UNITS)) if width < reach else WIDTH_UNITS


@inline
def _find_cap(gaps: HostArray, n_edges: int) -> int:
    """Return the cap at which the sum of `min(gap, cap)` is about `n_edges * cap`."""
    cap, n_capped = 2**62, -1
    while True:
        rest, over = 0, 0
        for gap in range(len(gaps)):
            over += gaps[gap] > cap
            rest += 0 if gaps[gap] > cap else gaps[gap]
        if over == n_capped:
            return cap
        cap, n_capped = (rest - 1) // (n_edges - over) + 1, over


@inline
def _in_caps(gap: int, cap: int) -> int:
    units = min(float(at(gap)) / float(cap), float(MOST_CAPS)) * CAP_UNITS
    return i64(np.int32(units)) + 1  # these two types convert in vectors


def _assign_signature(dtype: types.Type) -> tuple[types.Type, ...]:
    return reads(dtype, 2, "A"), reads(dtype, 2), writes(types.uint8, 2, "A"), writes(dtype)


@kernel(_assign_signature(types.float32), _assign_signature(types.float64))
def assign_bins(values: HostArray, edges: HostArray, bins: HostArray, lasts: HostArray) -> None:
    """Bin (n_rows, n_features) values. `lasts` is scratch for RUN_EDGES edges.

    A value is compared with the last edge of every run of edges at once, then with one whole run.
    """
    for start in range(0, len(values), SEARCH_ROWS):
        n_rows = min(SEARCH_ROWS, len(values) - start)
        for feature in range(values.shape[1]):
            feature_edges = edges[feature]
            for run in range(RUN_EDGES):
                lasts[run] = feature_edges[run * RUN_EDGES + RUN_EDGES - 1]
            coarse = load(lasts, 0, RUN_EDGES)
            for row in range(start, start + n_rows):
                value = values[at(row), feature]
                found = RUN_EDGES * count_bits(as_bits(coarse < value))
                found += count_bits(as_bits(load(feature_edges, found, RUN_EDGES) < value))
                bins[at(row), feature] = MISSING_BIN if math.isnan(value) else found


def narrow_edges(edges: HostArray) -> HostArray:
    """Round edges down to float32, which leaves every float32 on its side of each."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = edges.astype(np.float32)
        return np.where(nearest > edges, np.nextafter(nearest, np.float32(-np.inf)), nearest)
