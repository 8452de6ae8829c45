"""The scheduler plugin that knows every fit. All of it runs on the scheduler's loop."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

import dask
import prometheus_client
from distributed import SchedulerPlugin

from distrf.cluster import dask_internals
from distrf.cluster.job_state import JobState
from distrf.cluster.job_text import ERROR_LENGTH
from distrf.cluster.plugin import KEY_PREFIX
from distrf.cluster.tracking import CANCELLED, TOPIC
from distrf.locations import redact
from distrf.service.history import History, JobRecord
from distrf.service.metrics import Collector

HISTORY_LENGTH = "distrf.job-history", 1_000
DRIVER = f"{KEY_PREFIX}job"


def driver_key(job_id: str) -> tuple[str, str]:
    return DRIVER, job_id


class JobsPlugin(SchedulerPlugin):
    name = "distrf-jobs"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.history = History(max(1, int(dask.config.get(*HISTORY_LENGTH))))
        # The client that each active job would die with. A job that a worker drives has none.
        self._owners: dict[str, str] = {}
        self._cancelling: list[str] = []
        scheduler.set_metadata([CANCELLED], self._cancelling)
        scheduler.handlers.update(
            distrf_open=self._open,
            distrf_jobs=self._list,
            distrf_cancel=self._cancel,
            distrf_is_detached=self._is_detached,
        )
        self._collector = Collector(self.history, scheduler.workers)
        prometheus_client.REGISTRY.register(self._collector)

    async def close(self) -> None:
        prometheus_client.REGISTRY.unregister(self._collector)

    def log_event(self, topic: str, news: Any) -> None:
        if topic != TOPIC:
            return
        if news["id"] not in self.history.jobs:
            self._open(news["id"], news["client"])
        job = self.history.jobs[news["id"]]
        if not job.is_active:
            return
        self.history.update(job, news)
        if news["state"] == JobState.RUNNING:
            job.state = JobState.RUNNING.value
        else:
            self._end(job, news["state"], news.get("error"))

    def transition(self, key: Hashable, start: str, finish: str, *_: Any, **details: Any) -> None:
        if not (isinstance(key, tuple) and key[0] == DRIVER):
            return
        job = self.history.jobs.get(key[1])
        if job is None or not job.is_active:
            return
        self._owners.pop(job.id, None)
        if finish == "processing":
            job.attempts += 1
            job.driver = dask_internals.worker_running(self._scheduler, key)
        elif finish == "erred":
            cause = details.get("exception_text") or f"It lost its worker {job.attempts} times."
            self._end(job, JobState.FAILED, redact(cause)[:ERROR_LENGTH])
        elif finish == "forgotten":
            self._end(job, JobState.FAILED, "Its task was removed from the scheduler.")
        elif finish != "memory":
            job.state, job.step, job.driver, job.workers = JobState.QUEUED.value, None, None, []
            if job.id in self._cancelling:  # once Dask has finished with this transition
                asyncio.get_running_loop().call_soon(self._cancel, job.id)

    def remove_client(self, scheduler: Any, client: str) -> None:
        for job_id in [job_id for job_id, owner in self._owners.items() if owner == client]:
            self._end(self.history.jobs[job_id], JobState.FAILED, "Its client went away.")

    def restart(self, scheduler: Any) -> None:
        for job in [job for job in self.history.jobs.values() if job.is_active]:
            self._end(job, JobState.FAILED, "The cluster was restarted.")
        scheduler.set_metadata([CANCELLED], self._cancelling)

    def _open(
        self, job_id: str, owner: str, name: str | None = None, output: str | None = None
    ) -> str:
        """Record a job and return its id, or return that of the active job with the same name."""
        if name and (twin := self.history.find(name)) and twin.is_active:
            return twin.id
        self.history.jobs[job_id] = JobRecord(job_id, name, output=output)
        self._owners[job_id] = owner
        return job_id

    def _list(self, id_or_name: str | None = None) -> list[dict[str, Any]]:
        jobs = self.history.jobs.values() if id_or_name is None else [self.history.find(id_or_name)]
        return [asdict(job) for job in jobs if job]

    def _is_detached(self, job_id: str) -> bool:
        return job_id not in self._owners

    def _cancel(self, job_id: str) -> None:
        """End a queued job now. List a running one as cancelled, for it to stop and report."""
        job = self.history.jobs.get(job_id)
        if job is None or not job.is_active:
            return
        if job_id not in self._cancelling:
            self._cancelling.append(job_id)
        if job.driver is None and self._is_detached(job_id):
            self._end(job, JobState.CANCELLED)
            dask_internals.drop_detached_task(self._scheduler, driver_key(job_id))

    def _end(self, job: JobRecord, state: str, error: str | None = None) -> None:
        self._owners.pop(job.id, None)
        if job.id in self._cancelling:
            self._cancelling.remove(job.id)
        self.history.end(job, state, error)
