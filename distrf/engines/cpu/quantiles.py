"""Quantiles of the training targets that share a row's leaves."""

from __future__ import annotations

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, writes
from distrf.forest.trees import Packed
from distrf.table.arrays import HostArray

TOLERANCE = 1e-12  # a share of the weight that rounding has left this far short still counts


def leaf_quantiles(leaves: HostArray, packed: Packed, levels: HostArray) -> HostArray:
    """Return (n_rows, n_levels) targets: the least with that share of the weight at or below it.

    Every tree weighs the same, and spreads its weight over its leaf's rows by their counts.
    """
    n_trees = leaves.shape[1]
    found = np.empty((len(leaves), len(levels)), np.int64)
    bases = np.stack([packed.node_starts[:-1] + np.arange(n_trees), packed.step_starts[:-1]])
    scratch = np.empty((5, n_trees), np.int64)
    _bisect_rows(leaves, bases, packed.target_starts, packed.steps, levels, scratch, found)
    return found


@kernel(
    (
        reads(types.int32, 2),
        reads(types.int64, 2),
        reads(types.uint32),
        reads(types.uint32, 2),
        reads(types.float64),
        writes(types.int64, 2),
        writes(types.int64, 2),
    )
)
def _bisect_rows(
    leaves: HostArray,
    bases: HostArray,
    starts: HostArray,
    steps: HostArray,
    levels: HostArray,
    scratch: HostArray,
    found: HostArray,
) -> None:
    firsts, stops = scratch[0], scratch[1]
    for row in range(len(leaves)):
        for tree in range(len(firsts)):
            leaf = bases[0, tree] + leaves[row, tree]
            firsts[tree] = bases[1, tree] + starts[leaf]
            stops[tree] = bases[1, tree] + starts[leaf + 1]
        for index in range(len(levels)):
            found[row, index] = _bisect(steps, levels[index], scratch)


@inline
def _bisect(steps: HostArray, level: float, scratch: HostArray) -> int:
    """Halve the range of targets, keeping in [lows, highs) each leaf's steps that lie within it."""
    firsts, stops, lows, highs, cuts = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for tree in range(len(firsts)):
        lows[tree], highs[tree] = firsts[tree], stops[tree]
    while True:
        least, greatest = 1 << 32, 0
        for tree in range(len(firsts)):
            if lows[tree] < highs[tree]:
                least = min(least, i64(steps[at(lows[tree]), 0]))
                greatest = max(greatest, i64(steps[at(highs[tree] - 1), 0]))
        if least >= greatest:
            return greatest
        middle, share = (least + greatest) >> 1, 0.0
        for tree in range(len(firsts)):
            cuts[tree] = _first_above(steps, lows[tree], highs[tree], middle)
            if cuts[tree] > firsts[tree]:
                share += steps[at(cuts[tree] - 1), 1] / steps[at(stops[tree] - 1), 1]
        narrowed = highs if share >= (level - TOLERANCE) * len(firsts) else lows
        for tree in range(len(firsts)):
            narrowed[tree] = cuts[tree]


@inline
def _first_above(steps: HostArray, low: int, high: int, target: int) -> int:
    while low < high:
        probe = (low + high) >> 1
        low, high = (probe + 1, high) if steps[at(probe), 0] <= target else (low, probe)
    return low
