"""The flags that say which rows to learn from, and what each column is for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer

from distrf.cli.cluster_flags import ClusterFlags
from distrf.cli.flags import (
    DataArgument,
    WeightOption,
    WhereOption,
)
from distrf.cli.forest_flags import ForestFlags
from distrf.cli.text_flags import TextFlags
from distrf.workflows.specs import (
    Problem,
)


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


@dataclass(frozen=True)
class DataFlags:
    data: DataArgument
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="The column to predict. Repeatable.")
    ]
    task: Annotated[
        Task | None, typer.Option(help="Needed if the target holds whole numbers beyond 0 and 1.")
    ] = None
    drop: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out. Repeatable.")
    ] = None
    weight: WeightOption = None
    where: WhereOption = None
    holdout: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="Score on random rows, kept out of the fit."),
    ] = None
    validation: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Score on other data, as rows ordered in time need."),
    ] = None
    validation_where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="As --where, for the validation data.")
    ] = None

    def problem(self, text: TextFlags, forest: ForestFlags, cluster: ClusterFlags) -> Problem:
        own: dict[str, Any] = dict(vars(self))
        own |= {"task": self.task and self.task.value, "drop": self.drop or []}
        return Problem(
            targets=own.pop("target"),
            **own,
            text=text.options(),
            parameters=forest.parameters(),
            extra_trees=forest.extra_trees,
            warm_start=forest.warm_start,
            device=cluster.device.value,
        )
