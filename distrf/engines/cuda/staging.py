"""A stream with a pinned buffer, through which large copies pass.

Pageable memory moves at a tenth of the bus's speed, and one thread cannot fill pinned memory, or
fault fresh pages in, as fast as the bus takes it. So several threads copy a slice each.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
from collections.abc import Iterator

import cupy
import numpy as np
from dask.system import CPU_COUNT

from distrf.engines.cuda.launching import reporting_failure
from distrf.table.arrays import DeviceArray, HostArray

SLICE_BYTES = 2 << 20  # what one thread copies at a time
SLICES = 8
BUFFER_BYTES = SLICE_BYTES * SLICES
MOST_COPIERS = 16


class Staging:
    def __init__(self, buffer: HostArray, copiers: concurrent.futures.Executor) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._device = cupy.cuda.runtime.getDevice()
        self._buffer = buffer
        self._copiers = copiers

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Run on this stream, and wait for it afterwards."""
        with cupy.cuda.Device(self._device), self.stream:
            try:
                yield
            finally:
                self.stream.synchronize()

    def upload(self, source: HostArray, target: DeviceArray) -> None:
        """Copy an array with any strides to a contiguous one of its shape and dtype."""
        if source.size == 0:
            return
        if source.flags.c_contiguous:
            source, target = source.reshape(-1), target.reshape(-1)
        row_bytes = source.nbytes // len(source)
        if row_bytes > SLICE_BYTES:
            for row in range(len(source)):
                self.upload(source[row], target[row])
            return
        slice_rows = SLICE_BYTES // row_bytes
        for start in range(0, len(source), slice_rows * SLICES):
            part = source[start : start + slice_rows * SLICES]
            staged = self._buffer[: part.nbytes].view(part.dtype).reshape(part.shape)
            slices = [slice(at, at + slice_rows) for at in range(0, len(part), slice_rows)]
            copies = [self._copiers.submit(np.copyto, staged[s], part[s]) for s in slices[1:]]
            np.copyto(staged[slices[0]], part[slices[0]])
            for copy in copies:
                copy.result()
            address = target.data + start * row_bytes
            address.copy_from_host_async(staged.ctypes.data, part.nbytes, self.stream)
            self.stream.synchronize()

    def download(self, source: DeviceArray) -> HostArray:
        """Copy a contiguous array to fresh host memory."""
        result = np.empty(source.shape, source.dtype)
        target = result.reshape(-1).view(np.uint8)
        copies: list[concurrent.futures.Future[None]] = []
        for index, start in enumerate(range(0, len(target), SLICE_BYTES)):
            if index >= SLICES:
                copies[index - SLICES].result()
            part = target[start : start + SLICE_BYTES]
            staged = self._buffer[index % SLICES * SLICE_BYTES :][: len(part)]
            (source.data + start).copy_to_host_async(staged.ctypes.data, len(part), self.stream)
            self.stream.synchronize()
            if start + SLICE_BYTES < len(target):
                copies.append(self._copiers.submit(np.copyto, part, staged))
            else:
                np.copyto(part, staged)
        for copy in copies:
            copy.result()
        return result


@reporting_failure()
def make_stagings(n_streams: int) -> tuple[Staging, ...]:
    # Pinned directly, because CuPy's pool of pinned memory would never give it back.
    memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(n_streams * BUFFER_BYTES), 0)
    buffers = np.frombuffer(memory, np.uint8, n_streams * BUFFER_BYTES).reshape(n_streams, -1)
    copiers = concurrent.futures.ThreadPoolExecutor(min(MOST_COPIERS, CPU_COUNT), "distrf-copy")
    return tuple(Staging(buffer, copiers) for buffer in buffers)
