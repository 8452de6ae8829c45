"""Rows with their targets, for training on or for scoring against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.cli.reading.dataset import Dataset, Part, Selection, as_frame
from distrf.cli.reading.wants import Want, kind_of
from distrf.cluster.mapping import Mapper
from distrf.cluster.source import DaskSource, task
from distrf.table.arrays import HostArray
from distrf.table.rows import held_out
from distrf.table.schema import Schema
from distrf.table.targets import Labels
from distrf.training.source import spans_of


@dataclass(frozen=True)
class Roles:
    features: tuple[Want, ...]
    targets: tuple[Want, ...]
    weight: Want | None

    @property
    def wants(self) -> list[Want]:
        return [*self.features, *self.targets, *filter(None, [self.weight])]

    def as_in(self, selection: Selection) -> Roles:
        """Ask other data for the kinds that these columns turned out to have."""

        def settled(wants: Sequence[Want]) -> tuple[Want, ...]:
            return tuple(replace(want, kind=kind_of(selection.types[want])) for want in wants)

        return Roles(settled(self.features), settled(self.targets), self.weight)


@dataclass(frozen=True)
class Holdout:
    """One side of a split that a row's number and the seed decide."""

    fraction: float
    seed: int
    is_held: bool

    def rows(self, span: range) -> HostArray:
        return np.flatnonzero(held_out(span, self.fraction, self.seed) == self.is_held)


@dataclass(frozen=True)
class Share:
    """A part's examples. `span` places its rows among all that pass the filter."""

    part: Part
    roles: Roles
    span: range | None = None
    holdout: Holdout | None = None

    def read(self) -> pd.DataFrame:
        table = self.part.read(self.roles.wants)
        if self.holdout and self.span is not None:
            table = table.take(self.holdout.rows(self.span))
        frame = as_frame(table)
        for want in self.roles.wants[len(self.roles.features) :]:
            if frame[want.name].isna().any():
                quoted = want.name.replace('"', '""')
                raise ValueError(
                    f"Column {want.name!r} has missing values in {self.part.piece.file}. To leave "
                    f"those rows out, pass --where '\"{quoted}\" IS NOT NULL'."
                )
        return frame


@dataclass(frozen=True)
class Examples:
    selection: Selection
    roles: Roles
    spans: list[range]
    holdout: Holdout | None = None

    @classmethod
    def select(cls, data: Dataset, roles: Roles, where: str | None, mapper: Mapper) -> Examples:
        selection = data.select(roles.wants, where, mapper)
        if not sum(counts := selection.count(mapper)):
            passing = f" that pass {where!r}" if where else ""
            raise ValueError(f"{data.name} has no rows{passing}.")
        return cls(selection, roles, spans_of(counts))

    def split(self, fraction: float, seed: int) -> tuple[Examples, Examples]:
        kept, held = (
            replace(self, holdout=Holdout(fraction, seed, side)) for side in (False, True)
        )
        if not (sum(kept.counts()) and sum(held.counts())):
            raise ValueError(
                f"--holdout {fraction:g} of {self.spans[-1].stop} rows leaves one side with none."
            )
        return kept, held

    def counts(self) -> list[int]:
        return [len(self.holdout.rows(span) if self.holdout else span) for span in self.spans]

    def shares(self) -> list[Share]:
        """Those that have rows."""
        parts = zip(self.selection.parts, self.spans, self.counts(), strict=True)
        return [Share(part, self.roles, span, self.holdout) for part, span, n in parts if n]

    def source(self) -> DaskSource:
        roles = self.roles
        frames = [task(share.read, "read") for share in self.shares()]
        template = as_frame(self.selection.empty(roles.features))
        others: list[Any] = [[want.name for want in roles.targets]]
        others += [roles.weight.name] if roles.weight else []
        return DaskSource.of_frames(frames, [n for n in self.counts() if n], template, *others)


def features_of(schema: Schema, data: Dataset, others: Sequence[str]) -> tuple[Want, ...]:
    """Ask for a model's features by name or, if it has no names, take the columns in order."""
    columns = schema.layout.columns
    names = schema.layout.names or [name for name in data.own_names if name not in others]
    if len(names) != len(columns):
        raise ValueError(
            f"The model was fitted on {len(columns)} columns without names, and {data.name} has "
            f"{len(names)}: {', '.join(map(repr, names))}."
        )
    return tuple(Want(name, kind=column.kind) for name, column in zip(names, columns, strict=True))


def targets_of(schema: Schema, names: Sequence[str]) -> tuple[Want, ...]:
    targets = schema.targets
    if len(names) != targets.n_outputs:
        raise ValueError(f"The model has {targets.n_outputs} output(s); give as many --target.")
    examples = targets.classes if isinstance(targets, Labels) else [np.zeros(1)] * len(names)
    kinds = [kind_of(pa.array(example).type) for example in examples]
    return tuple(Want(name, kind=kind) for name, kind in zip(names, kinds, strict=True))
