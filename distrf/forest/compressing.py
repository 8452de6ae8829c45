"""One zlib stream for hundreds of megabytes, of which most are zeros or noise."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Iterable

import numpy as np

from distrf.forest.threads import on_threads
from distrf.table.arrays import HostArray

CHUNK_BYTES = 4 << 20  # compressed with no reference to the chunk before; part of the format
SAMPLES, SAMPLE_BYTES = 64, 256  # of a chunk, which tell whether it is noise
LEAST_SAVING = 0.02  # for less, a chunk is stored as it is, which is much faster
INPUT_BYTES, OUTPUT_BYTES = 1 << 17, 1 << 19  # decompressed at a time, within the cache

_HEADER = b"\x78\x01"  # deflate, with a window of 32 KB and the fastest method
_ADLER_BYTES, _ADLER_PRIME = 4, 65521


def compress(data: HostArray) -> tuple[bytes, HostArray]:
    """Return a zlib stream of uint8 data, and where each chunk but the first starts in it.

    It seeks no repeats but runs of one byte.
    """
    chunks = _chunks(data)

    def deflate(at: int) -> tuple[bytes, int]:
        if at == len(chunks) - 1:
            return _deflate(chunks[at], zlib.Z_FINISH), zlib.adler32(chunks[at].data)
        if not chunks[at].max():
            return _deflated_zeros(len(chunks[at]))
        return _deflate_chunk(chunks[at]), zlib.adler32(chunks[at].data)

    blocks, sums = zip(*on_threads(deflate, range(len(chunks))), strict=True)
    starts = np.cumsum([len(_HEADER), *map(len, blocks)], dtype=np.int64)[1:-1]
    return b"".join([_HEADER, *blocks, _joined_adler(sums, chunks)]), starts


def decompress(stream: HostArray, n_bytes: int, starts: HostArray | None = None) -> HostArray:
    """Return uint8 data, or raise zlib.error unless the stream is whole and holds `n_bytes`.

    Given the `starts` from `compress`, threads take a chunk each.
    """
    data, packed = np.zeros(n_bytes, np.uint8), stream.reshape(-1).view(np.uint8).data
    if starts is None:
        _inflate(packed, data, zlib.MAX_WBITS, is_last=True)
        return data
    chunks = _chunks(data)
    if starts.dtype != np.int64 or starts.shape != (len(chunks) - 1,):
        raise zlib.error("its chunks are misnumbered")
    bounds = [*itertools.pairwise([len(_HEADER), *starts.tolist(), len(packed) - _ADLER_BYTES])]
    if any(start >= stop for start, stop in bounds) or packed[: len(_HEADER)] != _HEADER:
        raise zlib.error("its chunks are misplaced")

    def inflate(at: int) -> int:
        own, is_last = packed[slice(*bounds[at])], at == len(chunks) - 1
        if not is_last and own == (zeros := _deflated_zeros(CHUNK_BYTES))[0]:
            return zeros[1]
        _inflate(own, chunks[at], -zlib.MAX_WBITS, is_last)
        return zlib.adler32(chunks[at].data)

    if _joined_adler(on_threads(inflate, range(len(chunks))), chunks) != packed[-_ADLER_BYTES:]:
        raise zlib.error("incorrect data check")
    return data


def _chunks(data: HostArray) -> list[HostArray]:
    return np.split(data, range(CHUNK_BYTES, len(data), CHUNK_BYTES))


def _joined_adler(sums: Iterable[int], chunks: Iterable[HostArray]) -> bytes:
    """Return a stream's last bytes, given the Adler-32 of each of its chunks."""
    low, high = 1, 0
    for own, chunk in zip(sums, chunks, strict=True):
        high = (high + (own >> 16) + len(chunk) * (low - 1)) % _ADLER_PRIME
        low = (low + (own & 0xFFFF) - 1) % _ADLER_PRIME
    return (high << 16 | low).to_bytes(_ADLER_BYTES, "big")


def _inflate(packed: memoryview, zeros: HostArray, wbits: int, is_last: bool) -> None:
    """Fill `zeros` exactly."""
    inflater, n_done = zlib.decompressobj(wbits), 0
    for start in range(0, len(packed), INPUT_BYTES):
        waiting: memoryview | bytes = packed[start : start + INPUT_BYTES]
        while not inflater.eof and (inflated := inflater.decompress(waiting, OUTPUT_BYTES)):
            part, waiting = np.frombuffer(inflated, np.uint8), inflater.unconsumed_tail
            if n_done + len(part) > len(zeros):
                raise zlib.error("the stream is too long")
            if part.max():  # pages of zeros take no memory until they are written
                zeros[n_done : n_done + len(part)] = part
            n_done += len(part)
    if n_done < len(zeros) or inflater.eof != is_last:
        raise zlib.error("the stream is too short")


def _deflate_chunk(chunk: HostArray) -> bytes:
    sample = chunk.reshape(SAMPLES, -1)[:, :SAMPLE_BYTES].ravel()
    is_noise = len(_deflate(sample)) > (1 - LEAST_SAVING) * len(sample)
    return _deflate(chunk, level=zlib.Z_NO_COMPRESSION if is_noise else zlib.Z_BEST_SPEED)


@functools.cache
def _deflated_zeros(n_bytes: int) -> tuple[bytes, int]:
    """Also return their Adler-32."""
    return _deflate(np.zeros(n_bytes, np.uint8)), zlib.adler32(bytes(n_bytes))


def _deflate(
    data: HostArray, flush: int = zlib.Z_SYNC_FLUSH, level: int = zlib.Z_BEST_SPEED
) -> bytes:
    """Return bare deflate blocks. They end on a byte, so that others can follow them."""
    deflater = zlib.compressobj(level, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return deflater.compress(data.data) + deflater.flush(flush)
