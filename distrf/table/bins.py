"""Each feature's bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray

MAX_BINS = 255
MISSING_BIN = 255
BIN_SLOTS = 256
EDGES_AT_ONCE = (
    60  # features; larger temporaries come as fresh pages, which cost more than the work
)

# How bins are placed when a feature has more distinct values than bins; docs/forest.md explains it.
WIDTH_UNITS = 2**60  # the finite range of a feature, in the integers that measure gaps
CAP_UNITS = 2**20  # a gap that is exactly at its cap
MOST_CAPS = 2**10  # gaps of more caps than this count alike


@dataclass(frozen=True, eq=False)
class Bins:
    """The least and greatest sampled value of each bin.

    `least` and `greatest` are (n_features, n_slots) float64, padded with infinity. A loaded model
    has only the slots that some feature uses. `lows` and `highs` are the same with all BIN_SLOTS,
    as the engines read them.
    """

    least: HostArray
    greatest: HostArray
    counts: HostArray  # (n_features,) int32; 0 for a feature with no values

    @classmethod
    def stack(cls, parts: Sequence[Bins]) -> Bins:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.lows for part in parts]),
            np.concatenate([part.highs for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @cached_property
    def lows(self) -> HostArray:
        return _with_all_slots(self.least)

    @cached_property
    def highs(self) -> HostArray:
        return _with_all_slots(self.greatest)

    @cached_property
    def edges(self) -> HostArray:
        """(n_features, BIN_SLOTS): edge i is the greatest value that takes bin i or lower.

        It lies midway between two bins, or on the lower one where the midpoint is not finite or
        not below the upper. The last bin's edge, and the padding, is infinity.
        """
        edges, width = np.full((len(self.counts), BIN_SLOTS), np.inf), max(1, self.counts.max())
        for start in range(0, len(edges), EDGES_AT_ONCE):
            own = slice(start, start + EDGES_AT_ONCE)
            below, above = self.greatest[own, : width - 1], self.least[own, 1:width]
            with np.errstate(invalid="ignore"):
                middle = below * 0.5 + above * 0.5
            inner = np.arange(1, width, dtype=np.int32) < self.counts[own, None]
            usable = (middle >= below) & (middle < above)
            np.copyto(edges[own, : width - 1], np.where(usable, middle, below), where=inner)
        return edges


def _with_all_slots(bounds: HostArray) -> HostArray:
    if bounds.shape[1] == BIN_SLOTS:
        return bounds
    return np.pad(bounds, ((0, 0), (0, BIN_SLOTS - bounds.shape[1])), constant_values=np.inf)
