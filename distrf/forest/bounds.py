"""The bins' lows and highs, compressed without loss. docs/model-file.md describes the format.

Predictions need only the edges, but trees that are added later centre their cuts on the bounds.

A bound becomes an integer *key*, and then a *step* from the key before it. A *plane* holds one byte
of every bin's two steps. Both directions work on a *band* of slots at a time, and only on the
features that reach it, so that the padding of a wide model costs almost nothing.
"""

from __future__ import annotations

import concurrent.futures
import functools
import zlib
from typing import NamedTuple

import numpy as np

from distrf.forest.compressing import compress, decompress
from distrf.host import cpu_count
from distrf.table.arrays import HostArray
from distrf.table.bins import MAX_BINS, Bins

BAND_BINS = 1 << 16  # a band has about this many, unless it has only the least number of slots
LEAST_BAND_SLOTS = 8  # of a feature, which fill a cache line

_MAGNITUDE = np.int64(2**63 - 1)
_INFINITY = np.float64(np.inf).view(np.int64)
_WORD = np.dtype("<i8")


class _Band(NamedTuple):
    slots: slice
    features: HostArray  # that have a bin in its first slot
    used: HostArray  # (n_slots, n_features) bool
    span: slice  # of its bins in a plane


def encode_bins(bins: Bins) -> dict[str, HostArray]:
    shifts = _shared_zero_bits(bins)
    planes = np.zeros((2, _WORD.itemsize, bins.counts.sum()), np.uint8)
    with concurrent.futures.ThreadPoolExecutor(cpu_count()) as threads:
        encode = functools.partial(_encode_band, bins, shifts, planes)
        list(threads.map(encode, _bands(bins.counts)))
    return {
        "bin_counts": bins.counts,
        "bin_shifts": shifts,
        "bin_bounds": np.frombuffer(compress(planes.reshape(-1)), np.uint8),
    }


def decode_bins(arrays: dict[str, HostArray]) -> Bins:
    counts, shifts = arrays["bin_counts"], arrays["bin_shifts"]
    if counts.dtype != np.int32 or counts.ndim != 1:
        raise ValueError("the bin counts have the wrong type")
    if ((counts < 0) | (counts > MAX_BINS)).any():
        raise ValueError("a bin count is out of range")
    if shifts.dtype != np.uint8 or shifts.shape != counts.shape:
        raise ValueError("the bins' shifts do not match their counts")
    try:
        data = decompress(arrays["bin_bounds"], 2 * _WORD.itemsize * int(counts.sum()))
    except zlib.error as error:
        raise ValueError(f"the bins' bounds are damaged: {error}") from error
    planes = data.reshape(2, _WORD.itemsize, -1)
    lows, highs = np.full((2, len(counts), counts.max(initial=1)), np.inf)
    last_keys = np.zeros(len(counts), np.int64)
    for band in _bands(counts):
        low_keys, high_keys = (_read_steps(own, band) for own in planes)
        high_keys += low_keys  # now the steps from each high to the next
        low_keys -= high_keys  # and from each high back to its low
        high_keys[0] += last_keys[band.features]
        for slot in range(1, len(high_keys)):  # much faster than a cumsum along this axis
            high_keys[slot] += high_keys[slot - 1]
        low_keys += high_keys
        last_keys[band.features] = high_keys[-1]
        for bounds, keys in ((lows, low_keys), (highs, high_keys)):
            bounds[band.features, band.slots] = _as_bounds(keys, shifts[band.features], band.used).T
    return Bins(lows, highs, counts)


def _bands(counts: HostArray) -> list[_Band]:
    bands, first, start, most = [], 0, 0, int(counts.max(initial=0))
    while first < most:
        features = np.flatnonzero(counts > first)
        stop = min(most, first + max(LEAST_BAND_SLOTS, BAND_BINS // len(features)))
        used = np.arange(first, stop, dtype=np.int32)[:, None] < counts[features]
        span = slice(start, start + int(np.count_nonzero(used)))
        bands.append(_Band(slice(first, stop), features, used, span))
        first, start = stop, span.stop
    return bands


def _encode_band(bins: Bins, shifts: HostArray, planes: HostArray, band: _Band) -> None:
    features, first, shifts = band.features, band.slots.start, shifts[band.features]
    low_keys = _as_keys(bins.least[features, band.slots].T, shifts)
    high_keys = _as_keys(bins.greatest[features, band.slots].T, shifts)
    _write_steps(high_keys - low_keys, planes[1], band)
    low_keys[1:] -= high_keys[:-1]
    if first:
        low_keys[0] -= _as_keys(bins.greatest[features, first - 1], shifts)
    _write_steps(low_keys, planes[0], band)


def _as_keys(bounds: HostArray, shifts: HostArray) -> HostArray:
    """Return integers that are ordered as the bounds are. It may overwrite `bounds`."""
    keys = np.ascontiguousarray(bounds).view(np.int64)
    signs = keys >> 63
    keys &= _MAGNITUDE
    keys >>= shifts.astype(np.int64)
    keys ^= signs
    return keys


def _as_bounds(keys: HostArray, shifts: HostArray, used: HostArray) -> HostArray:
    """Undo `_as_keys` in place, and pad the slots that are not used."""
    signs = keys >> 63
    keys ^= signs
    keys <<= shifts.astype(np.int64)
    signs <<= 63
    keys |= signs
    np.copyto(keys, _INFINITY, where=~used)
    return keys.view(np.float64)


def _write_steps(steps: HostArray, planes: HostArray, band: _Band) -> None:
    steps = (steps.reshape(-1) if band.used.all() else steps[band.used]).astype(_WORD, copy=False)
    any_bits = np.bitwise_or.reduce(steps, keepdims=True).astype(_WORD)
    for byte in np.flatnonzero(any_bits.view(np.uint8)):
        planes[byte, band.span] = steps.view(np.uint8)[byte :: _WORD.itemsize]


def _read_steps(planes: HostArray, band: _Band) -> HostArray:
    """Return (n_slots, n_features) steps, which are 0 in the slots that are not used."""
    steps = np.zeros(band.span.stop - band.span.start, _WORD)
    for byte in np.flatnonzero(planes[:, band.span].max(axis=1)):
        steps.view(np.uint8)[byte :: _WORD.itemsize] = planes[byte, band.span]
    if band.used.all():
        return steps.reshape(band.used.shape)
    spread = np.zeros(band.used.shape, np.int64)
    spread[band.used] = steps
    return spread


def _shared_zero_bits(bins: Bins) -> HostArray:
    """How many low bits each feature's bounds leave clear: 29 or more if they were float32."""
    shared, most = _INFINITY, bins.counts.max()
    for bounds in (bins.least, bins.greatest):
        shared = shared | np.bitwise_or.reduce(bounds[:, :most].view(np.int64), axis=1)
    return np.log2(shared & -shared).round().astype(np.uint8)
