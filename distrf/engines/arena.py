"""The memory of one fit on one device."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Generic, Self, TypeVar

import psutil

from distrf.engines.forking import at_fork
from distrf.errors import MemoryLimitError
from distrf.host import format_bytes, memory_limit

Space = TypeVar("Space")


class Arena:
    """Counts the host memory that a fit holds, and refuses what would pass its limit.

    Closing it returns everything, whether the fit succeeded, failed or was cancelled.
    """

    place = "host"

    def __init__(self, limit: int | None = None, process_limit: int | None = None) -> None:
        """`limit` is the fit's own; `process_limit` is on all that this process holds."""
        self.limit = limit
        self._process_limit = process_limit
        self.peak = 0
        self._held = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        forget_frames(error)
        self.close()

    def close(self) -> None:
        self._held = 0

    def room(self) -> int:
        """The bytes that may still be taken."""
        free = self._free_bytes()
        return free if self.limit is None else min(free, self.limit - self._used_bytes())

    def require(self, n_bytes: int, purpose: str, advice: str) -> None:
        if n_bytes > self.room():
            raise self.refusal(n_bytes, purpose, advice)

    def refusal(self, n_bytes: int, purpose: str, advice: str) -> MemoryLimitError:
        used = self._used_bytes()
        most = used + self._free_bytes()
        limit = f"only {format_bytes(most)} is free"
        if self.limit is not None and self.limit <= most:
            limit = f"max_memory is {format_bytes(self.limit)}"
        return MemoryLimitError(
            f"With {purpose} the fit needs {format_bytes(used + n_bytes)} of {self.place} memory, "
            f"but {limit}. {advice}"
        )

    def take(self, n_bytes: int) -> None:
        with self._lock:
            self._held += n_bytes
            self.peak = max(self.peak, self._held)

    def give_back(self, n_bytes: int) -> None:
        self.take(-n_bytes)

    @contextlib.contextmanager
    def holding(self, n_bytes: int) -> Iterator[None]:
        self.take(n_bytes)
        try:
            yield
        finally:
            self.give_back(n_bytes)

    def _used_bytes(self) -> int:
        return self._held

    def _free_bytes(self) -> int:
        return free_host_bytes(self._process_limit)


class _KeptRows:
    """Counts the rows that this process keeps only to spare a second read."""

    def __init__(self) -> None:
        self.n_bytes = 0
        self.own_bytes = 0  # those that are freed with their rows, because nothing else holds them
        self._new_lock()
        at_fork(after_in_child=self._new_lock)

    def admit(self, rows: object, n_bytes: int, is_own: bool, limit: int) -> bool:
        """Count `rows` for as long as they live, unless that would pass the limit."""
        with self._lock:
            if self.n_bytes + n_bytes > limit:
                return False
            self._add(n_bytes, is_own)
        weakref.finalize(rows, self._add, -n_bytes, is_own)
        return True

    def _new_lock(self) -> None:
        self._lock = threading.RLock()  # a finalizer may run while its thread holds it

    def _add(self, n_bytes: int, is_own: bool) -> None:
        with self._lock:
            self.n_bytes += n_bytes
            self.own_bytes += n_bytes * is_own


kept_rows = _KeptRows()


def free_host_bytes(process_limit: int | None = None) -> int:
    """What this process can still take. By default its limit is the host's or its container's."""
    within_limit = (process_limit or memory_limit()) - _process(os.getpid()).memory_info().rss
    # Kept rows are let go as they are binned, so a table may take their place.
    return max(0, min(int(psutil.virtual_memory().available), within_limit) + kept_rows.own_bytes)


_process = functools.lru_cache(1)(psutil.Process)


class Spaces(Generic[Space]):
    """A pool of at most `limit` workspaces, made on demand, which threads borrow in turn."""

    def __init__(self, make: Callable[[], Space], limit: int) -> None:
        self._make = make
        self._idle: queue.LifoQueue[Space | None] = queue.LifoQueue()
        for _ in range(limit):
            self._idle.put(None)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Space]:
        space = self._idle.get()
        try:
            if space is None:
                space = self._make()
            yield space
        finally:
            self._idle.put(space)

    def clear(self) -> None:
        while not self._idle.empty():
            self._idle.get()


def forget_frames(error: BaseException | None) -> None:
    """Clear the local variables in an exception's traceback, so that their arrays are freed."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
