"""`distrf train`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from distrf.cli import jobs, printing
from distrf.cli.cluster_flags import ClusterFlags
from distrf.cli.data_flags import DataFlags
from distrf.cli.flags import (
    JsonOption,
    PlotOption,
)
from distrf.cli.forest_flags import ForestFlags
from distrf.cli.text_flags import TextFlags
from distrf.workflows.specs import (
    TrainSpec,
)

if TYPE_CHECKING:
    from distributed import Client

_JOB = "As a job"


def train(
    rows: DataFlags,
    output: Annotated[str, typer.Option(metavar="MODEL", help="The model file, or URL, to write.")],
    forest: ForestFlags,
    text: TextFlags,
    cluster: ClusterFlags,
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
    spec = TrainSpec(rows.problem(text, forest, cluster), output, plot)
    if (detach or name) and not cluster.address:
        raise ValueError(f"{'--detach' if detach else '--name'} needs --scheduler.")
    if detach:
        _detach(spec, cluster, name, as_json)
        return
    from distrf.workflows import train

    train.check_outputs(spec)
    with cluster.connect() as client:
        if client is None:
            printing.show(train.run(spec), as_json)
        else:
            _run_attached(spec, client, name, as_json)


def _detach(spec: TrainSpec, cluster: ClusterFlags, name: str | None, as_json: bool) -> None:
    from distrf.service.detached import portable
    from distrf.service.jobs import Jobs

    spec = portable(spec)
    with cluster.connect() as client:
        assert client is not None
        service = Jobs(client)
        job_id, is_new = service.open(name, spec.output)
        if is_new:
            service.detach(job_id, spec)
        else:
            print(f"{name} is still running, so nothing new was started.", file=sys.stderr)
        if not client.nthreads():
            print("The cluster has no workers; the job starts when one joins.", file=sys.stderr)
    print(printing.as_json({"id": job_id, "attached": not is_new}) if as_json else job_id)


def _run_attached(spec: TrainSpec, client: Client, name: str | None, as_json: bool) -> None:
    from distrf.cluster.tracking import tracked
    from distrf.service.jobs import Jobs
    from distrf.workflows import train

    job_id = None
    if name:
        service = Jobs(client)
        job_id, is_new = service.open(name)
        if not is_new:
            print(f"{name} is still running as job {job_id}; watching it.", file=sys.stderr)
            raise typer.Exit(jobs.follow(service, job_id, as_json))
    with tracked(client, job_id) as tracker:
        summary = train.run(spec, client, tracker)
    printing.show(summary, as_json)
