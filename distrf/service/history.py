"""What the scheduler remembers of each fit."""

from __future__ import annotations

import collections
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from distrf.cluster.job_state import JobState

ACTIVE = (JobState.QUEUED, JobState.RUNNING)


@dataclass
class JobRecord:
    """One fit on the cluster. The fields are those of `distrf jobs list --json`."""

    id: str
    name: str | None = None
    state: str = JobState.QUEUED.value
    step: str | None = None
    trees: int = 0
    n_trees: int = 0
    workers: list[dict[str, Any]] = field(default_factory=list)  # as WorkerReport has them
    error: str | None = None
    output: str | None = None  # of a detached job
    driver: str | None = None  # the worker that drives a detached job
    attempts: int = 0
    summary: dict[str, Any] | None = None
    submitted_at: float = field(default_factory=time.time)
    ended_at: float | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def peak_bytes(self) -> int:
        return max((worker["peak_bytes"] for worker in self.workers), default=0)

    @property
    def devices(self) -> list[str]:
        return sorted({worker["device"] for worker in self.workers})

    def as_plain(self) -> dict[str, Any]:
        return asdict(self) | {"devices": self.devices, "peak_bytes": self.peak_bytes}


class History:
    """Every active job, the last `length` that ended, and totals since the scheduler started."""

    def __init__(self, length: int) -> None:
        self.jobs: dict[str, JobRecord] = {}  # in the order of their arrival
        self.n_ended: collections.Counter[str] = collections.Counter()
        self.n_trees_grown = 0
        self._length = length
        self._ended: collections.deque[str] = collections.deque()

    def find(self, id_or_name: str) -> JobRecord | None:
        """Return the job with this id, or else the latest with this name, or None."""
        named = (job for job in reversed(self.jobs.values()) if job.name == id_or_name)
        return self.jobs.get(id_or_name) or next(named, None)

    def update(self, job: JobRecord, news: dict[str, Any]) -> None:
        before = _grown(job)
        for name in news.keys() & {"step", "trees", "n_trees", "workers", "summary"}:
            setattr(job, name, news[name])
        self.n_trees_grown += max(0, _grown(job) - before)

    def end(self, job: JobRecord, state: str, error: str | None = None) -> None:
        job.state, job.error, job.ended_at = str(state), error, time.time()
        self.n_ended[job.state] += 1
        self._ended.append(job.id)
        while len(self._ended) > self._length:
            del self.jobs[self._ended.popleft()]


def _grown(job: JobRecord) -> int:
    return sum(worker["trees"] for worker in job.workers)
