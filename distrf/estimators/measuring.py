"""Predict a source's rows where they lie, and bring the predictions back beside the truth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distrf.estimators.scoring import LabelTypeError, Predictions
from distrf.table import drift
from distrf.table.arrays import to_host
from distrf.table.coded_labels import python_labels
from distrf.table.drift import Drift
from distrf.table.partition import Partition
from distrf.table.targets import Labels, Scale, as_numbers, require_finite
from distrf.training.driver import LeafSums
from distrf.training.mapping import Mapper
from distrf.training.predictor import Predictor
from distrf.training.source import Source


def measure(predictor: Predictor, source: Source, mapper: Mapper, in_full: bool) -> Predictions:
    """`in_full` keeps the probabilities, and warns of columns that have drifted since training."""
    spans = mapper.spans(source)
    if spans[-1].stop == 0:
        raise ValueError("X has no rows to score.")
    common = predictor, in_full, source.target_names if in_full else None
    parts = mapper.over(source, "score", _measure_partition, common, spans)
    drift.warn_of([own for _, own in parts if own], predictor.forest.schema)
    found = Predictions.join([own for own, _ in parts])
    if found.weights is not None and not found.weights.any():
        raise ValueError("The weights must be finite, not negative, and not all 0.")
    return found


def _measure_partition(
    partition: Partition, common: tuple[Predictor, bool, Sequence[str] | None], span: range
) -> tuple[Predictions, Drift | None]:
    predictor, in_full, names = common
    schema, targets = predictor.forest.schema, tuple(map(to_host, partition.targets))
    for column in map(as_numbers, targets) if isinstance(schema.targets, Scale) else targets:
        require_finite(column, span.start)
    sums = to_host(predictor.sums(partition.features))
    votes = np.full((len(sums), 1), predictor.forest.n_trees)
    try:
        found = Predictions.of(
            schema.targets, LeafSums(sums, votes, targets, partition.weights), in_full
        )
    except LabelTypeError:
        assert isinstance(schema.targets, Labels)
        for name, column, classes in zip(
            names or (), targets, schema.targets.classes, strict=False
        ):
            label, known = (python_labels(np.asarray(own[:1]))[0] for own in (column, classes))
            if isinstance(label, str) != isinstance(known, str):
                raise ValueError(
                    f"Column {name!r} has values such as {label!r}, and the model's classes are "
                    f"such as {known!r}."
                ) from None
        raise
    return found, Drift.of(partition.features, schema.layout) if in_full else None
