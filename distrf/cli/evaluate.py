"""`distrf evaluate`."""

from __future__ import annotations

from typing import Annotated

import typer

from distrf.cli import printing
from distrf.cli.cluster_flags import ClusterFlags
from distrf.cli.flags import (
    DataArgument,
    JsonOption,
    ModelArgument,
    PlotOption,
    WeightOption,
    WhereOption,
)
from distrf.cli.job_flags import JobFlags
from distrf.cli.text_flags import TextFlags
from distrf.workflows.specs import (
    EvaluateSpec,
)


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    text: TextFlags,
    cluster: ClusterFlags,
    job: JobFlags,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The true values; by default, as in training."),
    ] = None,
    weight: WeightOption = None,
    where: WhereOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on DATA: accuracy, AUC and log loss, or R², RMSE and MAE."""
    device = cluster.device.value
    spec = EvaluateSpec(model, data, target or [], weight, where, plot, text.options(), device)
    job.detach_if_asked(spec, cluster, as_json)
    from distrf.workflows import evaluate

    evaluate.check_outputs(spec)
    with job.running(spec, cluster, as_json) as (client, tracker):
        scores = evaluate.run(spec, client, tracker)
    print(printing.as_json(scores) if as_json else printing.line_of(scores))
