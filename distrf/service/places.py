"""The memory that each worker has for fits: its share of its limit, less what it holds at rest."""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

from distrf.cluster.dask_internals import hosting
from distrf.host import WORKER_SHARE

SETTLING_SECONDS = 2.0  # for a worker's heartbeats to show what it holds


class Place(NamedTuple):
    """A worker, as the queue sees it."""

    room: float  # the bytes that fits may take of it
    is_busy: bool  # all its threads have tasks


class Places:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._at_rest: dict[str, tuple[float, int]] = {}  # by worker: when it joined, and its bytes
        self._worked_at = -math.inf

    def now(self, has_running_jobs: bool) -> dict[str, Place]:
        """Return the workers that take tasks. While jobs run, memory at rest can only fall."""
        loads, now = hosting.worker_loads(self._scheduler), time.monotonic()
        self._worked_at = now if has_running_jobs else self._worked_at
        known, self._at_rest, places = self._at_rest, {}, {}
        for address, load in loads.items():
            joined_at, before = known.get(address, (now, 0))
            is_resting = (
                now - self._worked_at > SETTLING_SECONDS or now - joined_at < SETTLING_SECONDS
            )
            n_bytes = load.n_bytes if is_resting else min(before, load.n_bytes)
            self._at_rest[address] = joined_at, n_bytes
            if load.takes_tasks:
                room = WORKER_SHARE * (load.limit or math.inf) - n_bytes
                places[address] = Place(max(0.0, room), load.is_busy)
        return places
