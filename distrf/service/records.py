"""What a client is told of a job."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from distrf.cluster.job_state import JobState

ACTIVE = (JobState.QUEUED, JobState.RUNNING)
BRIEF_LENGTH = 200  # of an error in a list


class Brief(NamedTuple):
    """A job's row in `distrf jobs list`."""

    id: str
    name: str | None
    kind: str
    owner: str | None
    state: str
    trees: int
    n_trees: int
    n_workers: int
    devices: list[str]
    peak_bytes: int
    submitted_at: float
    ended_at: float | None
    error: str | None


class LogLine(NamedTuple):
    number: int  # from 1, with gaps where lines were dropped
    time: float
    level: str  # "info", "step", "warning" or "error"
    text: str


@dataclass
class JobRecord:
    """One job at one moment. The fields are those of `distrf jobs status --json`."""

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
    started_at: float | None = None
    kind: str = "train"
    owner: str | None = None
    priority: int = 0
    spec: dict[str, Any] | None = None
    waiting_for: str | None = None
    error_type: str | None = None  # the error's nearest class that is Python's or distrf's

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def peak_bytes(self) -> int:
        return max((worker["peak_bytes"] for worker in self.workers), default=0)

    @property
    def devices(self) -> list[str]:
        return sorted({worker["device"] for worker in self.workers})

    @property
    def fingerprint(self) -> str | None:
        return (self.summary or {}).get("fingerprint")

    @property
    def scores(self) -> dict[str, Any] | None:
        return (self.summary or {}).get("scores")

    def as_plain(self) -> dict[str, Any]:
        derived = "devices", "peak_bytes", "fingerprint", "scores"
        return vars(self) | {name: getattr(self, name) for name in derived}

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> JobRecord:
        """Fields that a later release has added are left out."""
        return cls(**{own.name: values[own.name] for own in fields(cls) if own.name in values})

    def brief(self) -> Brief:
        own = self.as_plain()
        own |= {"n_workers": len(self.workers), "error": self.error and self.error[:BRIEF_LENGTH]}
        return Brief(*(own[name] for name in Brief._fields))
