"""Run work on threads a little ahead of its consumer, within the memory that is free."""

from __future__ import annotations

import collections
import concurrent.futures
import contextvars
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from distrf.engines.arena import forget_frames, free_host_bytes
from distrf.errors import DistrfError
from distrf.host import cpu_count

ASSUMED_BYTES = 1 << 30  # that reading one partition takes, until one has been read
READING_COPIES = 4  # what it takes at its peak, over what it ends with
FINAL_ERRORS = ValueError, TypeError, OSError, MemoryError, DistrfError  # no thread is their cause

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Threads:
    """How a process may read partitions."""

    count: int
    check: Callable[[], None]  # raises if the work has been stopped
    on_start: Callable[[], None] | None = None  # prepares each new thread

    def room(self) -> int:
        """The bytes that partitions in flight may take."""
        return free_host_bytes() // 2

    def ahead(
        self, work: Callable[[Item], Result], items: Sequence[Item], size_of: Callable[[Any], int]
    ) -> Generator[Result, None, None]:
        """Yield `work(item)` in order. The items in flight stay within `room`.

        A call that may have failed for being on another thread is made again in this one: a user's
        reader may hold a SQLite connection, or call `worker_client`. However the generator ends, no
        call is still running afterwards.
        """
        if self.count == 1 or len(items) <= 1:
            for item in items:
                self.check()
                yield work(item)
            return
        # A few items left over would leave most cores idle for as long again.
        has_every_core = self.count == cpu_count() and len(items) <= 1.5 * self.count
        n_threads = max(self.count, len(items)) if has_every_core else self.count
        room, largest, n_started = self.room(), 0, 0
        running: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        pool = concurrent.futures.ThreadPoolExecutor(n_threads, "distrf-read", self.on_start)
        try:
            for item in items:
                most = max(1, min(2 * self.count, room // (largest or ASSUMED_BYTES)))
                while len(running) < most and n_started < len(items):
                    running.append(
                        pool.submit(contextvars.copy_context().run, work, items[n_started])
                    )
                    n_started += 1
                self.check()
                if _may_need_this_thread(running[0].exception()):
                    forget_frames(running[0].exception())
                    running[0] = _finished(work(item))
                largest = max(largest, 1 + READING_COPIES * size_of(running[0].result()))
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            for future in running:  # a failed call's frames would hold its rows in a cycle
                forget_frames(None if future.cancelled() else future.exception())


def _may_need_this_thread(error: BaseException | None) -> bool:
    return isinstance(error, Exception) and not isinstance(error, FINAL_ERRORS)


def _finished(result: Result) -> concurrent.futures.Future[Result]:
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()
    future.set_result(result)
    return future
