"""The bins' lows and highs, compressed without loss. docs/model-file.md describes the format.

Predictions need only the edges, but trees that are added later centre their cuts on the bounds.

A bound becomes an integer *key*, and then a *step* from the key before it. A *plane* holds one byte
of every bin's two steps. Both directions work on a *band* of features at a time, in cache, and
neither pads them.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np

from distrf.forest.compressing import compress, decompress
from distrf.forest.threads import on_threads
from distrf.table.arrays import HostArray
from distrf.table.bins import MAX_BINS, BinList, Bins, UnpaddedBins
from distrf.table.sparse import even_runs, places_of, starts_from
from distrf.table.tiles import runs

BAND_BINS = 1 << 17  # a band has about this many

_MAGNITUDE = np.int64(2**63 - 1)
_INFINITY = np.float64(np.inf).view(np.int64)
_WORD = np.dtype("<i8")


class _Band(NamedTuple):
    features: slice
    sizes: HostArray  # (n_slots,): its bins in each slot that it uses
    firsts: HostArray  # (n_slots,): where those start in a plane


class _Places:
    """Where a band's bins are in a plane, which lists every feature's first, and so on."""

    def __init__(self, band: _Band, counts: HostArray) -> None:
        """`counts` are the band's own."""
        self.firsts, self.starts = band.firsts, starts_from(band.sizes)
        self.heads = starts_from(counts)[:-1][counts > 0]  # where the band lists each first bin
        self.lengths = counts[counts > 0]
        self._shape = len(self.heads), len(band.sizes)
        self._is_full = bool(band.sizes[0] == band.sizes[-1])
        if not self._is_full:
            slots = np.arange(self.starts[-1]) - np.repeat(self.heads, self.lengths)
            self._order = np.argsort(slots.astype(np.uint8), kind="stable")
            self._places = places_of(band.firsts, band.sizes)

    def by_slot(self, listed: HostArray) -> HostArray:
        """Put a value for each bin in the order of a plane."""
        return listed.reshape(self._shape).T.ravel() if self._is_full else listed[self._order]

    def by_feature(self, values: HostArray, listed: HostArray) -> None:
        """Undo `by_slot`, into `listed`."""
        if self._is_full:
            listed.reshape(self._shape)[:] = values.reshape(self._shape[::-1]).T
        else:
            listed[self._order] = values

    def of(self, plane: HostArray, n_slots: int) -> tuple[HostArray, HostArray]:
        """Return a view of the plane, and the index in it of the first slots' bins."""
        if self._is_full:  # whole runs are copied several times as fast as single bytes
            shape = len(plane) - len(self.heads) + 1, len(self.heads)
            every_run: HostArray = np.ndarray(shape, np.uint8, plane, strides=(1, 1))
            return every_run, self.firsts[:n_slots]
        return plane, self._places[: self.starts[n_slots]]

    def to_each_bin(self, by_feature: HostArray) -> HostArray:
        """Take a value for each feature that has bins. The result broadcasts to the bins."""
        are_equal = (by_feature == by_feature[0]).all()
        return by_feature[0] if are_equal else np.repeat(by_feature, self.lengths)


def encode_bins(bins: Bins) -> dict[str, HostArray]:
    shifts = np.full(len(bins.counts), _zero_bits(_INFINITY))
    planes = np.zeros((2, _WORD.itemsize, bins.counts.sum()), np.uint8)

    def encode(band: _Band) -> None:
        own = bins.of(band.features)
        shifts[band.features][own.counts > 0] = _encode_band(own, planes, _Places(band, own.counts))

    on_threads(encode, _bands(bins.counts))
    stream, starts = compress(planes.reshape(-1))
    return {
        "bin_counts": bins.counts,
        "bin_shifts": shifts,
        "bin_bounds": np.frombuffer(stream, np.uint8),
    } | ({"bin_chunks": starts} if len(starts) else {})


def decode_bins(arrays: dict[str, HostArray]) -> Bins:
    counts, shifts = arrays["bin_counts"], arrays["bin_shifts"]
    if counts.dtype != np.int32 or counts.ndim != 1:
        raise ValueError("the bin counts have the wrong type")
    if ((counts < 0) | (counts > MAX_BINS)).any():
        raise ValueError("a bin count is out of range")
    if shifts.dtype != np.uint8 or shifts.shape != counts.shape:
        raise ValueError("the bins' shifts do not match their counts")
    n_bytes = 2 * _WORD.itemsize * int(counts.sum())
    try:
        data = decompress(arrays["bin_bounds"], n_bytes, arrays.get("bin_chunks"))
    except zlib.error as error:
        raise ValueError(f"the bins' bounds are damaged: {error}") from error
    planes, bands = data.reshape(2, _WORD.itemsize, -1), _bands(counts)
    stops = np.reshape(on_threads(_filled_length, [*planes[0], *planes[1]], len(bands)), (2, -1))
    lows = np.empty(planes.shape[2])
    listed = BinList(lows, np.empty_like(lows) if stops[1].any() else lows, counts)

    def decode(band: _Band) -> None:
        own = listed.run(band.features.start, band.features.stop)
        own_shifts = shifts[band.features][own.counts > 0]
        _decode_band(own, own_shifts, planes, stops, _Places(band, own.counts))

    on_threads(decode, bands)
    return UnpaddedBins(listed)


