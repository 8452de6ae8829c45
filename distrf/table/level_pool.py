"""Collect surveys so that each level is held once, not once for every partition that has it."""

from __future__ import annotations

from dataclasses import replace

from distrf.table.cells import Level
from distrf.table.columns import Column
from distrf.table.layout import Layout
from distrf.table.survey import Survey


class LevelPool:
    """An unordered column's levels all end up in one survey, which merges to the same layout."""

    def __init__(self) -> None:
        self._surveys: dict[int, Survey] = {}
        self._columns: dict[int, list[Column]] = {}  # of the surveys that have given up levels
        # By column and kind: the first partition that had levels, and all of them.
        self._levels: dict[tuple[int, str], tuple[int, set[Level]]] = {}

    def add(self, partition: int, survey: Survey) -> None:
        layout = survey.layout
        if not layout.is_plain:
            columns = self._columns[partition] = list(layout.columns)
            for index, column in enumerate(columns):
                if column.levels and not column.ordered:
                    _, levels = self._levels.setdefault((index, column.kind), (partition, set()))
                    levels.update(column.levels)
                    columns[index] = Column(column.kind, ())
            survey = replace(survey, layout=Layout(layout.names, ()))
        self._surveys[partition] = survey

    def surveys(self) -> list[Survey]:
        """Return them in the order of their partitions."""
        for (index, _), (partition, levels) in self._levels.items():
            columns = self._columns[partition]
            columns[index] = replace(columns[index], levels=tuple(levels))
        for partition, columns in self._columns.items():
            survey = self._surveys[partition]
            layout = Layout(survey.layout.names, tuple(columns))
            self._surveys[partition] = replace(survey, layout=layout)
        return [self._surveys[partition] for partition in sorted(self._surveys)]
