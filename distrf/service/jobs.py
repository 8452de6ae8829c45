"""Submit, follow, cancel and read jobs, from any client. Reading imports nothing heavy."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import time
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import dask
from dask.utils import parse_timedelta
from distributed import Client

from distrf.cluster.job_state import JobState, claimed_owner, new_id
from distrf.errors import ClusterError
from distrf.service.link import ANSWER_SECONDS, Link, NoAnswerError, SilenceError
from distrf.service.records import Brief, JobRecord, LogLine

WATCH_SECONDS = 0.5  # between two looks at a job that has not ended
LEAST_ANSWER_SECONDS = 2.0  # that the scheduler is given, however little time is left
RETRY_SECONDS = 5.0  # that one try to reach a restarting scheduler takes
CANCEL_SECONDS = 30.0  # for a job to hear that it is cancelled
NO_SCHEDULER = "distrf.no-scheduler-timeout", "10m"


class Submitted(NamedTuple):
    id: str
    is_new: bool  # or else an active job has its name, and this is that job
    n_workers: int


class Sighting(NamedTuple):
    job: JobRecord
    lines: list[LogLine]  # of its log, since the last sighting


class Jobs:
    """A cluster's jobs. A scheduler that lacks the plugin is given it."""

    def __init__(self, scheduler: Client | str) -> None:
        self.link = Link.to(scheduler)
        self.is_durable = False  # as last heard
        self._store_fault: str | None = None

    def all(self, states: Collection[str] = (), owner: str | None = None) -> list[JobRecord]:
        return [*map(JobRecord.from_plain, json.loads(self.as_json(states, owner)))]

    def briefs(self, states: Collection[str] = (), owner: str | None = None) -> list[Brief]:
        rows, n_fields = json.loads(self.as_json(states, owner, brief=True)), len(Brief._fields)
        return [Brief(*row[:n_fields]) for row in rows]

    def as_json(self, states: Collection[str], owner: str | None, brief: bool = False) -> str:
        """Return the jobs in any of these states, or all, oldest first."""
        if unknown := sorted(set(states) - set(JobState)):
            raise ValueError(f"A job's state is one of {', '.join(JobState)}, not {unknown[0]!r}.")
        found = self._ask("distrf_list", states=[*map(str, states)], owner=owner, brief=brief)
        return found["jobs"]

    def find(self, id_or_name: str) -> JobRecord | None:
        found = self.look(id_or_name)
        return found.job if found else None

    def look(
        self, id_or_name: str, wait: float = 0.0, seconds: float | None = None
    ) -> Sighting | None:
        """Return a job and its whole log, once it has ended or `wait` seconds have passed."""
        found = self._ask("distrf_job", seconds, id_or_name=id_or_name, wait=wait)
        if found["job"] is None:
            return None
        lines = [LogLine(*line) for line in json.loads(found["log"])]
        return Sighting(JobRecord.from_plain(json.loads(found["job"])), lines)

    def why_unknown(self, id_or_name: str) -> str:
        cause = "" if self.is_durable else ", and all of them when it restarts"
        return f"The scheduler knows no job {id_or_name!r}. It forgets old jobs{cause}."

    def submit(self, spec: Any, name: str | None = None, priority: int = 0) -> Submitted:
        """Queue a detached job. It is stored by the time that this returns."""
        from distrf.service.portable import portable, shown
        from distrf.workflows import specs

        spec = portable(spec)
        record = JobRecord(new_id(), name, output=getattr(spec, "output", None), spec=shown(spec))
        record.kind, record.owner, record.priority = specs.kind_of(spec), claimed_owner(), priority
        question = {"record": json.dumps(vars(record)), "spec": specs.to_json(spec)}
        try:
            answer = self._ask("distrf_submit", **question)
        except NoAnswerError as error:
            doubt = f"It may have stored the job, whose id is then {record.id}."
            raise ClusterError(f"{error} {doubt}") from error
        if refusal := answer.get("refusal"):
            raise ClusterError(f"The scheduler refuses the job. {refusal}")
        return Submitted(answer["id"], answer["id"] == record.id, answer["n_workers"])

    def open(self, name: str, client: Client) -> tuple[str, bool]:
        """Record a job for `client` to drive. Returns its id, and whether it is new."""
        self._ask("distrf_about")  # the first release has the next handler too
        job_id, claimed = new_id(), claimed_owner()
        taken = self._ask("distrf_open", job_id=job_id, owner=client.id, name=name, claimed=claimed)
        return taken, taken == job_id

    def follow(self, job_id: str, timeout: float | None = None) -> Iterator[Sighting]:
        """Yield the job again and again, until it has ended or the scheduler has forgotten it.

        Raises TimeoutError after `timeout` seconds. A scheduler that stores its jobs is waited for
        while it restarts.
        """
        heard_at, wait, n_seen = time.monotonic(), 0.0, 0
        deadline = heard_at + (math.inf if timeout is None else timeout)
        while True:
            most = RETRY_SECONDS if self.is_durable else ANSWER_SECONDS
            seconds = min(most, max(LEAST_ANSWER_SECONDS, deadline - time.monotonic()))
            try:
                found = self.look(job_id, wait, seconds)
            except SilenceError:
                patience = parse_timedelta(dask.config.get(*NO_SCHEDULER)) * self.is_durable
                if heard_at + patience < time.monotonic() < deadline:
                    raise
                time.sleep(wait)
            else:
                if found is None:
                    return
                yield Sighting(found.job, [line for line in found.lines if line.number > n_seen])
                if not found.job.is_active:
                    return
                heard_at, n_seen = time.monotonic(), found.lines[-1].number if found.lines else 0
            if (wait := min(WATCH_SECONDS, deadline - time.monotonic())) <= 0:
                raise TimeoutError(f"Job {job_id} has not ended in {timeout:g} seconds.")

    def cancel(self, job_id: str) -> None:
        if fault := self._ask("distrf_cancel", job_id=job_id)["fault"]:
            doubt = f"Job {job_id} is not stored as cancelled, so a restart would run it."
            raise ClusterError(f"{doubt} {fault}")

    def cancel_and_wait(self, job: JobRecord) -> JobRecord:
        """Return the job once it has ended, or as it is if it takes too long to answer."""
        self.cancel(job.id)
        with contextlib.suppress(TimeoutError):
            for sighting in self.follow(job.id, CANCEL_SECONDS):
                job = sighting.job
        return job

    def _ask(self, operation: str, seconds: float | None = None, /, **arguments: Any) -> Any:
        """Call one of the plugin's handlers on the scheduler, and return its answer."""
        ask = functools.partial(self.link.ask, operation, seconds, **arguments)
        if (answer := ask()) is None:
            self._install_plugin()
            if (answer := ask()) is None:
                raise ClusterError("The scheduler runs an earlier release of distrf. Upgrade it.")
        if isinstance(answer, dict) and "is_durable" in answer:
            self.is_durable, fault = answer["is_durable"], answer.get("fault")
            if fault and fault != self._store_fault:
                warnings.warn(fault, stacklevel=2)
            self._store_fault = fault
        return answer

    def _install_plugin(self) -> None:
        from distrf.service.plugin import JobsPlugin

        try:
            with self.link.connect() as client:
                client.register_plugin(JobsPlugin())
        except ImportError as error:
            raise ClusterError(f"The scheduler lacks this release of distrf: {error}") from error
