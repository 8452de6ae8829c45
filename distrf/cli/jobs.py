"""`distrf jobs`."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from distrf.cli import printing
from distrf.cli.cluster_flags import SCHEDULER_VARIABLE
from distrf.cli.flags import JsonOption
from distrf.host import format_bytes

if TYPE_CHECKING:
    from distrf.service.history import JobRecord
    from distrf.service.jobs import Jobs

# 1 and 2 are taken: the command itself failed, or was mistyped.
EXIT_CODES = {"finished": 0, "stopped": 3, "failed": 4, "cancelled": 5}
UNKNOWN_JOB = 6

app = typer.Typer(help="List, watch, cancel and fetch a cluster's fits.", no_args_is_help=True)

JobArgument = Annotated[str, typer.Argument(metavar="ID", help="A job's id, or its name.")]
SchedulerOption = Annotated[str, typer.Option(metavar="ADDRESS", envvar=SCHEDULER_VARIABLE)]
LOCAL = "127.0.0.1:8786"


@app.command("list")
def list_jobs(scheduler: SchedulerOption = LOCAL, as_json: JsonOption = False) -> None:
    """List the running jobs and the latest that have ended, oldest first."""
    with _connected(scheduler) as service:
        jobs = service.all()
    if as_json:
        print(printing.as_json([job.as_plain() for job in jobs]))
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
        had_ended, found = not found.is_active, service.cancel_and_wait(found)
    if as_json:
        print(printing.as_json(found.as_plain()))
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
    from distrf.files.writing import require_writable

    require_writable(output)
    with _finding(job, scheduler, as_json) as (service, found):
        result = service.fetch(found, output)
    print(printing.as_json(result) if as_json else f"Wrote {result['model']}")


def follow(service: Jobs, job_id: str, as_json: bool) -> int:
    """Show a job's progress and then its outcome, and return the code to exit with."""
    from distrf.training.progress import new_bar

    job = None
    with new_bar() as bar:
        line = bar.add_task("", total=None)
        for job in service.follow(job_id):
            step = job.step if job.step and job.is_active else job.state
            bar.update(line, description=step, completed=job.trees, total=job.n_trees or None)
    if job is None or job.is_active:
        return _unknown(job_id, as_json)
    if as_json:
        print(printing.as_json(job.as_plain()))
    elif job.summary:
        printing.show(job.summary, wants_json=False)
    elif job.state != "failed":
        print(f"Job {job.id}: {job.state}, with {job.trees} of {job.n_trees} trees.")
    if job.state == "failed":
        print(f"error: Job {job.id} failed. {job.error}", file=sys.stderr)
    return EXIT_CODES[job.state]


@contextlib.contextmanager
def _connected(scheduler: str) -> Iterator[Jobs]:
    from distrf.service.connecting import connect
    from distrf.service.jobs import Jobs

    with connect(scheduler) as client:
        yield Jobs(client)


@contextlib.contextmanager
def _finding(id_or_name: str, scheduler: str, as_json: bool) -> Iterator[tuple[Jobs, JobRecord]]:
    with _connected(scheduler) as service:
        if (job := service.find(id_or_name)) is None:
            raise typer.Exit(_unknown(id_or_name, as_json))
        yield service, job


def _unknown(id_or_name: str, as_json: bool) -> int:
    if as_json:
        print(printing.as_json({"id": id_or_name, "state": "unknown"}))
    cause = "It forgets old jobs, and all of them when it restarts."
    print(f"error: The scheduler knows no job {id_or_name!r}. {cause}", file=sys.stderr)
    return UNKNOWN_JOB


def _as_row(job: JobRecord) -> list[str]:
    from dask.utils import format_time

    return [
        job.id,
        job.name or "-",
        job.state,
        f"{job.trees}/{job.n_trees or '?'}",
        str(len(job.workers)),
        ", ".join(job.devices) or "-",
        format_bytes(job.peak_bytes),
        f"{datetime.datetime.fromtimestamp(job.submitted_at):%Y-%m-%d %H:%M:%S}",
        format_time(max(0.0, (job.ended_at or time.time()) - job.submitted_at)),
        " ".join((job.error or "").split())[:80],
    ]
