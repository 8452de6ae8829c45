"""A stream with a pinned buffer, through which large copies pass.

Pageable memory moves at a tenth of the bus's speed, and one thread cannot fill pinned memory, or
fault fresh pages in, as fast as the bus takes it. So several threads copy a slice each.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from distrf.engines.cuda import gpus
from distrf.engines.cuda.launching import reporting_failure
from distrf.host import cpu_count
from distrf.table.arrays import DeviceArray, HostArray

SLICE_BYTES = 4 << 20  # that a thread copies at a time; with less, threads queue for the GIL
SLICES = 8
BUFFER_BYTES = SLICE_BYTES * SLICES
THREAD_BYTES = 2 << 20  # less is not worth waking a thread
MOST_COPIERS = 16

Upload = Callable[[Sequence[HostArray]], DeviceArray]  # joins arrays on the device


class Staging:
    def __init__(self, buffer: HostArray, copiers: concurrent.futures.Executor) -> None:
        self.copiers = copiers
        self._gpu = gpus.current()
        # The only references to these, so that they are freed with their own GPU current.
        stream, slices = cupy.cuda.Stream(non_blocking=True), buffer.reshape(SLICES, SLICE_BYTES)
        self._held = {"stream": stream, "slices": slices}
        gpus.when_dropped(self, self._held.clear)

    @property
    def stream(self) -> Any:
        return self._held["stream"]

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Run on this stream, and wait for it afterwards."""
        with gpus.using(self._gpu), self.stream:
            try:
                yield
            finally:
                self.stream.synchronize()

    def upload(self, sources: Sequence[HostArray], target: DeviceArray) -> None:
        """Copy arrays with any strides, end to end, to a contiguous one of their dtype."""
        step = _step(target.nbytes)
        parts = [part for source in sources for part in _slices_of(source, step)]
        starts = np.cumsum([0, *(part.nbytes for part in parts)]).tolist()

        def move(index: int, staged: HostArray) -> None:
            part = parts[index]
            np.copyto(staged[: part.nbytes].view(target.dtype).reshape(part.shape), part)
            address = target.data + starts[index]
            address.copy_from_host_async(staged.ctypes.data, part.nbytes, self.stream)
            self.stream.synchronize()

        self._share(move, range(len(parts)), starts[-1])

    def download(self, source: DeviceArray) -> HostArray:
        """Copy a contiguous array to fresh host memory."""
        result = np.empty(source.shape, source.dtype)
        target, step = result.reshape(-1).view(np.uint8), _step(result.nbytes)

        def move(start: int, staged: HostArray) -> None:
            part = target[start : start + step]
            (source.data + start).copy_to_host_async(staged.ctypes.data, len(part), self.stream)
            self.stream.synchronize()
            np.copyto(part, staged[: len(part)])

        self._share(move, range(0, len(target), step), len(target))
        return result

    def _share(self, move: Callable[[int, HostArray], None], jobs: range, n_bytes: int) -> None:
        """Give each thread a slice of the buffer, and a run of jobs so that few share a page."""
        n_threads = max(1, min(SLICES, -(-n_bytes // THREAD_BYTES)))

        def work(own: int) -> None:
            with gpus.using(self._gpu):
                for job in jobs[len(jobs) * own // n_threads : len(jobs) * (own + 1) // n_threads]:
                    move(job, self._held["slices"][own])

        others = [self.copiers.submit(work, own) for own in range(1, n_threads)]
        try:
            work(0)
        finally:
            concurrent.futures.wait(others)
        for other in others:
            other.result()


def _step(n_bytes: int) -> int:
    return max(THREAD_BYTES, min(SLICE_BYTES, -(-n_bytes // SLICES)))


def _slices_of(array: HostArray, n_bytes: int) -> Iterator[HostArray]:
    """Cut into views of at most `n_bytes`, in row-major order."""
    if array.size == 0:
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    if step := n_bytes // (array.nbytes // len(array)):
        yield from (array[start : start + step] for start in range(0, len(array), step))
    else:
        yield from (part for row in array for part in _slices_of(row, n_bytes))


@reporting_failure()
def make_stagings(n_streams: int) -> tuple[Staging, ...]:
    # Pinned directly, because CuPy's pool of pinned memory would never give it back.
    memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(n_streams * BUFFER_BYTES), 0)
    buffers = np.frombuffer(memory, np.uint8, n_streams * BUFFER_BYTES).reshape(n_streams, -1)
    copiers = gpus.thread_pool(min(MOST_COPIERS, cpu_count()), "distrf-copy")
    return tuple(Staging(buffer, copiers) for buffer in buffers)
