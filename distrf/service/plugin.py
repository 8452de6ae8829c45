"""The scheduler plugin that knows every job. All of it runs on the scheduler's loop."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
from collections.abc import Hashable
from typing import Any

import dask
import prometheus_client
from distributed import SchedulerPlugin

from distrf.cluster.dask_internals import hosting
from distrf.cluster.job_state import CANCELLED, JobState
from distrf.cluster.job_text import ERROR_LENGTH, without_secrets
from distrf.cluster.tracking import TOPIC
from distrf.service.active import ActiveJob
from distrf.service.answers import Answers
from distrf.service.drivers import DRIVER, Drivers
from distrf.service.history import History
from distrf.service.metrics import Collector
from distrf.service.queueing import Limits
from distrf.service.records import JobRecord
from distrf.service.store import Store, StoreError

HISTORY_LENGTH = "distrf.job-history", 1_000
STATE_FOLDER = "distrf.state-dir", None
TICK_SECONDS = 0.5  # between two looks at the queue and the store, when nothing else prompts one

logger = logging.getLogger("distributed.distrf")


class JobsPlugin(SchedulerPlugin):
    name = "distrf-jobs"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._scheduler, self._is_closing = scheduler, False
        limits, length = Limits.configured(), max(1, int(dask.config.get(*HISTORY_LENGTH)))
        folder = dask.config.get(*STATE_FOLDER)
        self.history = history = History(length, Store(str(folder)) if folder else None)
        self._drivers, answers = Drivers(scheduler, history, limits), Answers(history)
        self._opening = asyncio.Lock()  # so that two jobs cannot take one name
        self._is_due = asyncio.Event()
        scheduler.handlers.update(
            distrf_about=self._about,
            distrf_submit=self._submit,
            distrf_open=self._open,
            distrf_cancel=self._cancel,
            distrf_job=answers.job,
            distrf_list=answers.listing,
            distrf_jobs=answers.for_the_first_release,
            distrf_report=self._report,
            distrf_reserve=self._reserve,
            distrf_leases=self._drivers.leases,
        )
        self._collector = Collector(history, self._drivers.waits, scheduler.workers)
        prometheus_client.REGISTRY.register(self._collector)
        for job in list(history.active.values()):
            history.note(job, "The scheduler has restarted.")
            if job.spec is None:
                self._fail(job, "The scheduler restarted, and the job was not detached.")
            else:
                self._drivers.requeue(job)
        self._list_the_cancelled()
        self._ticking = asyncio.ensure_future(self._tick())

    async def before_close(self) -> None:
        """Whatever goes wrong from here on is the closing's doing, and must not end a job."""
        self._is_closing = True

    async def close(self) -> None:
        self._is_closing = True
        if hasattr(self, "_ticking"):  # or else it failed to start
            self._is_due.set()
            prometheus_client.REGISTRY.unregister(self._collector)
            await self._ticking
            await self.history.close()

    async def _tick(self) -> None:
        while not self._is_closing:
            self._is_due.clear()
            try:
                self._look_round()
            except Exception:  # or no job would ever start again
                logger.exception("The queue of jobs has failed to advance")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), TICK_SECONDS)

    def _look_round(self) -> None:
        history, scheduler = self.history, self._scheduler
        for job in list(history.active.values()):
            if job.client and job.client not in scheduler.clients:
                self._fail(job, "Its client went away.")
        for gone in history.latest_reports.keys() - scheduler.workers.keys():
            del history.latest_reports[gone]
        self._list_the_cancelled()
        self._drivers.advance()
        if history.recorder and history.recorder.has_work:
            history.in_background(history.flush())

    def _list_the_cancelled(self) -> None:
        """Put them where a fit that its client drives looks."""
        ids = [job_id for job_id, job in self.history.active.items() if job.is_cancelling]
        self._scheduler.set_metadata([CANCELLED], ids)

    # What Dask tells it. The scheduler may be in the middle of a change, so tasks are left alone.

    def log_event(self, topic: str, news: Any) -> None:
        if topic != TOPIC or self._is_closing:
            return
        if news["id"] not in self.history:
            comm = hosting.comm_of(self._scheduler, news["client"])
            record = JobRecord(news["id"], owner=_owner(comm, news.get("owner")))
            self.history.add(ActiveJob(record, client=news["client"]))
            self._is_due.set()
        if job := self.history.active.get(news["id"]):
            self.history.update(job, news)
            if news["state"] != JobState.RUNNING:
                self.history.end(job, news["state"], news.get("error"), news.get("error_type"))
                self._is_due.set()

    def transition(self, key: Hashable, start: str, finish: str, *_: Any, **details: Any) -> None:
        is_driver = isinstance(key, tuple) and key[0] == DRIVER
        if is_driver and (start == "processing" or finish in ("erred", "forgotten")):
            lease, cause = key[1], details.get("exception_text")  # type: ignore[index]
            asyncio.get_running_loop().call_soon(self._driver_has_gone, lease, cause)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._is_due.set()

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        for job in list(self.history.active.values()):
            if job.lease and job.record.driver == worker:
                self._driver_has_gone(job.lease)

    def remove_client(self, scheduler: Any, client: str) -> None:
        self._is_due.set()

    def restart(self, scheduler: Any) -> None:
        for job in list(self.history.active.values()):
            self._fail(job, "The cluster was restarted.")
        self._list_the_cancelled()

    def _driver_has_gone(self, lease: str, cause: str | None = None) -> None:
        if cause and (job := self._drivers.job_of(lease)):
            self._fail(job, without_secrets(cause)[:ERROR_LENGTH])
        elif not self._is_closing:
            self._drivers.lose(lease)
            self._is_due.set()

    def _fail(self, job: ActiveJob, cause: str) -> None:
        if not self._is_closing:
            self._drivers.end(job, JobState.FAILED, cause, "ClusterError")
            self._is_due.set()

    # What clients and drivers ask of it. Each question may safely be asked twice.

    def _about(self) -> dict[str, Any]:
        is_durable = self.history.recorder is not None
        return {"id": self._scheduler.id, "is_durable": is_durable, "is_closing": self._is_closing}

    async def _submit(self, comm: Any, record: str, spec: str) -> dict[str, Any]:
        """Queue a detached job once it is stored, unless an active one has its name."""
        job = ActiveJob(JobRecord.from_plain(json.loads(record)), spec)
        job.record.owner = _owner(comm, job.record.owner)
        job.record.submitted_at = job.queued_at  # by this host's clock
        job.log.add("info", f"Submitted by {job.record.owner}.")
        async with self._opening:
            if self._is_closing:
                return {"refusal": "It is closing."}
            if not (taken := self._twin(job.record)):
                try:
                    await self.history.add_once_stored(job)
                except StoreError as error:
                    return {"refusal": str(error)}
                self._is_due.set()
        n_workers = len(self._scheduler.workers)
        return self._about() | {"id": taken or job.record.id, "n_workers": n_workers}

    async def _open(
        self, comm: Any, job_id: str, owner: str, name: str | None = None, **more: Any
    ) -> str:
        """Record a job that the client `owner` is to drive, unless an active one has its name."""
        record = JobRecord(job_id, name, owner=_owner(comm, more.get("claimed")))
        async with self._opening:
            if not (taken := self._twin(record)):
                self.history.add(ActiveJob(record, client=owner))
        return taken or job_id

    def _twin(self, record: JobRecord) -> str | None:
        if record.id in self.history:
            return record.id
        active = self.history.active.values() if record.name else ()
        return next((job.record.id for job in active if job.name == record.name), None)

    async def _cancel(self, job_id: str) -> dict[str, Any]:
        """End a queued job now. Mark a running one as cancelled, for it to stop and report."""
        if self._is_closing:
            return {"fault": "The scheduler is closing."}
        if job := self.history.active.get(job_id):
            if not job.is_cancelling:
                job.is_cancelling = True
                self.history.note(job, "Asked to stop.")
            if job.spec is not None and job.record.state == JobState.QUEUED:
                self._drivers.end(job, JobState.CANCELLED)
            self._is_due.set()
        is_detached = job is None or job.spec is not None  # no other job runs again
        return {"fault": await self.history.flush() if is_detached else None}

    def _report(self, lease: str, news: str) -> None:
        if not self._is_closing:
            told = json.loads(news)
            self._drivers.report(lease, told)
            if told["state"] != JobState.RUNNING:
                self._is_due.set()

    def _reserve(self, lease: str, need: dict[str, int]) -> bool:
        self._is_due.set()
        return self._drivers.reserve(lease, need)


def _owner(comm: Any, claimed: str | None) -> str | None:
    """Under TLS a client is who its certificate says, whatever it claims."""
    return hosting.name_in_certificate(comm) or claimed
