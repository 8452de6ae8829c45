"""`distrf jobs`."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer
from dask.utils import format_bytes, format_time

from distrf import locations
from distrf.cli import summaries
from distrf.cli.cluster import SCHEDULER_VARIABLE, connect
from distrf.cli.options import JsonOption
from distrf.cli.writing import require_writable
from distrf.cluster.tracking import JobState
from distrf.errors import ModelFileError
from distrf.estimators.loading import load
from distrf.service.history import JobRecord
from distrf.service.jobs import Jobs
from distrf.training.progress import new_bar

# 1 and 2 are taken: the command itself failed, or was mistyped.
EXIT_CODES = {JobState.FINISHED: 0, JobState.STOPPED: 3, JobState.FAILED: 4, JobState.CANCELLED: 5}
UNKNOWN_JOB = 6
CANCEL_SECONDS = 30.0  # for a job to hear that it is cancelled

app = typer.Typer(help="List, watch, cancel and fetch a cluster's fits.", no_args_is_help=True)

JobArgument = Annotated[str, typer.Argument(metavar="ID", help="A job's id, or its name.")]
SchedulerOption = Annotated[str, typer.Option(metavar="ADDRESS", envvar=SCHEDULER_VARIABLE)]
LOCAL = "127.0.0.1:8786"


@app.command("list")
def list_jobs(scheduler: SchedulerOption = LOCAL, as_json: JsonOption = False) -> None:
    """List the running jobs and the latest that have ended, oldest first."""
    with connect(scheduler) as client:
        jobs = Jobs(client).all()
    if as_json:
        print(summaries.as_json([_as_plain(job) for job in jobs]))
        return
    header = [
        "ID",
        "NAME",
        "STATE",
        "TREES",
        "WORKERS",
        "DEVICES",
        "PEAK",
        "SUBMITTED",
        "TIME",
        "ERROR",
    ]
    rows = [header, *map(_as_row, jobs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command()
def watch(
    job: JobArgument, scheduler: SchedulerOption = LOCAL, as_json: JsonOption = False
) -> None:
    """Wait for a job. Exits with 0 finished, 3 stopped early, 4 failed, 5 cancelled, 6 unknown."""
    with _finding(job, scheduler, as_json) as (service, found):
        raise typer.Exit(follow(service, found.id, as_json))


@app.command()
def cancel(
    job: JobArgument, scheduler: SchedulerOption = LOCAL, as_json: JsonOption = False
) -> None:
    """Cancel a job, or another client's fit."""
    with _finding(job, scheduler, as_json) as (service, found):
        had_ended, deadline = not found.is_active, time.monotonic() + CANCEL_SECONDS
        service.cancel(found.id)
        for found in service.follow(found.id):  # noqa: B007, B020
            if time.monotonic() > deadline:
                break
    if as_json:
        print(summaries.as_json(_as_plain(found)))
    elif found.is_active:
        print(f"Job {found.id} has not answered yet, and will stop when it does.")
    else:
        print(f"Job {found.id} {'had already ended' if had_ended else 'has ended'}: {found.state}.")


@app.command()
def fetch(
    job: JobArgument,
    output: Annotated[str, typer.Option(metavar="MODEL", help="The model file, or URL, to write.")],
    scheduler: SchedulerOption = LOCAL,
    as_json: JsonOption = False,
) -> None:
    """Copy a detached job's model here, by way of a worker."""
    require_writable(output)
    with _finding(job, scheduler, as_json) as (service, found):
        if found.output is None:
            raise ValueError(f"Job {found.id} was not detached, so its model is with its client.")
        if found.summary is None:
            cause = found.error or "To wait for it, use distrf jobs watch." * found.is_active
            raise ValueError(f"Job {found.id} is {found.state}, and has no model. {cause}")
        with locations.replacing(output) as partial:
            with partial.open("wb") as file:
                file.writelines(service.read(found.output))
            if load(partial).forest_.fingerprint() != found.summary["fingerprint"]:
                raise ModelFileError(f"{found.output} has been overwritten since job {found.id}.")
    result = {"id": found.id, "model": locations.shown(output)}
    result["fingerprint"] = found.summary["fingerprint"]
    print(summaries.as_json(result) if as_json else f"Wrote {result['model']}")


def follow(service: Jobs, job_id: str, as_json: bool) -> int:
    """Show a job's progress and then its outcome, and return the code to exit with."""
    job = None
    with new_bar() as bar:
        line = bar.add_task("", total=None)
        for job in service.follow(job_id):
            step = job.step if job.step and job.is_active else job.state
            bar.update(line, description=step, completed=job.trees, total=job.n_trees or None)
    if job is None or job.is_active:
        return _unknown(job_id, as_json)
    if as_json:
        print(summaries.as_json(_as_plain(job)))
    elif job.summary:
        summaries.show(job.summary, wants_json=False)
    elif job.state != JobState.FAILED:
        print(f"Job {job.id}: {job.state}, with {job.trees} of {job.n_trees} trees.")
    if job.state == JobState.FAILED:
        print(f"error: Job {job.id} failed. {job.error}", file=sys.stderr)
    return EXIT_CODES[JobState(job.state)]


@contextlib.contextmanager
def _finding(id_or_name: str, scheduler: str, as_json: bool) -> Iterator[tuple[Jobs, JobRecord]]:
    with connect(scheduler) as client:
        service = Jobs(client)
        if (job := service.find(id_or_name)) is None:
            raise typer.Exit(_unknown(id_or_name, as_json))
        yield service, job


def _unknown(id_or_name: str, as_json: bool) -> int:
    if as_json:
        print(summaries.as_json({"id": id_or_name, "state": "unknown"}))
    cause = "It forgets old jobs, and all of them when it restarts."
    print(f"error: The scheduler knows no job {id_or_name!r}. {cause}", file=sys.stderr)
    return UNKNOWN_JOB


def _as_plain(job: JobRecord) -> dict[str, Any]:
    return asdict(job) | {"devices": _devices(job), "peak_bytes": job.peak_bytes}


def _devices(job: JobRecord) -> list[str]:
    return sorted({worker["device"] for worker in job.workers})


def _as_row(job: JobRecord) -> list[str]:
    return [
        job.id,
        job.name or "-",
        job.state,
        f"{job.trees}/{job.n_trees or '?'}",
        str(len(job.workers)),
        ", ".join(_devices(job)) or "-",
        format_bytes(job.peak_bytes),
        f"{datetime.datetime.fromtimestamp(job.submitted_at):%Y-%m-%d %H:%M:%S}",
        format_time(max(0.0, (job.ended_at or time.time()) - job.submitted_at)),
        " ".join((job.error or "").split())[:80],
    ]
