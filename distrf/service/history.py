"""Every job that the scheduler knows. Answers come from memory; the store is read just once.

An ended job is kept as the JSON that clients get, so that a list of thousands is one `join`.
"""

from __future__ import annotations

import asyncio
import collections
import itertools
import json
import time
from collections.abc import Coroutine, Iterator
from typing import Any, NamedTuple

from distrf.cluster.job_state import JobState
from distrf.service.active import ActiveJob
from distrf.service.job_log import JobLog
from distrf.service.recorder import Recorder
from distrf.service.records import JobRecord
from distrf.service.store import Row, Store, StoreError

_PROGRESS = {"kind", "step", "trees", "n_trees", "workers", "summary"}


class Entry(NamedTuple):
    """A job as clients see it."""

    id: str
    name: str | None
    state: str
    owner: str | None
    brief: str
    row: Row

    @classmethod
    def of(cls, job: JobRecord, row: Row) -> Entry:
        return cls(job.id, job.name, job.state, job.owner, json.dumps(job.brief()), row)


class History:
    """Every active job, the last `length` that ended, and totals since the scheduler started."""

    def __init__(self, length: int, store: Store | None) -> None:
        self.active: dict[str, ActiveJob] = {}
        self.n_ended: collections.Counter[str] = collections.Counter()
        self.n_trees_grown = 0
        self.latest_reports: dict[str, dict[str, Any]] = {}  # by worker
        self._length = length
        self._jobs: dict[str, ActiveJob | Entry] = {}  # in the order of their arrival
        self._ending: dict[str, ActiveJob] = {}  # whose end has yet to be stored
        self._ended: collections.deque[str] = collections.deque()
        self._tasks: set[asyncio.Task[Any]] = set()
        rows = store.read() if store else []
        self.recorder = Recorder(store) if store else None
        self._numbers = itertools.count(rows[-1].number + 1 if rows else 1)
        self._restore(rows)

    @property
    def fault(self) -> str | None:
        return self.recorder.fault if self.recorder else None

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._jobs

    def entries(self) -> Iterator[Entry]:
        return map(_as_entry, self._jobs.values())

    def find(self, id_or_name: str) -> Entry | None:
        """Return the job with this id, or else the latest with this name, or None."""
        named = (job for job in reversed(self._jobs.values()) if job.name == id_or_name)
        found = self._jobs.get(id_or_name) or next(named, None)
        return _as_entry(found) if found else None

    def unfinished(self, job_id: str) -> ActiveJob | None:
        """Return a job that clients see as active."""
        return self.active.get(job_id) or self._ending.get(job_id)

    def add(self, job: ActiveJob) -> None:
        job.number = job.number or next(self._numbers)
        self.active[job.record.id] = self._jobs[job.record.id] = job
        self.save(job)

    async def add_once_stored(self, job: ActiveJob) -> None:
        """Raises StoreError if it cannot be stored, and then the job does not exist."""
        job.number = next(self._numbers)
        if self.recorder:
            self.recorder.put(job.number, job.as_row())
            if fault := await self.recorder.flush():
                self.recorder.put(job.number, None)
                raise StoreError(fault)
        self.active[job.record.id] = self._jobs[job.record.id] = job

    def update(self, job: ActiveJob, news: dict[str, Any]) -> None:
        """Take in a report. Its count of trees alone is not worth a write."""
        record, before = job.record, _grown(job.record)
        for name in news.keys() & _PROGRESS:
            setattr(record, name, news[name])
        if record.spec is None and "spec" in news:
            record.spec = json.loads(news["spec"])
        record.state, record.waiting_for = JobState.RUNNING.value, None
        record.started_at = record.started_at or time.time()
        self.n_trees_grown += max(0, _grown(record) - before)
        self.latest_reports |= {worker["address"]: worker for worker in record.workers}
        for at, level, text in news.get("log", ()):
            job.log.add(level, text, at)
        if news.get("log"):
            self.save(job)

    def note(self, job: ActiveJob, text: str) -> None:
        job.log.add("info", text)
        self.save(job)

    def save(self, job: ActiveJob) -> None:
        """Store the job soon."""
        if self.recorder:
            self.recorder.put(job.number, job.as_row())

    def end(
        self, job: ActiveJob, state: str, error: str | None = None, error_type: str | None = None
    ) -> None:
        """Clients hear of the end once it is stored, so that no job they saw end runs again."""
        record = job.record
        self._jobs[record.id] = _as_entry(job)
        self._ending[record.id] = self.active.pop(record.id)
        record.state, record.ended_at, record.waiting_for = str(state), time.time(), None
        record.error, record.error_type, job.lease = error, error_type, None
        self.note(job, f"Ended: {record.state}. {error or ''}".strip())
        if self.recorder:
            self.in_background(self._show_end_once_stored(job))
        else:
            self._show_end(job)

    def in_background(self, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    async def flush(self) -> str | None:
        """Return None once all is stored, or else the store's fault."""
        return await self.recorder.flush() if self.recorder else None

    async def close(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self.recorder:
            await self.recorder.close()

    async def _show_end_once_stored(self, job: ActiveJob) -> None:
        await self.flush()  # after a fault it is shown all the same, and stored when it can be
        self._show_end(job)

    def _show_end(self, job: ActiveJob) -> None:
        self._jobs[job.record.id] = _as_entry(self._ending.pop(job.record.id))
        self.n_ended[job.record.state] += 1
        self._ended.append(job.record.id)
        self._forget_the_oldest()
        job.ended.set()

    def _forget_the_oldest(self) -> None:
        while len(self._ended) > self._length:
            entry = _as_entry(self._jobs.pop(self._ended.popleft()))
            if self.recorder:
                self.recorder.put(entry.row.number, None)

    def _restore(self, rows: list[Row]) -> None:
        """Take up a store's jobs. The active ones have lost their drivers and their clients."""
        ended_at = {}
        for row in rows:
            record = JobRecord.from_plain(json.loads(row.record))
            if record.is_active:
                log, is_cancelling = JobLog(json.loads(row.log)), bool(row.is_cancelling)
                job = ActiveJob(record, row.spec, None, row.number, log, is_cancelling)
                self.active[record.id] = self._jobs[record.id] = job
            else:
                self._jobs[record.id], ended_at[record.id] = Entry.of(record, row), record.ended_at
        self._ended.extend(sorted(ended_at, key=lambda job_id: ended_at[job_id] or 0.0))
        self._forget_the_oldest()


def _as_entry(job: ActiveJob | Entry) -> Entry:
    return job if isinstance(job, Entry) else Entry.of(job.record, job.as_row())


def _grown(job: JobRecord) -> int:
    return sum(worker["trees"] for worker in job.workers)
