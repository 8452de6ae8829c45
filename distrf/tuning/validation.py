"""Rows that trials are scored on. They are binned once, and lazy ones stay on the workers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from distrf.cluster.predicting import here
from distrf.cluster.session import Session
from distrf.cluster.source import DaskSource, shared, task
from distrf.engines.opening import open_engine
from distrf.engines.stop import Stop
from distrf.table.adapters import Partition, feature_names
from distrf.table.arrays import to_host
from distrf.table.schema import Schema
from distrf.table.targets import Scale, as_numbers, require_finite
from distrf.training.driver import OutOfBagSums
from distrf.training.predictor import Predictor
from distrf.training.settings import Resources
from distrf.training.source import Source, spans_of
from distrf.training.steps import assign_bins

# So that Dask sends each forest to the pieces, and can spill them.
sizeof.register(Partition)(lambda piece: sizeof([piece.features, piece.targets, piece.weights]))


class BadValidationError(ValueError):
    """The validation rows cannot be read, whatever the trial."""


def require_alike(validation: Source, training: Source) -> None:
    own, wanted = (feature_names(source.template) for source in (validation, training))
    if own is not None and wanted is not None and own != wanted:
        raise ValueError(f"The validation X has the columns {own}, and X has {wanted}.")
    for part, found, needed in (
        ("X", validation.template.shape[1], training.template.shape[1]),
        ("y", validation.n_outputs, training.n_outputs),
    ):
        if found != needed:
            raise ValueError(f"The validation {part} has {found} columns, and {part} has {needed}.")


class Validation:
    """`session` is that of the cluster which the search runs on, if any."""

    def __init__(self, source: Source, session: Session | None, stop: Stop) -> None:
        self._source, self._stop = source, stop
        self._session = session if isinstance(source, DaskSource) else None
        self._schema: Schema | None = None
        self._pieces: list[Any] = []  # partitions whose features are bins, or futures of them
        if self._session and isinstance(source, DaskSource):
            self._spans = spans_of(source.count_with(self._session.evaluate))
        else:
            self._spans = spans_of(source.count(stop))
        if self._spans[-1].stop == 0:
            raise ValueError("The validation data has no rows.")

    def sums(self, predictor: Predictor) -> OutOfBagSums:
        """Every tree votes on every row."""
        if predictor.forest.schema is not self._schema:
            self._bin(predictor.forest.schema, predictor.resources)
        if self._session:
            forest = shared(predictor, "forest")
            self._session.note_progress()
            parts = self._session.evaluate(
                [task(_add_leaves, "validate", piece, forest) for piece in self._pieces]
            )
        else:
            parts = []
            for piece in self._pieces:
                self._stop.check()
                parts.append(_add_leaves(piece, predictor))
        sums = np.concatenate([part.features for part in parts])
        by_output = zip(*(part.targets for part in parts), strict=True)
        weights = [part.weights for part in parts if part.weights is not None]
        return OutOfBagSums(
            sums,
            np.full((len(sums), 1), predictor.forest.n_trees),
            tuple(map(np.concatenate, by_output)),
            np.concatenate(weights) if weights else None,
        )

    def _bin(self, schema: Schema, resources: Resources) -> None:
        common, spans = (schema, resources, self._session is not None), self._spans
        if self._session and isinstance(self._source, DaskSource):
            self._session.release(self._pieces)
            tasks = self._source.tasks(_bin, "bin-validation", common, spans)
            self._pieces = self._session.compute(_with_rows(tasks, spans))
        else:
            self._pieces = _with_rows(self._source.map(_bin, common, spans), spans)
        self._schema = schema


def _with_rows(pieces: list[Any], spans: list[range]) -> list[Any]:
    return [piece for piece, span in zip(pieces, spans, strict=True) if span]


def _bin(partition: Partition, common: tuple[Schema, Resources, bool], span: range) -> Partition:
    schema, resources, on_worker = common
    targets = tuple(map(to_host, partition.targets))
    try:
        if isinstance(schema.targets, Scale):
            targets = tuple(map(as_numbers, targets))
        for column in targets:
            require_finite(column, span.start)
        with open_engine(replace(resources, device="cpu").handle(on_worker)) as engine:
            bins = assign_bins(engine, partition.features, schema)
    except ValueError as error:
        raise BadValidationError(f"In the validation data: {error}") from error
    return Partition(bins, targets, partition.weights)


def _add_leaves(piece: Partition, predictor: Predictor) -> Partition:
    """The targets come back beside the sums, so a piece that Dask makes afresh still pairs them."""
    return replace(piece, features=here(predictor).leaf_sums(piece.features))
