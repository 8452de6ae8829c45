"""Rows that trials are scored on. They are binned once, and lazy ones stay on the workers."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from distrf.engines.opening import open_engine
from distrf.host import on_worker
from distrf.table.adapters import feature_names
from distrf.table.arrays import to_host
from distrf.table.partition import Partition
from distrf.table.schema import Schema
from distrf.table.targets import Scale, as_numbers, require_finite
from distrf.training.driver import LeafSums
from distrf.training.mapping import Mapper
from distrf.training.passes import assign_bins
from distrf.training.predictor import Predictor
from distrf.training.settings import Resources
from distrf.training.source import Source

Binned: TypeAlias = tuple[
    int, Partition
]  # its first row's number, and rows whose features are bins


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
    def __init__(self, source: Source, mapper: Mapper) -> None:
        self._source = source
        self._mapper = mapper if source.is_lazy else Mapper(mapper.stop)
        self._schema: Schema | None = None
        self._binned: list[Any] = []  # partitions whose features are bins, as the mapper keeps them
        self._spans = mapper.spans(source)
        if self._spans[-1].stop == 0:
            raise ValueError("The validation data has no rows.")

    def sums(self, predictor: Predictor) -> LeafSums:
        """Every tree votes on every row."""
        if predictor.forest.schema is not self._schema:
            self._bin(predictor.forest.schema, predictor.resources)
        found = self._mapper.map("validate", _add_leaves, self._binned, predictor, read=_as_it_is)
        by_start = dict(itertools.chain.from_iterable(found))
        parts = [by_start[start] for start in sorted(by_start)]
        sums = np.concatenate([part.features for part in parts])
        by_output = zip(*(part.targets for part in parts), strict=True)
        weights = [part.weights for part in parts if part.weights is not None]
        return LeafSums(
            sums,
            np.full((len(sums), 1), predictor.forest.n_trees),
            tuple(map(np.concatenate, by_output)),
            np.concatenate(weights) if weights else None,
        )

    def _bin(self, schema: Schema, resources: Resources) -> None:
        self._mapper.release(self._binned)
        common, spans = (schema, resources), self._spans
        try:
            self._binned = self._mapper.keep(self._source, "bin-validation", _bin, common, spans)
        except ValueError as error:
            raise BadValidationError(f"In the validation data: {error}") from error
        self._schema = schema


def _bin(partition: Partition, common: tuple[Schema, Resources], span: range) -> Binned:
    schema, resources = common
    targets = tuple(map(to_host, partition.targets))
    if isinstance(schema.targets, Scale):
        targets = tuple(map(as_numbers, targets))
    for column in targets:
        require_finite(column, span.start)
    with open_engine(replace(resources, device="cpu").handle(on_worker())) as engine:
        bins = assign_bins(engine, partition.features, schema)
    return span.start, Partition(bins, targets, partition.weights)


def _as_it_is(binned: list[Binned], _predictor: Predictor) -> list[Binned]:
    """Binned rows need no reading, and saying so keeps their prediction in the calling thread."""
    return binned


def _add_leaves(binned: list[Binned], predictor: Predictor) -> list[Binned]:
    """The targets come back beside the sums, so rows that Dask reads again still pair up."""
    return [
        (start, replace(rows, features=predictor.sums_of_bins(rows.features)))
        for start, rows in binned
        if rows.n_rows
    ]