def _bands(counts: HostArray) -> list[_Band]:
    """Each has at least one bin."""
    most, parts = int(counts.max(initial=1)), even_runs(starts_from(counts), BAND_BINS)
    sizes = np.zeros((most, len(parts)), np.int64)  # in the order of a plane
    for at, features in enumerate(parts):
        sizes[:, at] = np.cumsum(np.bincount(counts[features], minlength=most + 1)[:0:-1])[::-1]
    firsts = np.cumsum(sizes).reshape(sizes.shape) - sizes
    return [
        _Band(features, sizes[:n_slots, at], firsts[:n_slots, at])
        for at, (features, n_slots) in enumerate(zip(parts, (sizes > 0).sum(axis=0), strict=True))
        if n_slots
    ]


def _encode_band(bins: BinList, planes: HostArray, places: _Places) -> HostArray:
    """Return the shift of each feature that has bins."""
    words = bins.lows.view(np.int64) | bins.highs.view(np.int64)
    shifts = _zero_bits(np.bitwise_or.reduceat(words, places.heads) | _INFINITY)
    each_shift = places.to_each_bin(shifts.astype(np.int64))
    lows = highs = _as_keys(bins.lows, each_shift)
    if bins.highs is not bins.lows:
        highs = _as_keys(bins.highs, each_shift)
        _write_steps(np.subtract(highs, lows, out=words), planes[1], places)
    np.subtract(lows[1:], highs[:-1], out=words[1:])
    words[places.heads] = lows[places.heads]
    _write_steps(words, planes[0], places)
    return shifts


def _decode_band(
    bins: BinList, shifts: HostArray, planes: HostArray, stops: HostArray, places: _Places
) -> None:
    """Fill `bins`, whose highs are their lows if all the steps between those are 0."""
    lows, highs = bins.lows.view(np.int64), bins.highs.view(np.int64)
    each_shift, are_single = places.to_each_bin(shifts.astype(np.int64)), bins.highs is bins.lows
    _read_steps(highs, planes[0], stops[0], places)
    if not are_single:
        _read_steps(lows, planes[1], stops[1], places)
        highs += lows  # now the steps from each high to the next
    # One running sum serves the band, since each feature's first step undoes the feature before.
    highs[places.heads[1:]] -= np.add.reduceat(highs, places.heads)[:-1]
    np.cumsum(highs, out=highs)
    if not are_single:
        _to_bounds(np.subtract(highs, lows, out=lows), each_shift)
    _to_bounds(highs, each_shift)


def _as_keys(bounds: HostArray, shifts: HostArray) -> HostArray:
    """Return integers that are ordered as the bounds are."""
    words = bounds.view(np.int64)
    keys = words & _MAGNITUDE
    keys >>= shifts
    keys ^= words >> 63
    return keys


def _to_bounds(keys: HostArray, shifts: HostArray) -> None:
    """Undo `_as_keys` in place."""
    signs = keys >> 63
    keys ^= signs
    keys <<= shifts
    signs <<= 63
    keys |= signs


def _write_steps(steps: HostArray, planes: HostArray, places: _Places) -> None:
    """Most slots' high bytes are zeros, and are left alone."""
    ordered = places.by_slot(steps).astype(_WORD, copy=False)
    any_bits = np.bitwise_or.reduceat(ordered, places.starts[:-1]).astype(_WORD)
    for byte, plane in enumerate(planes):
        if len(filled := np.flatnonzero(_bytes_of(any_bits, byte))):
            view, index = places.of(plane, filled[-1] + 1)
            own = _bytes_of(ordered[: places.starts[filled[-1] + 1]], byte)
            view[index] = own.reshape(len(index), *view.shape[1:])


def _read_steps(steps: HostArray, planes: HostArray, stops: HostArray, places: _Places) -> None:
    """Fill `steps`. A plane is zeros from its stop on."""
    ordered = np.zeros(len(steps), _WORD)
    for byte, n_slots in enumerate(np.searchsorted(places.firsts, stops)):
        if n_slots:
            view, index = places.of(planes[byte], n_slots)
            _bytes_of(ordered[: places.starts[n_slots]], byte)[:] = view[index].ravel()
    places.by_feature(ordered, steps)


def _bytes_of(words: HostArray, byte: int) -> HostArray:
    return words.view(np.uint8)[byte :: _WORD.itemsize]


def _filled_length(plane: HostArray) -> int:
    """Return a length past which a plane is all zeros."""
    parts = reversed(runs(len(plane), 8 * BAND_BINS))
    return next((own.stop for own in parts if plane[own].max()), 0)


def _zero_bits(words: HostArray | np.int64) -> HostArray:
    """How many low bits each word leaves clear: 29 or more if it is of float32 bounds."""
    return np.log2(words & -words).round().astype(np.uint8)
