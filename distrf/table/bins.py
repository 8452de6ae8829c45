"""Each feature's bins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.sparse import places_of, starts_from

MAX_BINS = 255
MISSING_BIN = 255
BIN_SLOTS = 256
EDGES_AT_ONCE = (
    60  # features; larger temporaries come as fresh pages, which cost more than the work
)
LISTED_AT_ONCE = 1 << 14  # bins, for the same reason
PADDED_AT_ONCE = 256  # features, whose slots then stay in cache

# How bins are placed when a feature has more distinct values than bins; docs/forest.md explains it.
WIDTH_UNITS = 2**60  # the finite range of a feature, in the integers that measure gaps
CAP_UNITS = 2**20  # a gap that is exactly at its cap
MOST_CAPS = 2**10  # gaps of more caps than this count alike


@dataclass(frozen=True, eq=False)
class BinList:
    """Bins with no padding: feature f owns places `starts[f]` to `starts[f + 1]`."""

    lows: HostArray  # float64
    highs: HostArray  # may be `lows` itself, if each bin has one value
    counts: HostArray  # (n_features,) int32

    @classmethod
    def join(cls, parts: Sequence[BinList]) -> BinList:
        counts = np.concatenate([part.counts for part in parts])
        lows = highs = np.concatenate([part.lows for part in parts])
        if any(part.highs is not part.lows for part in parts):
            highs = np.concatenate([part.highs for part in parts])
        return cls(lows, highs, counts)

    @cached_property
    def starts(self) -> HostArray:
        return starts_from(self.counts)

    @cached_property
    def edges(self) -> HostArray:
        """As `Bins.edges`, in the places of the bins."""
        edges, below, above = np.empty(len(self.lows)), self.highs[:-1], self.lows[1:]
        for start in range(0, len(below), LISTED_AT_ONCE):
            own = slice(start, start + LISTED_AT_ONCE)
            edges[:-1][own] = _edges_between(below[own], above[own])
        edges[self.starts[1:][self.counts > 0] - 1] = np.inf
        return edges

    @cached_property
    def zero_bins(self) -> HostArray:
        """(n_features,) uint8: the bin that the value 0 takes."""
        return self.count(self.edges < 0)

    def count(self, flags: HostArray) -> HostArray:
        """Return (n_features,) uint8: how many of each feature's bins are flagged."""
        found, has_bins = np.zeros(len(self.counts), np.uint8), self.counts > 0
        found[has_bins] = np.add.reduceat(
            flags.view(np.uint8), self.starts[:-1][has_bins], dtype="u1"
        )
        return found

    def run(self, first: int, stop: int) -> BinList:
        """Return consecutive features' bins, which are not copied."""
        own = slice(self.starts[first], self.starts[min(stop, len(self.counts))])
        lows = self.lows[own]
        highs = lows if self.highs is self.lows else self.highs[own]
        return BinList(lows, highs, self.counts[first:stop])

    def padded(self, bounds: HostArray, slots: HostArray | None = None) -> HostArray:
        """Fill (n_features, BIN_SLOTS) with a value for each bin, and then with infinity."""
        slots = np.empty((len(self.counts), BIN_SLOTS)) if slots is None else slots
        width = self.counts.max(initial=0)
        if len(bounds) == len(slots) * int(width):
            slots[:, :width], slots[:, width:] = bounds.reshape(len(slots), width), np.inf
        else:
            slots[:] = np.inf
            slots[:, :width][np.arange(width, dtype=np.int32) < self.counts[:, None]] = bounds
        return slots


