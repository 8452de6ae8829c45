"""This host's cores, memory and signals."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
SCHEDULER_VARIABLE = "DISTRF_SCHEDULER"
WORKER_SHARE = 0.8  # of a Dask worker's memory limit; past it the worker pauses, and fits hang
CGROUP_LIMITS = (
    *("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.high"),
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)
# Those that ask a process to end. Windows has no SIGHUP, and only Windows has SIGBREAK.
ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")

_served: contextvars.ContextVar[Any] = contextvars.ContextVar("worker", default=None)


@functools.cache
def cpu_count() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def on_worker() -> bool:
    """Whether this thread runs a Dask worker's task, and so shares the cores with others."""
    return _worker_of_task() is not None


@contextlib.contextmanager
def within_memory_of(worker: Any) -> Iterator[None]:
    """Hold a thread that runs on a Dask worker, but is no task's, to that worker's memory limit."""
    token = _served.set(worker)
    try:
        yield
    finally:
        _served.reset(token)


def memory_limit() -> int:
    """The bytes that this process may hold: the host's, its container's or its Dask worker's."""
    worker = _served.get() or _worker_of_task()
    if worker is not None and (limit := worker.memory_manager.memory_limit):
        return int(min(_host_limit(), WORKER_SHARE * limit))
    return _host_limit()


def memory_holder() -> str:
    """Name, for a message, the process that `memory_limit` speaks of."""
    worker = _served.get() or _worker_of_task()
    return "the client" if worker is None else f"worker {worker.address}, which drives the fit,"


@functools.cache
def _host_limit() -> int:
    """Dask knows this too, but takes longer to import than a small fit takes."""
    import psutil

    files = [path for path in map(Path, CGROUP_LIMITS) if os.access(path, os.R_OK)]
    limits = [int(text) for path in files if (text := path.read_text().strip()).isdigit()]
    return min([psutil.virtual_memory().total, *filter(None, limits)])


def _worker_of_task() -> Any:
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return distributed.get_worker()
    return None


@contextlib.contextmanager
def handling(names: Iterable[str], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Give the named signals to `handler` during the block.

    Those that this host lacks or this process ignores are left alone, as all are outside the main
    thread, which alone may handle them.
    """
    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
                if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    restoring.callback(signal.signal, number, before)
                    signal.signal(number, handler)
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and the signals that end a process until the block is over."""
    received: list[int] = []
    try:
        with handling(("SIGINT", *ENDING_SIGNALS), lambda number, _: received.append(number)):
            yield
    finally:
        for number in dict.fromkeys(received):
            signal.raise_signal(number)


def format_bytes(n_bytes: int) -> str:
    import dask.utils

    return str(dask.utils.format_bytes(n_bytes))
