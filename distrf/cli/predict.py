"""`distrf predict`."""

from __future__ import annotations

from typing import Annotated

import typer

from distrf.cli import printing
from distrf.cli.cluster_flags import ClusterFlags
from distrf.cli.flags import (
    DataArgument,
    JsonOption,
    ModelArgument,
    WhereOption,
)
from distrf.cli.job_flags import JobFlags
from distrf.cli.text_flags import TextFlags
from distrf.workflows.specs import (
    PredictSpec,
)


def predict(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[
        str,
        typer.Option(metavar="PATH", help="A .csv or .tsv file, or a Parquet file or folder."),
    ],
    text: TextFlags,
    cluster: ClusterFlags,
    job: JobFlags,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    quantiles: Annotated[
        list[str] | None, typer.Option(metavar="Q,...", help="Add these quantiles: 0.05,0.95.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column, such as an id. Repeatable."),
    ] = None,
    explain: Annotated[
        int, typer.Option(min=0, metavar="K", help="Add each row's K strongest reasons.")
    ] = 0,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the reasons' summary: PNG, SVG or PDF.")
    ] = None,
    where: WhereOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a `prediction` for each row of DATA, in order. Columns are matched by name."""
    levels, device = _levels(quantiles or []), cluster.device.value
    spec = PredictSpec(
        model, data, output, keep or [], proba, levels, where, text.options(), device, explain, plot
    )
    job.detach_if_asked(spec, cluster, as_json)
    from distrf.workflows import predict

    predict.check_outputs(spec, cluster.uses_cluster)
    with job.running(spec, cluster, as_json) as (client, tracker):
        done = predict.run(spec, client, tracker)
    print(printing.as_json(done) if as_json else printing.of_predictions(done))


def _levels(texts: list[str]) -> list[float]:
    try:
        levels = [float(level) for text in texts for level in text.split(",")]
    except ValueError:
        levels = [-1.0]
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"--quantiles takes numbers from 0 to 1, not {','.join(texts)}.")
    return levels
