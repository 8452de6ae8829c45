"""A stream with a pinned buffer, through which large copies pass.

Pageable memory moves at a tenth of the bus's speed, and one thread cannot fill pinned memory, or
fault fresh pages in, as fast as the bus takes it. So several threads copy a slice each.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from distrf.engines import devices
from distrf.engines.cuda import gpus
from distrf.engines.cuda.launching import reporting_failure
from distrf.table.arrays import DeviceArray, HostArray

SLICE_BYTES = 4 << 20  # that a thread copies at a time; with less, threads queue for the GIL
SLICES = 8
BUFFER_BYTES = SLICE_BYTES * SLICES
THREAD_BYTES = 2 << 20  # less is not worth waking a thread
HUGE_PAGE_BYTES = 2 << 20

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
        """Copy arrays of any strides and dtypes, end to end, to a contiguous one."""
        step, width = _step(target.nbytes), target.itemsize
        parts = [part for own in sources for part in _slices_of(own, step // width * own.itemsize)]
        starts = np.cumsum([0, *(part.size * width for part in parts)]).tolist()
        firsts = [0]  # of each run of parts that fills a slice, and so goes up in one copy
        for index in range(1, len(parts)):
            if starts[index + 1] - starts[firsts[-1]] > step:
                firsts.append(index)
        runs = [*itertools.pairwise([*firsts, len(parts)])] if parts else []

        def move(job: int, staged: HostArray) -> None:
            first, stop = runs[job]
            for index in range(first, stop):
                place = staged[starts[index] - starts[first] : starts[index + 1] - starts[first]]
                np.copyto(place.view(target.dtype).reshape(parts[index].shape), parts[index])
            address, n_bytes = target.data + starts[first], starts[stop] - starts[first]
            address.copy_from_host_async(staged.ctypes.data, n_bytes, self.stream)
            self.stream.synchronize()

        self._share(move, range(len(runs)), starts[-1])

    def download(self, sources: Sequence[DeviceArray]) -> list[HostArray]:
        """Copy contiguous arrays to fresh host memory."""
        targets = [_fresh_bytes(source.nbytes) for source in sources]
        parts = [
            (source.data + start, target[start : start + SLICE_BYTES])
            for source, target in zip(sources, targets, strict=True)
            for start in range(0, len(target), SLICE_BYTES)
        ]

        def move(job: int, staged: HostArray) -> None:
            address, part = parts[job]
            address.copy_to_host_async(staged.ctypes.data, len(part), self.stream)
            self.stream.synchronize()
            np.copyto(part, staged[: len(part)])

        self._share(move, range(len(parts)), sum(map(len, targets)))
        pairs = zip(sources, targets, strict=True)
        return [target.view(source.dtype).reshape(source.shape) for source, target in pairs]

    def _share(self, move: Callable[[int, HostArray], None], jobs: range, n_bytes: int) -> None:
        """Give each thread a slice of the buffer, and a run of jobs so that few share a page."""
        n_threads = max(1, min(SLICES, len(jobs), -(-n_bytes // THREAD_BYTES)))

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


def _fresh_bytes(n_bytes: int) -> HostArray:
    """Many start at a huge page, or two threads would each clear the page between their slices."""
    if n_bytes <= SLICE_BYTES:
        return np.empty(n_bytes, np.uint8)
    memory = np.empty((n_bytes // HUGE_PAGE_BYTES + 2) * HUGE_PAGE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % HUGE_PAGE_BYTES :][:n_bytes]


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
    copiers = gpus.thread_pool(devices.host_threads(), "distrf-copy")
    return tuple(Staging(buffer, copiers) for buffer in buffers)
