"""The columns that `distrf predict` makes of a partition."""

from __future__ import annotations

import collections
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.files.column_requests import ColumnRequest
from distrf.files.dataset import FilePartition, Selection, as_frame
from distrf.files.writing import write_part
from distrf.table.drift import Drift
from distrf.table.targets import Labels
from distrf.training.predictor import Predictor


@dataclass(frozen=True)
class OutputColumns:
    predictor: Predictor
    features: tuple[ColumnRequest, ...]
    kept: tuple[ColumnRequest, ...]
    proba: bool
    quantiles: tuple[float, ...]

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
        if not isinstance(targets, Labels):
            names = [f"prediction{tag}" for tag in tags] + [f"quantile_{q}" for q in self.quantiles]
            return pa.schema([(name, pa.float64()) for name in names])
        outputs = list(zip(tags, targets.classes, strict=True))
        fields = [(f"prediction{tag}", pa.array(classes).type) for tag, classes in outputs]
        for tag, classes in outputs if self.proba else ():
            fields += [(f"probability{tag}_{label}", pa.float64()) for label in classes]
        return pa.schema(fields)

    def predict(self, features: pd.DataFrame) -> list[pa.Array]:
        predictor, targets = self.predictor, self.predictor.forest.schema.targets
        decoded = targets.decode(predictor.sums(features), predictor.forest.n_trees)
        if isinstance(targets, Labels):
            pairs = zip(targets.classes, decoded, strict=True)
            found = [classes[shares.argmax(axis=1)] for classes, shares in pairs]
            found += [column for shares in decoded for column in shares.T] if self.proba else []
        else:
            found = list(np.transpose(decoded))
            if self.quantiles:
                found += list(predictor.quantiles(features, np.array(self.quantiles)).T)
        return [pa.array(*pair) for pair in zip(found, self._made().types, strict=True)]


def predict_partition(partition: FilePartition, output: OutputColumns) -> tuple[pa.Table, Drift]:
    table = partition.read([*output.kept, *output.features])
    features = as_frame(table.select(range(len(output.kept), table.num_columns)))
    columns = table.columns[: len(output.kept)] + output.predict(features)
    names = [request.name for request in output.kept] + output._made().names
    return pa.table(columns, names), Drift.of(features, output.predictor.forest.schema)


def predict_to_file(order: tuple[FilePartition, str], output: OutputColumns) -> Drift:
    table, drift = predict_partition(order[0], output)
    write_part(table, order[1])
    return drift
