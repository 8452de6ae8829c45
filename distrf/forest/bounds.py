"""The bins' lows and highs, compressed without loss. docs/model-file.md describes the format.

Predictions need only the edges, but trees that are added later centre their cuts on the bounds.

A bound becomes an integer *key*, and then a *step* from the key before it. A *plane* holds one byte
of every bin's two steps. Both directions work on a *band* of features at a time, in cache, and only
on the one or two *blocks* of it that have bins, so that a wide model's padding costs little.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np

from distrf.forest.compressing import compress, decompress
from distrf.forest.threads import on_threads
from distrf.table.arrays import HostArray
from distrf.table.bins import MAX_BINS, Bins
from distrf.table.tiles import runs

BAND_BINS = 1 << 17  # a band has room for about this many

_MAGNITUDE = np.int64(2**63 - 1)
_INFINITY = np.float64(np.inf).view(np.int64)
_WORD = np.dtype("<i8")


class _Band(NamedTuple):
    features: slice
    sizes: HostArray  # (n_slots,): its bins in each slot that it uses
    firsts: HostArray  # (n_slots,): where those start in a plane

    def blocks(self, counts: HostArray) -> list[_Block]:
        """Cover its bins: all features in the first slots, and then those that have more."""
        n_slots, own = len(self.sizes), counts[self.features]
        cuts = np.arange(n_slots + 1)
        cut = int(np.argmin(cuts * len(own) + (n_slots - cuts) * np.append(self.sizes, 0)))
        both = (
            (slice(0, cut), np.arange(len(own))),
            (slice(cut, n_slots), np.flatnonzero(own > cut)),
        )
        return [_Block(self, own, *block) for block in both if block[0].start < block[0].stop]


class _Block:
    """Where some slots' bins are in a plane, which lists every feature's first, and so on."""

    def __init__(self, band: _Band, counts: HostArray, slots: slice, members: HostArray) -> None:
        """`counts` are the band's, and `members` index them."""
        self.slots, self.members, self.has_all = slots, members, len(members) == len(counts)
        self.features = band.features if self.has_all else band.features.start + members
        self.firsts, self.starts = band.firsts[slots], np.append(0, np.cumsum(band.sizes[slots]))
        self.used = np.arange(slots.start, slots.stop, dtype=np.int32)[:, None] < counts[members]
        self.is_full = bool(self.used.all())
        if not self.is_full:
            self._places = np.repeat(self.firsts - self.starts[:-1], band.sizes[slots])
            self._places += np.arange(len(self._places))

    def of(self, plane: HostArray, n_slots: int) -> tuple[HostArray, HostArray]:
        """Return a view of the plane, and the index in it of the first slots' bins."""
        if self.is_full:  # whole runs are copied several times as fast as single bytes
            shape = len(plane) - self.used.shape[1] + 1, self.used.shape[1]
            every_run: HostArray = np.ndarray(shape, np.uint8, plane, strides=(1, 1))
            return every_run, self.firsts[:n_slots]
        return plane, self._places[: self.starts[n_slots]]


def encode_bins(bins: Bins) -> dict[str, HostArray]:
    shifts = np.empty(len(bins.counts), np.uint8)
    planes = np.zeros((2, _WORD.itemsize, bins.counts.sum()), np.uint8)

    def encode(band: _Band) -> None:
        bounds = [own[band.features, : len(band.sizes)] for own in (bins.least, bins.greatest)]
        shifts[band.features] = _shared_zero_bits(*bounds)
        for block in band.blocks(bins.counts):
            _encode_block(bins, shifts[block.features, None], planes, block)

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
    bounds = np.empty((2, len(counts), counts.max(initial=1)))

    def decode(band: _Band) -> None:
        blocks, last_keys = band.blocks(counts), np.zeros(len(counts[band.features]), np.int64)
        n_covered = max((own.slots.stop for own in blocks if own.has_all), default=0)
        bounds[:, band.features, n_covered:] = np.inf
        for block in blocks:
            keys = _read_keys(planes, stops, block, last_keys)
            for own, target in zip(keys, bounds, strict=True):
                _to_bounds(own, shifts[block.features, None])
                if not block.is_full:
                    np.copyto(own, _INFINITY, where=~block.used.T)
                target[block.features, block.slots] = own.view(np.float64)

    on_threads(decode, bands)
    return Bins(bounds[0], bounds[1], counts)


