"""Write a saved model's predictions for files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from distrf import locations
from distrf.files import writing
from distrf.files.column_requests import ColumnRequest, Role
from distrf.files.dataset import Selection
from distrf.table import drift
from distrf.training.mapping import Mapper
from distrf.workflows import plotting
from distrf.workflows.labelled_rows import features_of
from distrf.workflows.opening import open_model_and_data
from distrf.workflows.output_columns import (
    Outcome,
    OutputColumns,
    predict_rows,
    predict_to_file,
    read_for_file,
    read_rows,
)
from distrf.workflows.reporting import working
from distrf.workflows.specs import PredictSpec

if TYPE_CHECKING:
    from distributed import Client

    from distrf.cluster.tracking import Tracker


def check_outputs(spec: PredictSpec, on_cluster: bool) -> None:
    as_folder = writes_folder(spec.output, on_cluster)
    writing.require_writable(spec.output, spec.model, spec.data, as_folder=as_folder)
    if spec.plot:
        plotting.require_drawable(spec.plot)
        writing.require_writable(spec.plot, spec.model, spec.data, flag="--plot")


def run(
    spec: PredictSpec, client: Client | None = None, tracker: Tracker | None = None
) -> dict[str, Any]:
    """Return how many rows were written, and where."""
    estimator, dataset = open_model_and_data(spec, client is not None, tracker)
    schema, keep = estimator.forest_.schema, dataset.find(spec.keep)
    features = features_of(schema, dataset, keep)
    dataset.find_each((request.name for request in features), taken=schema.target_names or ())
    role: Role = "verbatim" if writing.delimiter_of(spec.output) else "kept"
    kept = tuple(ColumnRequest(name, role) for name in dict.fromkeys(keep))
    more = spec.proba, tuple(spec.quantiles), min(spec.explain, len(features))
    columns = OutputColumns(estimator._predictor(), features, kept, *more)
    write = _to_folder if writes_folder(spec.output, client is not None) else _to_file
    with working(client, tracker) as (mapper, announce):
        selection = dataset.select([*kept, *features], spec.where, mapper)
        announce(step="predict")
        outcomes = write(selection, columns, spec.output, mapper)
    drift.warn_of([own.drift for own in outcomes], schema)
    n_rows = sum(own.drift.n_rows for own in outcomes)
    if spec.plot:
        strengths = np.zeros(len(features)) + sum(own.strengths for own in outcomes)
        plotting.draw_reasons(spec.plot, [own.name for own in features], strengths, n_rows)
    done = {"rows": n_rows, "output": locations.shown(spec.output)}
    announce(step=None, summary=done)
    return done


def writes_folder(output: str, on_cluster: bool) -> bool:
    return writing.delimiter_of(output) is None and (on_cluster or writing.is_folder(output))


def _to_file(
    selection: Selection, columns: OutputColumns, output: str, mapper: Mapper
) -> list[Outcome]:
    outcomes = []

    def tables() -> Iterator[pa.Table]:
        for table, own in mapper.stream(
            "predict", predict_rows, selection.partitions, columns, read=read_rows
        ):
            outcomes.append(own)
            yield table

    writing.write_file(tables(), columns.schema(selection), output)
    return outcomes


def _to_folder(
    selection: Selection, columns: OutputColumns, output: str, mapper: Mapper
) -> list[Outcome]:
    locations.fence().check()  # before it clears away what other runs have staged
    with writing.replacing_folder(output, max(1, len(selection.partitions))) as paths:
        if not selection.partitions:
            writing.write_part(columns.schema(selection).empty_table(), paths[0])
        orders = list(zip(selection.partitions, paths, strict=False))
        outcomes = mapper.map("predict", predict_to_file, orders, columns, read=read_for_file)
        locations.fence().check()
    return outcomes
