"""`distrf train`."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Annotated

import typer
from distributed import Client

from distrf.cli import jobs, summaries
from distrf.cli.cluster import Place
from distrf.cli.options import DataArgument, JsonOption, PlotOption, WeightOption, WhereOption
from distrf.cli.parameters import ForestOptions
from distrf.cli.reading.options import TextOptions
from distrf.cli.tasks import Task
from distrf.cli.training import Problem, Training
from distrf.cluster.tracking import tracked
from distrf.service.jobs import Jobs

_JOB = "As a job"


@dataclass(frozen=True)
class DataOptions:
    data: DataArgument
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="The column to predict. Repeatable.")
    ]
    task: Annotated[
        Task | None, typer.Option(help="Needed if the target holds whole numbers beyond 0 and 1.")
    ] = None
    drop: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out. Repeatable.")
    ] = None
    weight: WeightOption = None
    where: WhereOption = None
    holdout: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="Score on random rows, kept out of the fit."),
    ] = None
    validation: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Score on other data, as rows ordered in time need."),
    ] = None
    validation_where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="As --where, for the validation data.")
    ] = None

    def problem(self, text: TextOptions, forest: ForestOptions, place: Place) -> Problem:
        columns = {"targets": tuple(self.target), "drop": tuple(self.drop or ())}
        same = {name: value for name, value in vars(self).items() if name not in ("target", "drop")}
        return Problem(**same, **columns, text=text, forest=forest, device=place.device.value)  # type: ignore[arg-type]


def train(
    rows: DataOptions,
    output: Annotated[str, typer.Option(metavar="MODEL", help="The model file, or URL, to write.")],
    forest: ForestOptions,
    text: TextOptions,
    place: Place,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", help="Leave it to the cluster, and print its id.", rich_help_panel=_JOB
        ),
    ] = False,
    name: Annotated[
        str | None,
        typer.Option(
            help="If a job of this name is still running, attach to it.", rich_help_panel=_JOB
        ),
    ] = None,
) -> None:
    """Train a forest on DATA, save it, and print a summary."""
    training = Training(rows.problem(text, forest, place), output, plot)
    if (detach or name) and not place.address:
        raise ValueError(f"{'--detach' if detach else '--name'} needs --scheduler.")
    if detach:
        training = training.detached()
    else:
        training.check_outputs()
    with place.connect() as client:
        if client is None:
            summaries.show(training.run(None, None), as_json)
        elif detach:
            _detach(client, training, name, as_json)
        else:
            _run_attached(client, training, name, as_json)


def _detach(client: Client, training: Training, name: str | None, as_json: bool) -> None:
    service = Jobs(client)
    job_id, is_new = service.open(name, training.output)
    if is_new:
        service.detach(job_id, training.run_as_job)
    else:
        print(f"{name} is still running, so nothing new was started.", file=sys.stderr)
    if not client.nthreads():
        print("The cluster has no workers; the job starts when one joins.", file=sys.stderr)
    print(summaries.as_json({"id": job_id, "attached": not is_new}) if as_json else job_id)


def _run_attached(client: Client, training: Training, name: str | None, as_json: bool) -> None:
    job_id = None
    if name:
        service = Jobs(client)
        job_id, is_new = service.open(name)
        if not is_new:
            print(f"{name} is still running as job {job_id}; watching it.", file=sys.stderr)
            raise typer.Exit(jobs.follow(service, job_id, as_json))
    with tracked(client, job_id) as tracker:
        summary = training.run(client, tracker)
    summaries.show(summary, as_json)