def _bands(counts: HostArray) -> list[_Band]:
    most = int(counts.max(initial=1))
    parts = runs(len(counts), BAND_BINS // most)
    sizes = np.zeros((most, len(parts)), np.int64)  # in the order of a plane
    for at, features in enumerate(parts):
        sizes[:, at] = np.cumsum(np.bincount(counts[features], minlength=most + 1)[:0:-1])[::-1]
    firsts = np.cumsum(sizes).reshape(sizes.shape) - sizes
    return [
        _Band(features, sizes[:n_slots, at], firsts[:n_slots, at])
        for at, (features, n_slots) in enumerate(zip(parts, (sizes > 0).sum(axis=0), strict=True))
    ]


def _encode_block(bins: Bins, shifts: HostArray, planes: HostArray, block: _Block) -> None:
    features, slots = block.features, block.slots
    lows, highs = (_as_keys(own[features, slots], shifts) for own in (bins.least, bins.greatest))
    _write_steps(highs - lows, planes[1], block)
    lows[:, 1:] -= highs[:, :-1]
    if slots.start:
        lows[:, :1] -= _as_keys(bins.greatest[features, slots.start - 1, None], shifts)
    _write_steps(lows, planes[0], block)


def _read_keys(planes: HostArray, stops: HostArray, block: _Block, last: HostArray) -> HostArray:
    """Return (2, n_features, n_slots) keys. `last` carries the band's highs from block to block."""
    lows, highs = keys = np.empty((2, *block.used.T.shape), np.int64)
    for steps, own, own_stops in zip(keys, planes, stops, strict=True):
        _read_steps(steps, own, own_stops, block)
    highs += lows  # now the steps from each high to the next
    lows -= highs  # and from each high back to its low
    highs[:, 0] += last[block.members]
    np.cumsum(highs, axis=1, out=highs)
    lows += highs
    last[block.members] = highs[:, -1]
    return keys


def _as_keys(bounds: HostArray, shifts: HostArray) -> HostArray:
    """Return integers that are ordered as the bounds are."""
    words = bounds.view(np.int64)
    keys = words & _MAGNITUDE
    keys >>= shifts.astype(np.int64)
    keys ^= words >> 63
    return keys


def _to_bounds(keys: HostArray, shifts: HostArray) -> None:
    """Undo `_as_keys` in place."""
    signs = keys >> 63
    keys ^= signs
    keys <<= shifts.astype(np.int64)
    signs <<= 63
    keys |= signs


def _write_steps(steps: HostArray, planes: HostArray, block: _Block) -> None:
    """Take (n_features, n_slots) steps. Most slots' high bytes are zeros, and are left alone."""
    listed = steps.T.ravel() if block.is_full else steps.T[block.used]
    listed = listed.astype(_WORD, copy=False)
    any_bits = np.bitwise_or.reduceat(listed, block.starts[:-1]).astype(_WORD)
    for byte, plane in enumerate(planes):
        if len(filled := np.flatnonzero(_bytes_of(any_bits, byte))):
            view, index = block.of(plane, filled[-1] + 1)
            own = _bytes_of(listed[: block.starts[filled[-1] + 1]], byte)
            view[index] = own.reshape(len(index), *view.shape[1:])


def _read_steps(steps: HostArray, planes: HostArray, stops: HostArray, block: _Block) -> None:
    """Fill the used slots of (n_features, n_slots) steps. A plane is zeros from its stop on."""
    listed = np.zeros(block.starts[-1], _WORD)
    for byte, n_slots in enumerate(np.searchsorted(block.firsts, stops)):
        if n_slots:
            view, index = block.of(planes[byte], n_slots)
            _bytes_of(listed[: block.starts[n_slots]], byte)[:] = view[index].ravel()
    if block.is_full:
        steps[:] = listed.reshape(block.used.shape).T
    else:
        steps.T[block.used] = listed


def _bytes_of(words: HostArray, byte: int) -> HostArray:
    return words.view(np.uint8)[byte :: _WORD.itemsize]


def _filled_length(plane: HostArray) -> int:
    """Return a length past which a plane is all zeros."""
    parts = reversed(runs(len(plane), 8 * BAND_BINS))
    return next((own.stop for own in parts if plane[own].max()), 0)


def _shared_zero_bits(lows: HostArray, highs: HostArray) -> HostArray:
    """How many low bits each feature's bounds leave clear: 29 or more if they were float32."""
    shared = _INFINITY
    for bounds in (lows, highs):
        shared = shared | np.bitwise_or.reduce(bounds.view(np.int64), axis=1)
    return np.log2(shared & -shared).round().astype(np.uint8)
