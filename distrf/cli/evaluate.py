"""`distrf evaluate`."""

from __future__ import annotations

import warnings
from typing import Annotated

import typer

from distrf.cli import plotting, summaries
from distrf.cli.cluster import Place
from distrf.cli.examples import Examples, Roles, features_of, targets_of
from distrf.cli.measuring import UNKNOWN, measure
from distrf.cli.options import (
    DataArgument,
    JsonOption,
    ModelArgument,
    PlotOption,
    WeightOption,
    WhereOption,
)
from distrf.cli.predict import open_both
from distrf.cli.reading.options import TextOptions
from distrf.cli.reading.wants import Want
from distrf.cli.writing import require_writable
from distrf.cluster.mapping import Mapper


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    text: TextOptions,
    place: Place,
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
    if plot:
        plotting.require_drawable(plot)
        require_writable(plot, model, data, flag="--plot")
    estimator, dataset = open_both(model, data, text, place)
    schema = estimator.forest_.schema
    if not (names := target or schema.target_names):
        raise ValueError("The model does not know its target's name; pass --target.")
    features = features_of(schema, dataset, [*names, weight or ""])
    weights = Want(weight, kind="number") if weight else None
    roles = Roles(features, targets_of(schema, names), weights)
    if len({want.name for want in roles.wants}) < len(roles.wants):
        raise ValueError("A feature of the model cannot also be the --target or the --weight.")
    with place.connect() as client:
        mapper = Mapper(client)
        measured = measure(estimator, Examples.select(dataset, roles, where, mapper), mapper)
    for name, output in zip(names, measured.outputs, strict=True):
        if output.predicted.ndim == 2 and (n_rows := (output.truth == UNKNOWN).sum()):
            message = f"{n_rows:,} rows have a {name!r} that training did not see, and are wrong."
            warnings.warn(message, stacklevel=2)
    if plot:
        plotting.draw(plot, estimator, measured, is_unseen=True)
    scores = measured.scores()
    print(summaries.as_json(scores) if as_json else summaries.line_of(scores))
