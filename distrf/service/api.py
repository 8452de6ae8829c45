"""`distrf.submit`, `Job`, `get_job` and `list_jobs`."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable
from typing import Any

from distributed import Client, default_client

from distrf.errors import ClusterError, FitCancelledError
from distrf.host import SCHEDULER_VARIABLE
from distrf.service.jobs import Jobs, Sighting
from distrf.service.records import JobRecord
from distrf.service.wording import log_text


class Job:
    """A job on a cluster, from `submit`, `get_job` or `list_jobs`.

    It keeps no connection, so it outlives its client and a restart of the scheduler.

    Attributes
    ----------
    id : for `get_job` and `distrf jobs`
    kind : "train", "tune", "evaluate" or "predict"
    """

    def __init__(self, _jobs: Jobs, _id: str, _kind: str) -> None:
        self._jobs, self.id, self.kind = _jobs, _id, _kind

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.kind} on {self._jobs.link.address}>"

    def status(self) -> JobRecord:
        """Return the job as it is now: `state`, and the other fields of `jobs status --json`."""
        return _look(self._jobs, self.id).job

    def logs(self) -> str:
        """Return its steps, its warnings and any traceback, as `distrf jobs logs` prints them."""
        return "\n".join(log_text(_look(self._jobs, self.id).lines))

    def cancel(self) -> None:
        """Stop it, and wait up to 30 seconds for it to end. A job that has ended stays as it is."""
        self._jobs.cancel_and_wait(self.status())

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job, and return its fitted estimator, its scores or its output's location.

        Raises the job's own kind of error if it failed, and FitCancelledError if it was cancelled.
        After `timeout` seconds it raises TimeoutError, and the job goes on.
        """
        job = None
        for sighting in self._jobs.follow(self.id, timeout):
            job = sighting.job
        if job is None or job.is_active:
            raise ClusterError(self._jobs.why_unknown(self.id))
        if job.state == "cancelled":
            raise FitCancelledError(f"Job {job.id} was cancelled.")
        if job.state == "failed":
            from distrf.cluster.job_text import as_error

            raise as_error(job.error_type, job.error or "")
        if job.kind == "evaluate":
            return job.scores
        if job.kind == "predict":
            return (job.summary or {})["output"]
        from distrf.service.fetching import model_of

        return model_of(self._jobs.link, job)


def submit(
    estimator: Any,
    data: str | os.PathLike[str],
    *,
    target: str | Iterable[str],
    output: str | os.PathLike[str],
    name: str | None = None,
    priority: int = 0,
    client: Client | str | None = None,
    drop: str | Iterable[str] | None = None,
    weight: str | None = None,
    where: str | None = None,
    holdout: float | None = None,
    validation: str | os.PathLike[str] | None = None,
    validation_where: str | None = None,
    **reading: Any,
) -> Job:
    """Have a cluster fit an estimator on files and save it, and return once the job is recorded.

    Parameters
    ----------
    estimator : one of distrf's four, whose parameters must be JSON. It is left as it is
    data, output : paths or URLs that the workers can reach
    target : the column to predict, or several. Every other column is a feature
    name : if a queued or running job has it, that job is returned and nothing new is started
    priority : higher starts sooner
    client : a Client or a scheduler's address. By default the estimator's client, Dask's default
        one, or DISTRF_SCHEDULER
    drop, weight, where, holdout, validation, validation_where : as the flags of `distrf train`
    **reading : the other keywords of `read_table`
    """
    from distrf.workflows.from_python import train_spec

    if not isinstance(priority, numbers.Integral) or isinstance(priority, bool):
        raise TypeError(f"priority must be a whole number, not {priority!r}.")
    if not isinstance(name, str | None):
        raise TypeError(f"name must be text or None, not {name!r}.")
    rows = {"target": target, "drop": drop, "weight": weight, "where": where, "holdout": holdout}
    rows |= {"data": data, "validation": validation, "validation_where": validation_where}
    spec = train_spec(estimator, output, rows, reading)
    jobs = _jobs_of(estimator.client if client is None else client)
    job_id, is_new, _ = jobs.submit(spec, name, int(priority))
    return Job(jobs, job_id, "train" if is_new else _look(jobs, job_id).job.kind)


def get_job(id_or_name: str, client: Client | str | None = None) -> Job:
    """Return the job with this id, or else the latest with this name. Raises KeyError if none."""
    job = _look(jobs := _jobs_of(client), id_or_name).job
    return Job(jobs, job.id, job.kind)


def list_jobs(
    client: Client | str | None = None,
    *,
    state: str | Iterable[str] | None = None,
    owner: str | None = None,
) -> list[Job]:
    """Return the jobs that the scheduler knows, oldest first: all, or of a state or an owner."""
    jobs, states = _jobs_of(client), [state] if isinstance(state, str) else list(state or ())
    return [Job(jobs, brief.id, brief.kind) for brief in jobs.briefs(states, owner)]


def _look(jobs: Jobs, id_or_name: str) -> Sighting:
    if not isinstance(id_or_name, str):
        raise TypeError(f"A job's id or name is text, not {id_or_name!r}.")
    if (found := jobs.look(id_or_name)) is None:
        raise KeyError(jobs.why_unknown(id_or_name))
    return found


def _jobs_of(client: Client | str | None) -> Jobs:
    if client is None:
        try:
            client = default_client()
        except ValueError:
            client = os.environ.get(SCHEDULER_VARIABLE)
    if not client:
        raise ValueError(
            "Jobs need a cluster. Pass client, which is a Client or a scheduler's address, or set "
            f"{SCHEDULER_VARIABLE}."
        )
    if not isinstance(client, Client | str):
        raise TypeError(f"client must be a Client or a scheduler's address, not {client!r}.")
    return Jobs(client)
