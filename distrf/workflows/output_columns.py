"""The columns that `distrf predict` makes of a partition."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distrf.files.column_requests import ColumnRequest
from distrf.files.dataset import FilePartition, Selection
from distrf.files.writing import write_part
from distrf.table.adapters import Features
from distrf.table.arrays import HostArray
from distrf.table.drift import Drift
from distrf.table.frame import converted
from distrf.table.targets import Labels
from distrf.table.views.reading import encoded_features
from distrf.training.predictor import Predictor
from distrf.workflows import reasons


@dataclass(frozen=True)
class OutputColumns:
    predictor: Predictor
    features: tuple[ColumnRequest, ...]
    kept: tuple[ColumnRequest, ...]
    proba: bool
    quantiles: tuple[float, ...]
    n_reasons: int

    def __post_init__(self) -> None:
        forest = self.predictor.forest
        if self.proba and not isinstance(forest.schema.targets, Labels):
            raise ValueError("--proba needs a classifier, and this model is a regressor.")
        if self.quantiles and forest.trees[0].leaf_targets is None:
            raise ValueError("--quantiles needs a regressor that was trained with --quantiles.")
        names = collections.Counter([request.name for request in self.kept] + self._made().names)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"The output would have two columns called {repeated[0]!r}.")

    def schema(self, selection: Selection) -> pa.Schema:
        return pa.schema([*selection.empty(self.kept).schema, *self._made()])

    def _made(self) -> pa.Schema:
        """With several outputs, a column's name has its output's number."""
        targets = self.predictor.forest.schema.targets
        tags = [f"_{at}" if targets.n_outputs > 1 else "" for at in range(targets.n_outputs)]
        why = [field for tag in tags for field in reasons.fields(tag, self.n_reasons)]
        if not isinstance(targets, Labels):
            names = [f"prediction{tag}" for tag in tags] + [f"quantile_{q}" for q in self.quantiles]
            return pa.schema([(name, pa.float64()) for name in names] + why)
        outputs = list(zip(tags, targets.classes, strict=True))
        fields = [(f"prediction{tag}", pa.array(classes).type) for tag, classes in outputs]
        for tag, classes in outputs if self.proba else ():
            fields += [(f"probability{tag}_{label}", pa.float64()) for label in classes]
        return pa.schema(fields + why)

    def predict(self, features: Features) -> list[pa.Array]:
        predictor, targets = self.predictor, self.predictor.forest.schema.targets
        if not isinstance(targets, Labels):
            found = list(predictor.predictions(features).reshape(-1, targets.n_outputs).T)
            if self.quantiles:
                found += list(predictor.quantiles(features, np.array(self.quantiles)).T)
            return [*map(pa.array, found)]
        if self.proba:
            likeliest, shares = np.split(predictor.classify(features), [targets.n_outputs], axis=1)
        else:
            likeliest, shares = predictor.likeliest(features), np.empty((0, 0))
        pairs = zip(targets.classes, likeliest.astype(np.int32).T, strict=True)
        return [*(pa.array(classes).take(own) for classes, own in pairs), *map(pa.array, shares.T)]


class Rows(NamedTuple):
    """A partition that is ready to be predicted."""

    kept: pa.Table
    features: Features
    drift: Drift
    cells: pa.Table | None  # the features as they were read, if reasons are wanted


class Outcome(NamedTuple):
    drift: Drift
    strengths: (
        HostArray | float
    )  # by column, the sum of its contributions' sizes to the first output


def read_rows(partition: FilePartition, output: OutputColumns) -> Rows:
    table, n_kept = partition.read([*output.kept, *output.features]), len(output.kept)
    cells = table.select(range(n_kept, table.num_columns))
    features, schema = converted(cells), output.predictor.forest.schema
    kept, drift = table.select(range(n_kept)), Drift.of(features, schema.layout)
    return Rows(
        kept, encoded_features(schema, features), drift, cells if output.n_reasons else None
    )


def predict_rows(rows: Rows, output: OutputColumns) -> tuple[pa.Table, Outcome]:
    columns, strengths = rows.kept.columns + output.predict(rows.features), 0.0
    if output.n_reasons:
        found = reasons.contributions(output.predictor, rows.features)
        columns += [
            own for one in found for own in reasons.strongest(one, rows.cells, output.n_reasons)
        ]
        strengths = np.abs(found[0]).sum(axis=0)
    table = pa.table(columns, rows.kept.column_names + output._made().names)
    return table, Outcome(rows.drift, strengths)


def read_for_file(order: tuple[FilePartition, str], output: OutputColumns) -> tuple[Rows, str]:
    return read_rows(order[0], output), order[1]


def predict_to_file(order: tuple[Rows, str], output: OutputColumns) -> Outcome:
    table, outcome = predict_rows(order[0], output)
    write_part(table, order[1])
    return outcome