class Bins:
    """The least and greatest sampled value of each bin.

    `lows` and `highs` are (n_features, BIN_SLOTS) float64, padded with infinity.
    """

    def __init__(
        self,
        least: HostArray,
        greatest: HostArray,
        counts: HostArray,
        edges: HostArray | None = None,  # exactly what the property would compute
    ) -> None:
        self.lows, self.highs = least, greatest
        self.counts = counts  # (n_features,) int32; 0 for a feature with no values
        if edges is not None:
            vars(self)["edges"] = edges

    @classmethod
    def stack(cls, parts: Sequence[Bins]) -> Bins:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.lows for part in parts]),
            np.concatenate([part.highs for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @property
    def nbytes(self) -> int:
        return int(self.lows.nbytes + self.highs.nbytes)

    @cached_property
    def listed(self) -> BinList:
        """What a sparse table is binned and grown with."""
        return self.of(slice(None))

    def of(self, features: slice | HostArray) -> BinList:
        counts = self.counts[features]
        own = features, slice(counts.max(initial=0))
        if (counts == own[1].stop).all():
            return BinList(self.lows[own].flatten(), self.highs[own].flatten(), counts)
        used = np.arange(own[1].stop, dtype=np.int32) < counts[:, None]
        return BinList(self.lows[own][used], self.highs[own][used], counts)

    def replaced(self, features: HostArray, bins: BinList) -> Bins:
        """Return a copy in which some features, given in ascending order, have other bins."""
        lows, highs, counts = self.lows.copy(), self.highs.copy(), self.counts.copy()
        lows[features], highs[features] = bins.padded(bins.lows), bins.padded(bins.highs)
        counts[features] = bins.counts
        return Bins(lows, highs, counts)

    def in_runs(self) -> Iterator[Bins]:
        """Yield consecutive features' bins, so that reading their slots keeps no more padding."""
        yield self

    @cached_property
    def edges(self) -> HostArray:
        """(n_features, BIN_SLOTS): edge i is the greatest value that takes bin i or lower.

        It lies midway between two bins, or on the lower one where the midpoint is not finite or
        not below the upper. The last bin's edge, and the padding, is infinity.
        """
        edges, width = np.full((len(self.counts), BIN_SLOTS), np.inf), max(1, self.counts.max())
        for start in range(0, len(edges), EDGES_AT_ONCE):
            own = slice(start, start + EDGES_AT_ONCE)
            below, above = self.highs[own, : width - 1], self.lows[own, 1:width]
            inner = np.arange(1, width, dtype=np.int32) < self.counts[own, None]
            np.copyto(edges[own, : width - 1], _edges_between(below, above), where=inner)
        return edges


class UnpaddedBins(Bins):
    """Bins that are kept as a list, and take a row of slots for each feature only if asked."""

    def __init__(self, listed: BinList) -> None:
        self.counts = listed.counts
        vars(self)["listed"] = listed

    def __reduce__(self) -> tuple[type, tuple[BinList]]:
        return UnpaddedBins, (replace(self.listed),)  # without what was derived

    @property
    def nbytes(self) -> int:
        return int(self.listed.lows.nbytes + self.listed.highs.nbytes)

    @cached_property
    def lows(self) -> HostArray:
        return self.listed.padded(self.listed.lows)

    @cached_property
    def highs(self) -> HostArray:
        return self.listed.padded(self.listed.highs)

    @cached_property
    def edges(self) -> HostArray:
        edges = np.empty((len(self.counts), BIN_SLOTS))
        for first in range(0, len(edges), PADDED_AT_ONCE):
            own = self.listed.run(first, first + PADDED_AT_ONCE)
            own.padded(own.edges, edges[first : first + PADDED_AT_ONCE])
        return edges

    def in_runs(self) -> Iterator[Bins]:
        for first in range(0, len(self.counts), PADDED_AT_ONCE):
            yield UnpaddedBins(self.listed.run(first, first + PADDED_AT_ONCE))

    def of(self, features: slice | HostArray) -> BinList:
        listed, counts = self.listed, self.counts[features]
        if isinstance(features, slice) and features.step is None:
            return listed.run(*features.indices(len(self.counts))[:2])
        places = places_of(listed.starts[:-1][features], counts)
        return BinList(listed.lows[places], listed.highs[places], counts)

    def replaced(self, features: HostArray, bins: BinList) -> Bins:
        old, counts, is_new = self.listed, self.counts.copy(), np.zeros(len(self.counts), bool)
        counts[features], is_new[features] = bins.counts, True
        stays, comes = np.repeat(~is_new, old.counts), np.repeat(is_new, counts)

        def merged(kept: HostArray, new: HostArray) -> HostArray:
            bounds = np.empty(len(comes))
            bounds[~comes], bounds[comes] = kept[stays], new
            return bounds

        lows = merged(old.lows, bins.lows)
        are_single = old.highs is old.lows and bins.highs is bins.lows
        highs = lows if are_single else merged(old.highs, bins.highs)
        return UnpaddedBins(BinList(lows, highs, counts))


def _edges_between(below: HostArray, above: HostArray) -> HostArray:
    with np.errstate(invalid="ignore"):
        middle = below * 0.5 + above * 0.5
    return np.where((middle >= below) & (middle < above), middle, below)
