"""`distrf predict`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import pyarrow as pa
import typer

from distrf import locations
from distrf.cli import drift, writing
from distrf.cli.cluster import Place
from distrf.cli.drift import Drift
from distrf.cli.examples import features_of
from distrf.cli.options import DataArgument, ModelArgument, WhereOption
from distrf.cli.reading.dataset import Dataset, Selection
from distrf.cli.reading.options import TextOptions
from distrf.cli.reading.wants import Want
from distrf.cli.scoring import Scoring, score, score_to_file
from distrf.cluster.mapping import Mapper
from distrf.engines import devices
from distrf.estimators.loading import load


def predict(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[
        str,
        typer.Option(metavar="PATH", help="A .csv or .tsv file, or a Parquet file or folder."),
    ],
    text: TextOptions,
    place: Place,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    quantiles: Annotated[
        list[str] | None, typer.Option(metavar="Q,...", help="Add these quantiles: 0.05,0.95.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column, such as an id. Repeatable."),
    ] = None,
    where: WhereOption = None,
) -> None:
    """Write a `prediction` for each row of DATA, in order. Columns are matched by name."""
    is_text = writing.delimiter_of(output) is not None
    to_folder = not is_text and bool(place.workers or place.address or writing.is_folder(output))
    writing.require_writable(output, model, data, as_folder=to_folder)
    estimator, dataset = open_both(model, data, text, place)
    features = features_of(estimator.forest_.schema, dataset, keep or [])
    kept = tuple(
        Want(name, "verbatim" if is_text else "kept") for name in dict.fromkeys(keep or ())
    )
    scoring = Scoring(estimator._predictor(), features, kept, proba, _levels(quantiles or []))
    with place.connect() as client:
        mapper = Mapper(client)
        selection = dataset.select([*kept, *features], where, mapper)
        drifts = (_to_folder if to_folder else _to_file)(selection, scoring, output, mapper)
    drift.warn_of(drifts, estimator.forest_.schema)
    print(f"Wrote {sum(own.n_rows for own in drifts):,} predictions to {locations.shown(output)}")


def open_both(model: str, data: str, text: TextOptions, place: Place) -> tuple[Any, Dataset]:
    """Load a model without the threads that its fit was held to, and open its data."""
    if not (place.workers or place.address):
        devices.choose(place.device)
    estimator = load(model).set_params(device=place.device.value, n_jobs=None)
    return estimator, Dataset(data, text.for_model(getattr(estimator, "_reading", {})))


def _levels(texts: list[str]) -> tuple[float, ...]:
    try:
        levels = tuple(float(level) for text in texts for level in text.split(","))
    except ValueError:
        levels = (-1.0,)
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"--quantiles takes numbers from 0 to 1, not {','.join(texts)}.")
    return levels


def _to_file(selection: Selection, scoring: Scoring, output: str, mapper: Mapper) -> list[Drift]:
    drifts = []

    def tables() -> Iterator[pa.Table]:
        for table, own in mapper.stream("predict", score, selection.parts, scoring):
            drifts.append(own)
            yield table

    writing.write_file(tables(), scoring.schema(selection), output)
    return drifts


def _to_folder(selection: Selection, scoring: Scoring, output: str, mapper: Mapper) -> list[Drift]:
    with writing.replacing_folder(output, max(1, len(selection.parts))) as paths:
        if not selection.parts:
            writing.write_part(scoring.schema(selection).empty_table(), paths[0])
        orders = list(zip(selection.parts, paths, strict=False))
        return mapper.map("predict", score_to_file, orders, scoring)
