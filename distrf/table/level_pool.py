"""Collect surveys so that each level is held once, not once for every partition that has it."""

from __future__ import annotations

import collections
from dataclasses import replace

import numpy as np

from distrf.table.cells import Level
from distrf.table.columns import Column
from distrf.table.distinct import Distinct
from distrf.table.layout import Layout
from distrf.table.level_limits import require_small, text_bytes
from distrf.table.pile import Pile
from distrf.table.survey import Survey


class LevelPool:
    """An unordered column's levels all end up in one survey, which merges to the same layout.

    So do all distinct values.
    """

    def __init__(self, limits_levels: bool) -> None:
        self._limits_levels = limits_levels
        self._n_bytes: collections.Counter[int] = collections.Counter()  # of levels, by column
        self._distinct, self._listing = Pile(Distinct.merge), -1  # and the partition to get them
        self._surveys: dict[int, Survey] = {}
        self._wide: Survey | None = None  # whose layout and extremes the sparse ones share
        self._columns: dict[int, list[Column]] = {}  # of the surveys that have given up levels
        # By column and kind: the first partition that had levels, and all of them.
        self._levels: dict[tuple[int, str], tuple[int, set[Level]]] = {}

    def add(self, partition: int, survey: Survey) -> None:
        layout = survey.layout
        if survey.distinct is not None and survey.n_rows:
            self._distinct.add([survey.distinct])
            self._listing, survey = partition, replace(survey, distinct=None)
        if not layout.is_plain:
            columns = self._columns[partition] = list(layout.columns)
            for index, column in enumerate(columns):
                if column.levels and not column.ordered:
                    _, levels = self._levels.setdefault((index, column.kind), (partition, set()))
                    levels |= (new := set(column.levels) - levels)
                    if self._limits_levels:
                        self._n_bytes[index] += text_bytes(new)
                        require_small(layout.label(index), len(levels), self._n_bytes[index])
                    columns[index] = Column(column.kind, ())
            survey = replace(survey, layout=Layout(layout.names, ()))
        elif survey.n_stored is not None and survey.n_rows:
            wide = self._wide = self._wide or survey
            if layout == wide.layout:
                np.fmin(wide.extremes[0], survey.extremes[0], out=wide.extremes[0])
                np.fmax(wide.extremes[1], survey.extremes[1], out=wide.extremes[1])
                survey = replace(survey, layout=wide.layout, extremes=wide.extremes)
        self._surveys[partition] = survey

    def surveys(self) -> list[Survey]:
        """Return them in the order of their partitions."""
        for (index, _), (partition, levels) in self._levels.items():
            columns = self._columns[partition]
            columns[index] = replace(columns[index], levels=tuple(levels))
        for partition, columns in self._columns.items():
            bare = self._surveys[partition]
            layout = Layout(bare.layout.names, tuple(columns))
            self._surveys[partition] = replace(bare, layout=layout)
        if survey := self._surveys.get(self._listing):
            self._surveys[self._listing] = replace(survey, distinct=self._distinct.merged())
        return [self._surveys[partition] for partition in sorted(self._surveys)]
