"""What the scheduler knows of a job that has not ended."""

from __future__ import annotations

import asyncio
import json
import time
from dataclasses import dataclass, field

from distrf.service.job_log import JobLog
from distrf.service.records import JobRecord
from distrf.service.store import Row
from distrf.workflows.plain import plain

PIECES_AND_TABLE = 2  # on the CPU; a fit reports only the table


@dataclass(frozen=True)
class Need:
    """The memory that a job is estimated to take, in bytes."""

    table: int = 0  # of each worker's own
    forest: int = 0  # more, of its driver's
    device: int = 0  # of each worker's GPU
    device_room: int = 0  # all that such a GPU has
    alone: bool = False  # its table is spread or its estimate too low, so nothing runs beside it


@dataclass(eq=False)
class ActiveJob:
    record: JobRecord
    spec: str | None = None  # of a detached job
    client: str | None = None  # that any other job would die with
    number: int = 0  # in the order of arrival
    log: JobLog = field(default_factory=JobLog)
    is_cancelling: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)  # once clients may know it

    queued_at: float = field(default_factory=time.time)
    lease: str | None = None  # its driver's
    need: Need | None = None  # as last asked for; None before its survey
    held: Need | None = None  # as last granted to its driver
    had_company: bool = False  # since its driver started
    n_losses: int = 0  # of its driver
    n_lone_losses: int = 0  # those for which no other job can be to blame

    @property
    def name(self) -> str | None:
        return self.record.name

    @property
    def is_running(self) -> bool:
        return self.spec is None or self.lease is not None

    @property
    def wants_memory(self) -> bool:
        return self.need != self.held

    def holds(self) -> Need:
        """A job that its client drives asks for nothing, so it holds what it reports."""
        if self.spec is not None:
            return self.held or Need()
        peak = self.record.peak_bytes
        if self.record.devices == ["cpu"]:
            return Need(table=PIECES_AND_TABLE * peak)
        return Need(table=peak, device=peak)

    def as_row(self) -> Row:
        values, log = self.record.as_plain(), json.dumps(self.log.lines)
        try:
            record = json.dumps(values, allow_nan=False)
        except ValueError:  # `plain` is many times slower, and a list may have thousands
            record = json.dumps(plain(values))
        if not self.record.is_active:
            return Row(self.number, record, log)
        return Row(self.number, record, log, self.spec, int(self.is_cancelling))
