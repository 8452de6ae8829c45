"""The columns that `distrf predict` makes of a part."""

from __future__ import annotations

import collections
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.cli.drift import Drift
from distrf.cli.reading.dataset import Part, Selection, as_frame
from distrf.cli.reading.wants import Want
from distrf.cli.writing import write_part
from distrf.cluster.predicting import here
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels
from distrf.training.predictor import Predictor


@dataclass(frozen=True)
class Scoring:
    predictor: Predictor
    features: tuple[Want, ...]
    kept: tuple[Want, ...]
    proba: bool
    quantiles: tuple[float, ...]

    def __post_init__(self) -> None:
        forest = self.predictor.forest
        if self.proba and not isinstance(forest.schema.targets, Labels):
            raise ValueError("--proba needs a classifier, and this model is a regressor.")
        if self.quantiles and forest.trees[0].leaf_targets is None:
            raise ValueError("--quantiles needs a regressor that was trained with --quantiles.")
        names = collections.Counter([want.name for want in self.kept] + self._made().names)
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

    def columns(self, features: pd.DataFrame) -> list[pa.Array]:
        predictor, targets = here(self.predictor), self.predictor.forest.schema.targets
        found: list[HostArray]
        if isinstance(targets, Labels):
            outputs = range(targets.n_outputs)
            shares = [predictor.probabilities(features, at, log=False) for at in outputs]
            found = [targets.classes[at][shares[at].argmax(axis=1)] for at in outputs]
            found += [column for own in shares for column in own.T] if self.proba else []
        else:
            found = list(predictor.predictions(features).reshape(-1, targets.n_outputs).T)
            if self.quantiles:
                found += list(predictor.quantiles(features, np.array(self.quantiles)).T)
        return [pa.array(*pair) for pair in zip(found, self._made().types, strict=True)]


def score(part: Part, scoring: Scoring) -> tuple[pa.Table, Drift]:
    table = part.read([*scoring.kept, *scoring.features])
    features = as_frame(table.select(range(len(scoring.kept), table.num_columns)))
    columns = table.columns[: len(scoring.kept)] + scoring.columns(features)
    names = [want.name for want in scoring.kept] + scoring._made().names
    return pa.table(columns, names), Drift.of(features, scoring.predictor.forest.schema)


def score_to_file(order: tuple[Part, str], scoring: Scoring) -> Drift:
    table, drift = score(order[0], scoring)
    write_part(table, order[1])
    return drift
