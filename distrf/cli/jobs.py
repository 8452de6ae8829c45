"""`distrf jobs`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from distrf.cli import job_printing, printing
from distrf.cli.flags import JsonOption
from distrf.host import SCHEDULER_VARIABLE
from distrf.service.wording import log_text, printable

if TYPE_CHECKING:
    from distrf.service.jobs import Jobs
    from distrf.service.records import JobRecord

# 1 and 2 are taken: the command itself failed, or was mistyped.
EXIT_CODES = {"finished": 0, "stopped": 3, "failed": 4, "cancelled": 5}
UNKNOWN_JOB, TIMED_OUT = 6, 7

app = typer.Typer(help="List, watch, cancel and fetch a cluster's jobs.", no_args_is_help=True)

JobArgument = Annotated[str, typer.Argument(metavar="ID", help="A job's id, or its name.")]
SchedulerOption = Annotated[str, typer.Option(metavar="ADDRESS", envvar=SCHEDULER_VARIABLE)]
LOCAL = "127.0.0.1:8786"


@app.command("list")
def list_jobs(
    state: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only jobs in this state. Repeatable.")
    ] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.")] = None,
    scheduler: SchedulerOption = LOCAL,
    as_json: JsonOption = False,
) -> None:
    """List the queued and running jobs and the latest that have ended, oldest first."""
    service = _service(scheduler)
    if as_json:
        print(service.as_json(state or [], owner))
    else:
        print(job_printing.table(service.briefs(state or [], owner)))


@app.command()
def status(
    job: JobArgument, scheduler: SchedulerOption = LOCAL, as_json: JsonOption = False
) -> None:
    """Show a job's owner, times, spec, progress and results, or what it waits for."""
    _, found = _find(job, scheduler, as_json)
    print(printing.as_json(found.as_plain()) if as_json else job_printing.status(found))


@app.command()
def logs(
    job: JobArgument,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends.")] = False,
    scheduler: SchedulerOption = LOCAL,
    as_json: JsonOption = False,
) -> None:
    """Show a job's steps, its warnings and any traceback."""
    service, found = _find(job, scheduler, as_json)
    sightings = service.follow(found.id) if follow else filter(None, [service.look(found.id)])
    lines = (line for sighting in sightings for line in sighting.lines)
    if as_json:
        print(printing.as_json([line._asdict() for line in lines]))
    for text in () if as_json else log_text(lines):
        print(text, flush=True)


@app.command()
def watch(
    job: JobArgument,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Give up; the job goes on.")
    ] = None,
    scheduler: SchedulerOption = LOCAL,
    as_json: JsonOption = False,
) -> None:
    """Wait for a job.

    Exits with 0 finished, 3 stopped early, 4 failed, 5 cancelled, 6 unknown, 7 timed out.
    """
    service, found = _find(job, scheduler, as_json)
    raise typer.Exit(follow(service, found.id, as_json, timeout))


@app.command()
def cancel(
    job: JobArgument, scheduler: SchedulerOption = LOCAL, as_json: JsonOption = False
) -> None:
    """Cancel a job, or another client's fit."""
    service, found = _find(job, scheduler, as_json)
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
    from distrf.service import fetching

    require_writable(output)
    service, found = _find(job, scheduler, as_json)
    result = fetching.fetch(service.link, found, output)
    print(printing.as_json(result) if as_json else f"Wrote {result['model']}")


def follow(service: Jobs, job_id: str, as_json: bool, timeout: float | None = None) -> int:
    """Show a job's progress, its warnings and then its outcome. Returns the code to exit with."""
    from distrf.training.progress import new_bar

    job = None
    try:
        with new_bar() as bar:
            task = bar.add_task("", total=None)
            for job, lines in service.follow(job_id, timeout):
                for warning in (line.text for line in lines if line.level == "warning"):
                    print(f"warning: {printable(warning)}", file=sys.stderr)
                step = job.step if job.step and job.is_active else job.state
                bar.update(task, description=step, completed=job.trees, total=job.n_trees or None)
    except TimeoutError as error:
        if as_json and job:
            print(printing.as_json(job.as_plain()))
        waiting = f" It waits for {job.waiting_for}." if job and job.waiting_for else ""
        print(f"error: {error}{waiting}", file=sys.stderr)
        return TIMED_OUT
    if job is None or job.is_active:
        return _unknown(service, job_id, as_json)
    if text := printing.as_json(job.as_plain()) if as_json else job_printing.outcome(job):
        print(text)
    if job.state == "failed":
        print(printable(f"error: Job {job.id} failed. {job.error}"), file=sys.stderr)
    return EXIT_CODES[job.state]


def _service(scheduler: str) -> Jobs:
    from distrf.service.jobs import Jobs

    return Jobs(scheduler)


def _find(id_or_name: str, scheduler: str, as_json: bool) -> tuple[Jobs, JobRecord]:
    if (job := (service := _service(scheduler)).find(id_or_name)) is None:
        raise typer.Exit(_unknown(service, id_or_name, as_json))
    return service, job


def _unknown(service: Jobs, id_or_name: str, as_json: bool) -> int:
    if as_json:
        print(printing.as_json({"id": id_or_name, "state": "unknown"}))
    print(f"error: {service.why_unknown(id_or_name)}", file=sys.stderr)
    return UNKNOWN_JOB
