"""Rows with their targets, for training on or for scoring against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distrf.files.column_requests import ColumnRequest, kind_of
from distrf.files.dataset import Dataset, FilePartition, Selection
from distrf.lazy import cached_property
from distrf.table.adapters import as_weights
from distrf.table.arrays import HostArray
from distrf.table.coded_labels import target_column
from distrf.table.partition import Partition
from distrf.table.rows import held_out
from distrf.table.schema import Schema
from distrf.table.targets import Labels
from distrf.training.mapping import Mapper
from distrf.training.source import Source, spans_of


@dataclass(frozen=True)
class ColumnRoles:
    """Which columns are the features, the targets and the weight."""

    features: tuple[ColumnRequest, ...]
    targets: tuple[ColumnRequest, ...]
    weight: ColumnRequest | None

    @property
    def requests(self) -> list[ColumnRequest]:
        return [*self.features, *self.targets, *filter(None, [self.weight])]

    def as_in(self, selection: Selection) -> ColumnRoles:
        """Ask other data for the kinds that these columns turned out to have."""

        def typed(requests: Sequence[ColumnRequest]) -> tuple[ColumnRequest, ...]:
            return tuple(
                replace(request, kind=kind_of(selection.types[request])) for request in requests
            )

        return ColumnRoles(typed(self.features), typed(self.targets), self.weight)


@dataclass(frozen=True)
class Holdout:
    """One side of a split that a row's number and the seed decide."""

    fraction: float
    seed: int
    is_held: bool

    def rows(self, span: range) -> HostArray:
        return np.flatnonzero(held_out(span, self.fraction, self.seed) == self.is_held)


@dataclass(frozen=True)
class LabelledPartition:
    """Reads one partition. `span` places its rows among all that pass the filter."""

    stored: FilePartition
    roles: ColumnRoles
    span: range | None = None
    holdout: Holdout | None = None

    def __call__(self, _inputs: object) -> Partition:
        roles = self.roles
        table = self.stored.read(roles.requests)
        if self.holdout and self.span is not None:
            table = table.take(self.holdout.rows(self.span))
        n_features = len(roles.features)
        others = table.select(range(n_features, table.num_columns))
        for request, column in zip(roles.requests[n_features:], others.columns, strict=True):
            if column.null_count or (pa.types.is_floating(column.type) and _has_nan(column)):
                quoted, file = request.name.replace('"', '""'), self.stored.file_with_gaps(request)
                raise ValueError(
                    f"Column {request.name!r} has missing values in {file}. "
                    f"To leave those rows out, pass --where '\"{quoted}\" IS NOT NULL'."
                )
        columns = [*map(_as_target, others.columns, others.column_names)]
        weights = as_weights(columns.pop(), len(table)) if roles.weight else None
        return Partition(table.select(range(n_features)), tuple(columns), weights)


def _as_target(column: pa.ChunkedArray, name: str) -> Any:
    """A decimal becomes the nearest float, by way of text, and a date becomes NumPy's."""
    if pa.types.is_decimal(column.type):
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_date(column.type):
        return column.to_pandas(date_as_object=False)
    return target_column(column, f"The target {name!r}")


def _has_nan(column: pa.ChunkedArray) -> bool:
    return bool(np.isnan(column.to_numpy()).any())


@dataclass(frozen=True)
class LabelledRows:
    selection: Selection
    roles: ColumnRoles
    spans: list[range]
    holdout: Holdout | None = None

    @classmethod
    def select(
        cls, data: Dataset, roles: ColumnRoles, where: str | None, mapper: Mapper
    ) -> LabelledRows:
        selection = data.select(roles.requests, where, mapper)
        if not sum(counts := selection.count(mapper)):
            passing = f" that pass {where!r}" if where else ""
            raise ValueError(f"{data.name} has no rows{passing}.")
        return cls(selection, roles, spans_of(counts))

    def split(self, fraction: float, seed: int) -> tuple[LabelledRows, LabelledRows]:
        kept, held = (
            replace(self, holdout=Holdout(fraction, seed, side)) for side in (False, True)
        )
        if not (sum(kept.counts()) and sum(held.counts())):
            raise ValueError(
                f"--holdout {fraction:g} of {self.spans[-1].stop} rows leaves one side with none."
            )
        return kept, held

    def counts(self) -> list[int]:
        return self._counts

    @cached_property
    def _counts(self) -> list[int]:
        return [len(self.holdout.rows(span) if self.holdout else span) for span in self.spans]

    def source(self) -> Source:
        """Partitions with no rows are left out."""
        roles, counts = self.roles, self.counts()
        readers = [
            LabelledPartition(stored, roles, span, self.holdout)
            for stored, span, n in zip(self.selection.partitions, self.spans, counts, strict=True)
            if n
        ]
        template = self.selection.empty(roles.features)
        names = tuple(request.name for request in roles.targets)
        return Source(template, len(names), names, True, [n for n in counts if n], readers)


def features_of(schema: Schema, data: Dataset, others: Sequence[str]) -> tuple[ColumnRequest, ...]:
    """Ask for a model's features by name or, if it has no names, take the columns in order."""
    columns = schema.layout.columns
    names = schema.layout.names or [name for name in data.own_names if name not in others]
    if len(names) != len(columns):
        raise ValueError(
            f"The model was fitted on {len(columns)} columns without names, and {data.name} has "
            f"{len(names)}: {', '.join(map(repr, names))}."
        )
    return tuple(
        ColumnRequest(name, kind=column.kind) for name, column in zip(names, columns, strict=True)
    )


def targets_of(schema: Schema, names: Sequence[str]) -> tuple[ColumnRequest, ...]:
    targets = schema.targets
    if len(names) != targets.n_outputs:
        raise ValueError(f"The model has {targets.n_outputs} output(s); give as many --target.")
    examples = targets.classes if isinstance(targets, Labels) else [np.zeros(1)] * len(names)
    kinds = [kind_of(pa.array(example).type) for example in examples]
    return tuple(ColumnRequest(name, kind=kind) for name, kind in zip(names, kinds, strict=True))
