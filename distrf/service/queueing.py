"""Which jobs start, on which workers, and what the others wait for.

A job's memory is known only after its survey. So it starts on trust, and then asks. If that does
not fit beside the jobs that run, it gives up its driver and waits with its need known. No job
behind it in the line then starts, so smaller ones cannot starve it. Nor does a job start while one
of higher priority has yet to ask, as it might take the memory first.
"""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import dask
from dask.utils import parse_timedelta

from distrf.host import format_bytes
from distrf.service.active import ActiveJob, Need
from distrf.service.places import Place

MOST_RUNNING = "distrf.max-running-jobs", None
PRIORITY_TIMEOUT = "distrf.priority-timeout", "12h"
SHARED = 7 / 8  # of a worker's room, that several jobs may have; the rest is for reading
ALIKE = 0.9  # of the largest worker's room, within which another is no worse a driver
MOST_NAMED = 3  # jobs, in what another waits for


@dataclass(frozen=True)
class Limits:
    most_running: float = math.inf
    priority_seconds: float = math.inf  # of waiting, after which no priority overtakes a job

    @classmethod
    def configured(cls) -> Limits:
        most, timeout = dask.config.get(*MOST_RUNNING), dask.config.get(*PRIORITY_TIMEOUT)
        if most is not None and not (type(most) is int and most >= 1):
            raise ValueError(f"{MOST_RUNNING[0]} must be null, or 1 or more, not {most!r}.")
        try:
            seconds = math.inf if timeout is None else parse_timedelta(timeout)
        except (KeyError, ValueError):
            raise ValueError(f"{PRIORITY_TIMEOUT[0]} must be like 12h, not {timeout!r}.") from None
        return cls(most or math.inf, seconds)


class Queue:
    """The active jobs and the workers at one moment."""

    def __init__(
        self, jobs: Collection[ActiveJob], places: Mapping[str, Place], limits: Limits
    ) -> None:
        self._jobs, self._places, self._limits, self._now = jobs, places, limits, time.time()
        self._running = [job for job in jobs if job.is_running]

    def starts(self) -> Iterator[tuple[ActiveJob, str]]:
        """Yield the jobs to start, each with its driver, and tell the others what they wait for.

        The caller gives each job its lease before it asks for the next.
        """
        in_line = [job for job in self._jobs if not job.is_running or job.wants_memory]
        blocked = None if self._places else "a worker"
        n_driven = sum(job.lease is not None for job in self._running)
        surveying = (job for job in self._running if job.lease and job.need is None)
        unsized = min(surveying, key=self._rank, default=None)
        for job in sorted(in_line, key=self._rank):
            if n_driven >= (most := self._limits.most_running):
                blocked = blocked or f"its turn: {MOST_RUNNING[0]} is {most}"
            if unsized and self._rank(unsized)[0] < self._rank(job)[0]:
                blocked = blocked or f"the survey of job {unsized.record.id}, of higher priority"
            job.record.waiting_for = blocked
            if blocked:
                continue
            if not job.is_running:
                driver, job.record.waiting_for = self._choose_driver(job)
                if job.record.waiting_for is None:
                    yield job, driver
                    self._running.append(job)
                    n_driven += 1
                    if job.need is None:
                        unsized = min(unsized or job, job, key=self._rank)
                    continue
            blocked = f"job {job.record.id}, which is ahead of it and waits for memory"

    def obstacle(self, job: ActiveJob, need: Need) -> str | None:
        """Return what a running job must wait for before it has this memory, if anything."""
        held, driver = job.held, job.record.driver
        if held and need.table <= held.table and need.forest <= held.forest:
            return None
        waiting = (other for other in self._jobs if other.wants_memory and other is not job)
        first = min(waiting, key=self._rank, default=job)
        if held is None and self._rank(first) < self._rank(job):
            return f"job {first.record.id}, which is ahead of it and waits for memory"
        if driver in self._places and driver not in self._large_enough(need):
            return "a worker with more memory for its forest"
        return self._shortage(job, need, driver)

    def _rank(self, job: ActiveJob) -> tuple[float, int]:
        is_overdue = self._now - job.record.submitted_at > self._limits.priority_seconds
        return -math.inf if is_overdue else -job.record.priority, job.number

    def _choose_driver(self, job: ActiveJob) -> tuple[str, str | None]:
        """Return the best worker to drive a job, and what the job must still wait for there."""
        need = job.need or Need()
        n_driven = collections.Counter(other.record.driver for other in self._running)
        taken = self._taken(job)

        def merit(address: str) -> tuple[bool, bool, int, float]:
            room, is_busy = self._places[address]
            fits = taken[address] + need.table + need.forest <= SHARED * room
            return fits or not taken[address], not is_busy, -n_driven[address], room

        driver = max(self._large_enough(need), key=merit)
        return driver, self._shortage(job, need, driver)

    def _large_enough(self, need: Need) -> list[str]:
        """Return the workers that could drive a job if it ran alone, or else the largest."""
        largest = max(place.room for place in self._places.values())
        least = need.table + need.forest
        least_room = least if least <= largest else ALIKE * largest
        return [address for address, place in self._places.items() if place.room >= least_room]

    def _taken(self, job: ActiveJob) -> collections.Counter[str | None]:
        """Return the bytes that the other jobs hold on each worker."""
        others = [(other, other.holds()) for other in self._running if other is not job]
        tables = sum(held.table for _, held in others)
        taken = collections.Counter[str | None](dict.fromkeys(self._places, tables))
        for other, held in others:
            taken[other.record.driver] += held.forest
        return taken

    def _shortage(self, job: ActiveJob, need: Need, driver: str | None) -> str | None:
        """Say what the other jobs leave too little of. A job by itself is short of nothing."""
        others = [other for other in self._running if other is not job]
        if need.alone and others:
            return f"the cluster to itself, and so for the end of {_named(others)}"
        if lone := [other for other in others if other.holds().alone]:
            return f"{_named(lone)}, which has the cluster to itself"
        if need == Need():
            return None
        holders = [other for other in others if other.holds() != Need()]
        on_device = sum(other.holds().device for other in holders)
        if on_device and need.device and on_device + need.device > SHARED * need.device_room:
            return _lacking(need.device, "each GPU", need.device_room, on_device, holders)
        taken = self._taken(job)
        for address, (room, _) in self._places.items():
            own = need.table + need.forest * (address == driver)
            takes_part = need.table <= room or address == driver
            if takes_part and taken[address] and taken[address] + own > SHARED * room:
                return _lacking(own, f"worker {address}", room, taken[address], holders)
        return None


def _lacking(own: int, place: str, room: float, taken: int, holders: list[ActiveJob]) -> str:
    return (
        f"memory: it needs {format_bytes(own)} on {place}, where {format_bytes(taken)} of the "
        f"{format_bytes(int(SHARED * room))} that jobs may share is held by {_named(holders)}"
    )


def _named(jobs: list[ActiveJob]) -> str:
    ids = ", ".join(job.record.id for job in jobs[:MOST_NAMED])
    more = f" and {len(jobs) - MOST_NAMED} more" if len(jobs) > MOST_NAMED else ""
    return f"job{'s' * (len(jobs) > 1)} {ids}{more}"
