"""One zlib stream for hundreds of megabytes, of which most are zeros or noise."""

from __future__ import annotations

import concurrent.futures
import functools
import zlib

import numpy as np

from distrf.host import cpu_count
from distrf.table.arrays import HostArray

CHUNK_BYTES = 4 << 20  # compressed by one thread, with no reference to the chunk before
SAMPLES, SAMPLE_BYTES = 64, 256  # of a chunk, which tell whether it is noise
LEAST_SAVING = 0.02  # for less, a chunk is stored as it is, which is much faster
INPUT_BYTES, OUTPUT_BYTES = 1 << 16, 1 << 20  # decompressed at a time, within the cache

_HEADER = b"\x78\x01"  # deflate, with a window of 32 KB and the fastest method


def compress(data: HostArray) -> bytes:
    """Return a zlib stream of uint8 data. It seeks no repeats but runs of one byte."""
    *chunks, last = np.split(data, range(CHUNK_BYTES, len(data), CHUNK_BYTES))
    with concurrent.futures.ThreadPoolExecutor(cpu_count()) as threads:
        blocks = threads.map(_deflate_chunk, chunks)
        ending = _deflate(last, zlib.Z_FINISH) + zlib.adler32(data.data).to_bytes(4, "big")
        return b"".join([_HEADER, *blocks, ending])


def decompress(stream: HostArray, n_bytes: int) -> HostArray:
    """Return uint8 data, or raise zlib.error unless the stream is whole and holds `n_bytes`."""
    data, inflater, n_done = np.zeros(n_bytes, np.uint8), zlib.decompressobj(), 0
    packed = stream.tobytes()
    for start in range(0, len(packed), INPUT_BYTES):
        waiting = packed[start : start + INPUT_BYTES]
        while not inflater.eof and (inflated := inflater.decompress(waiting, OUTPUT_BYTES)):
            part, waiting = np.frombuffer(inflated, np.uint8), inflater.unconsumed_tail
            if n_done + len(part) > n_bytes:
                raise zlib.error("the stream is too long")
            if part.max():  # pages of zeros take no memory until they are written
                data[n_done : n_done + len(part)] = part
            n_done += len(part)
    if n_done < n_bytes or not inflater.eof:
        raise zlib.error("the stream is too short")
    return data


def _deflate_chunk(chunk: HostArray) -> bytes:
    if not chunk.max():
        return _deflated_zeros(len(chunk))
    sample = chunk.reshape(SAMPLES, -1)[:, :SAMPLE_BYTES].ravel()
    is_noise = len(_deflate(sample)) > (1 - LEAST_SAVING) * len(sample)
    return _deflate(chunk, level=zlib.Z_NO_COMPRESSION if is_noise else zlib.Z_BEST_SPEED)


@functools.cache
def _deflated_zeros(n_bytes: int) -> bytes:
    return _deflate(np.zeros(n_bytes, np.uint8))


def _deflate(
    data: HostArray, flush: int = zlib.Z_SYNC_FLUSH, level: int = zlib.Z_BEST_SPEED
) -> bytes:
    """Return bare deflate blocks. They end on a byte, so that others can follow them."""
    deflater = zlib.compressobj(level, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return deflater.compress(data.data) + deflater.flush(flush)
