"""Give each worker its own copy of a value that all its tasks need, such as the plan or the forest.

Dask drops an idle worker's replica of a result, and the only other may be on a frozen worker.
"""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from dask.sizeof import sizeof
from distributed import Future

from distrf.cluster import tasks
from distrf.cluster.graphs import shared
from distrf.cluster.session import Session

SMALL_BYTES = 1 << 20  # up to this, the client sends a value to every worker itself
SLOW_BYTES_PER_SECOND = 20e6  # a transfer between workers is late only if it is slower

Value = TypeVar("Value")


@dataclass(eq=False)
class _Copy:
    future: Future
    is_from_client: bool
    asked_at: float = field(default_factory=time.monotonic)


class Shared(Generic[Value]):
    """A value on the client, and its copies on workers.

    A large value leaves the client once, and workers fetch it from each other. A worker for which
    that is late gets it from the client.
    """

    def __init__(self, session: Session, value: Value, name: str) -> None:
        self.value = value
        self._session, self._name, self._n_bytes = session, name, sizeof(value)
        self._original: Future | None = None
        self._copies: dict[str, _Copy] = {}  # by worker

    def original(self) -> Future:
        """Return the value as a task on any worker."""
        if self._original is None:
            (self._original,) = self._session.compute([shared(self.value, self._name)])
        return self._original

    def copy_on(self, worker: str, patience: float) -> Future | None:
        """Return the worker's copy, or None while it may still be held up by another worker."""
        copy = self._copies.get(worker) or self._send(worker, self._n_bytes <= SMALL_BYTES)
        if copy.is_from_client or copy.future.status == "finished":
            return copy.future
        allowed = patience + self._n_bytes / SLOW_BYTES_PER_SECOND
        if copy.future.status == "pending" and time.monotonic() - copy.asked_at < allowed:
            return None
        self.release_copy(worker)
        return self._send(worker, from_client=True).future

    def release_copy(self, worker: str) -> None:
        if copy := self._copies.pop(worker, None):
            self._session.release([copy.future])

    def release_original(self) -> None:
        self._session.release([] if self._original is None else [self._original])
        self._original = None

    def release(self) -> None:
        """Free every copy and the original. They are sent again if they are asked for."""
        for worker in list(self._copies):
            self.release_copy(worker)
        self.release_original()

    def _send(self, worker: str, from_client: bool) -> _Copy:
        if from_client:  # in a partial, which Dask does not search for futures
            future = self._session.submit("keep", worker, functools.partial(tasks.keep, self.value))
        else:
            future = self._session.submit("keep", worker, tasks.keep, self.original())
        copy = self._copies[worker] = _Copy(future, from_client)
        return copy
