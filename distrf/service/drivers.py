"""On the scheduler: start the queue's jobs on workers, and answer the drivers that run them."""

from __future__ import annotations

import functools
import time
import uuid
from dataclasses import replace
from typing import Any

from distrf.cluster.dask_internals import hosting
from distrf.cluster.job_state import JobState
from distrf.cluster.plugin import KEY_PREFIX
from distrf.service.active import ActiveJob, Need
from distrf.service.detached import drive
from distrf.service.history import History
from distrf.service.lease import Assignment
from distrf.service.metrics import Waits
from distrf.service.places import Place, Places
from distrf.service.queueing import Limits, Queue

DRIVER = f"{KEY_PREFIX}job"  # a driver's key is this and its lease
CALL_FOR_A_WORKER = f"{KEY_PREFIX}queue", 0
PRIORITY = 100  # a driver gives up its thread at once, so it need not wait behind fits
LOSSES_IN_COMPANY = 2  # after which a job runs alone, in case it or a neighbour kills workers


class Drivers:
    """A driver's lease is random and is not stored, so none outlives its scheduler."""

    def __init__(self, scheduler: Any, history: History, limits: Limits) -> None:
        self._scheduler, self._history, self._limits = scheduler, history, limits
        self.waits = Waits()
        self._by_lease: dict[str, ActiveJob] = {}
        self._workers = Places(scheduler)
        self._is_calling = False

    def advance(self) -> None:
        """Start what may start."""
        history, places = self._history, self._places()
        jobs = history.active.values()
        waiting = [job for job in jobs if not job.is_running]
        if history.recorder and history.recorder.is_damaged:  # no end could be stored
            for job in waiting:
                job.record.waiting_for = "the job store to be repaired"
            return
        for job, address in Queue(jobs, places, self._limits).starts():
            self._start(job, address, max(place.room for place in places.values()))
        running = [job for job in jobs if job.is_running]
        for job in running if len(running) > 1 else ():
            job.had_company = True
        if bool(waiting and not self._scheduler.workers) != self._is_calling:
            self._is_calling = not self._is_calling
            history.in_background(self._call_for_a_worker())

    def job_of(self, lease: str) -> ActiveJob | None:
        job = self._by_lease.get(lease)
        return job if job and job.lease == lease else None

    def leases(self, leases: list[str]) -> dict[str, bool]:
        """Return those of the leases that hold, each with whether its job is being cancelled."""
        return {lease: job.is_cancelling for lease in leases if (job := self.job_of(lease))}

    def reserve(self, lease: str, need: dict[str, Any]) -> bool:
        """Grant a driver memory. One that is refused must stop, and report that it is queued."""
        if (job := self.job_of(lease)) is None:
            return False
        asked = replace(job.need or Need(), **need)
        queue = Queue(self._history.active.values(), self._places(), self._limits)
        obstacle, job.need = queue.obstacle(job, asked), asked
        if obstacle:
            self._history.note(job, f"Waits for {obstacle}.")
        else:
            job.held = asked
        return not obstacle

    def report(self, lease: str, news: dict[str, Any]) -> None:
        if (job := self.job_of(lease)) is None:
            return
        if job.record.state == JobState.QUEUED:
            self.waits.add(time.time() - job.queued_at)
        self._history.update(job, news)
        state, need = news["state"], job.need or Need()
        if state == JobState.QUEUED:
            job.record.attempts -= 1
            job.record.started_at = job.record.started_at if job.record.attempts else None
            self.requeue(job)
        elif news.get("may_fit_alone") and job.had_company and not need.alone:
            job.need = replace(need, alone=True)
            self._history.note(job, "It ran out of memory beside other jobs, and will run alone.")
            self.requeue(job)
        elif state != JobState.RUNNING:
            self._by_lease.pop(lease)
            self._history.end(job, state, news.get("error"), news.get("error_type"))

    def lose(self, lease: str) -> None:
        """Take back the job of a driver that has gone without a last report."""
        if (job := self.job_of(lease)) is None:
            return
        job.n_losses += 1
        job.n_lone_losses += not job.had_company
        self._history.note(job, f"It lost its driver, on {job.record.driver}.")
        if job.n_losses - job.n_lone_losses >= LOSSES_IN_COMPANY:
            job.need = replace(job.need or Need(), alone=True)
        if job.n_lone_losses > self._scheduler.allowed_failures and not job.is_cancelling:
            cause = f"It lost its worker {job.n_losses} times."
            self.end(job, JobState.FAILED, cause, "ClusterError")
        else:
            self.requeue(job)

    def requeue(self, job: ActiveJob) -> None:
        if job.is_cancelling:
            self.end(job, JobState.CANCELLED)
            return
        self._dismiss(job)
        record, job.held, job.queued_at = job.record, None, time.time()
        record.state, record.step, record.driver = JobState.QUEUED.value, None, None
        record.workers, record.summary = [], None
        self._history.save(job)

    def end(
        self, job: ActiveJob, state: str, error: str | None = None, error_type: str | None = None
    ) -> None:
        """End a job whose driver, if it has one, has not said that it is done."""
        self._dismiss(job)
        self._history.end(job, state, error, error_type)

    def _dismiss(self, job: ActiveJob) -> None:
        if job.lease is not None:
            lease, job.lease = job.lease, None
            del self._by_lease[lease]
            hosting.drop_detached_task(self._scheduler, (DRIVER, lease))

    def _start(self, job: ActiveJob, address: str, room: float) -> None:
        assert job.spec is not None
        job.lease = lease = uuid.uuid4().hex[:16]
        self._by_lease[lease] = job
        job.held, job.had_company = job.need, False
        job.record.driver, job.record.attempts = address, job.record.attempts + 1
        self._history.note(job, f"Starts on {address}.")
        forest = job.need.forest if job.need else 0
        task = functools.partial(drive, Assignment(job.record.id, lease, job.spec, room, forest))
        self._history.in_background(self._submit(lease, task, address))

    async def _submit(self, lease: str, task: Any, address: str) -> None:
        key = DRIVER, lease
        if not await hosting.start_detached_task(self._scheduler, key, task, address, PRIORITY):
            self.lose(lease)
        elif self.job_of(lease) is None:  # it was cancelled, or lost its worker, meanwhile
            hosting.drop_detached_task(self._scheduler, key)

    async def _call_for_a_worker(self) -> None:
        """Keep a task on the scheduler while jobs wait, for which an adaptive cluster grows."""
        if self._is_calling:
            await hosting.start_detached_task(self._scheduler, CALL_FOR_A_WORKER, int)
        if not self._is_calling:
            hosting.drop_detached_task(self._scheduler, CALL_FOR_A_WORKER)

    def _places(self) -> dict[str, Place]:
        return self._workers.now(any(job.is_running for job in self._history.active.values()))
