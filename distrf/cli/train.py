"""`distrf train`."""

from __future__ import annotations

from typing import Annotated

import typer

from distrf.cli import printing
from distrf.cli.cluster_flags import ClusterFlags
from distrf.cli.data_flags import DataFlags
from distrf.cli.flags import JsonOption, PlotOption
from distrf.cli.forest_flags import ForestFlags
from distrf.cli.job_flags import JobFlags
from distrf.cli.text_flags import TextFlags
from distrf.workflows.specs import TrainSpec


def train(
    rows: DataFlags,
    output: Annotated[str, typer.Option(metavar="MODEL", help="The model file, or URL, to write.")],
    forest: ForestFlags,
    text: TextFlags,
    cluster: ClusterFlags,
    job: JobFlags,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a forest on DATA, save it, and print a summary."""
    spec = TrainSpec(rows.problem(text, forest, cluster), output, plot)
    job.detach_if_asked(spec, cluster, as_json)
    from distrf.workflows import train

    train.check_outputs(spec)
    with job.running(spec, cluster, as_json) as (client, tracker):
        summary = train.run(spec, client, tracker)
    printing.show(summary, as_json)
