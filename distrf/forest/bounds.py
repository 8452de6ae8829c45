"""The bins' lows and highs, compressed without loss. docs/model-file.md describes the format.

Predictions need only the edges, but trees that are added later centre their cuts on the bounds.
"""

from __future__ import annotations

import zlib

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, Bins

_MAGNITUDE = np.int64(2**63 - 1)
_SIGN = ~_MAGNITUDE
_WORD = np.dtype("<i8")
_BIN_BYTES = 2 * _WORD.itemsize


def encode_bins(bins: Bins) -> dict[str, HostArray]:
    used = _used_slots(bins.counts)
    bits = np.stack([bins.lows, bins.highs], axis=2).reshape(len(used), -1).view(np.int64)
    magnitudes = bits & _MAGNITUDE
    shifts = _shared_zero_bits(magnitudes)
    keys = (magnitudes >> shifts[:, None]) ^ (bits >> 63)  # ordered as the values are
    steps = np.diff(keys, prepend=0).astype(_WORD, copy=False)
    # Like bytes go together. They hold no repeats but runs, so seeking others would waste time.
    planes = steps.view(np.uint8).reshape(*used.shape, _BIN_BYTES).swapaxes(0, 1)[used.T].T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    packed = packer.compress(planes.tobytes()) + packer.flush()
    return {
        "bin_counts": bins.counts,
        "bin_shifts": shifts,
        "bin_bounds": np.frombuffer(packed, np.uint8),
    }


def decode_bins(arrays: dict[str, HostArray]) -> Bins:
    counts, shifts = arrays["bin_counts"], arrays["bin_shifts"]
    if shifts.dtype != np.uint8 or shifts.shape != counts.shape:
        raise ValueError("the bins' shifts do not match their counts")
    used = _used_slots(counts)
    planes = _inflate(arrays["bin_bounds"], _BIN_BYTES * int(used.sum()))
    steps = np.zeros((*used.shape, _BIN_BYTES), np.uint8)
    steps.swapaxes(0, 1)[used.T] = planes.reshape(_BIN_BYTES, -1).T
    keys = np.cumsum(steps.view(_WORD).reshape(len(counts), -1), axis=1)
    bounds = ((keys ^ (keys >> 63)) << shifts[:, None] | keys & _SIGN).view(np.float64)
    lows, highs = (np.where(used, bounds[:, side::2], np.inf) for side in range(2))
    return Bins(lows, highs, counts)


def _used_slots(counts: HostArray) -> HostArray:
    return np.arange(BIN_SLOTS) < counts[:, None]


def _shared_zero_bits(magnitudes: HostArray) -> HostArray:
    """How many low bits each row leaves clear: 29 or more if its values were float32.

    No row is all zeros, since infinity pads it.
    """
    shared = np.bitwise_or.reduce(magnitudes, axis=1)
    return np.log2(shared & -shared).round().astype(np.uint8)


def _inflate(packed: HostArray, n_bytes: int) -> HostArray:
    """Stop just past `n_bytes`, so that a small file cannot fill the memory."""
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(packed.tobytes(), n_bytes + 1)
    except zlib.error as error:
        raise ValueError("the bins' bounds are damaged") from error
    if len(data) != n_bytes or not unpacker.eof:
        raise ValueError("the bins' bounds do not match their counts")
    return np.frombuffer(data, np.uint8)
