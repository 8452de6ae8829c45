"""Keep every thread on the GPU that its work belongs to.

A new thread's current GPU is number 0, and most CUDA calls open a context on the current one. So
does leaving `with cupy.cuda.Device(n)`, which switches back. That takes memory on a GPU that may be
somebody else's.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import weakref
from collections.abc import Callable, Iterator

import cupy

CUDA_ERRORS = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError


def current() -> int:
    return int(cupy.cuda.runtime.getDevice())


@contextlib.contextmanager
def using(gpu: int) -> Iterator[None]:
    """Make a GPU current, and switch back afterwards only if this thread had used another."""
    previous = current()
    switches_back = previous != gpu and cupy.cuda.driver.ctxGetCurrent()
    cupy.cuda.runtime.setDevice(gpu)
    try:
        yield
    finally:
        if switches_back:
            cupy.cuda.runtime.setDevice(previous)


def thread_pool(n_threads: int, name: str) -> concurrent.futures.Executor:
    """Return threads that start on the caller's GPU."""
    return concurrent.futures.ThreadPoolExecutor(n_threads, name, _start_on, (current(),))


def _start_on(gpu: int) -> None:
    with contextlib.suppress(*CUDA_ERRORS):  # the work will report a GPU that has failed
        cupy.cuda.runtime.setDevice(gpu)


def when_dropped(owner: object, release: Callable[[], object]) -> None:
    """Call `release` on the caller's GPU, in whichever thread drops `owner`."""
    weakref.finalize(owner, _release_on, current(), release).atexit = False


def _release_on(gpu: int, release: Callable[[], object]) -> None:
    with contextlib.ExitStack() as switched:
        with contextlib.suppress(*CUDA_ERRORS):  # as in a forked child, which has no GPU
            switched.enter_context(using(gpu))
        release()
