"""What became of each trial, and the table of them all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum

import pandas as pd

from distrf.tuning.space import Values


class TrialState(StrEnum):
    FINISHED = "finished"
    OVER_MEMORY = "over max_memory"
    OVER_TIME = "over max_time"
    FAILED = "failed"


@dataclass
class Trial:
    """After `values`, the fields are the table's columns."""

    values: Values
    score: float = math.nan
    seconds: float = 0.0
    peak_bytes: int = 0  # the greater of the forest, and the most that any one device held
    forest_bytes: int = 0
    state: TrialState = TrialState.OVER_TIME  # until it comes to an end of its own
    error: str = ""

    def __str__(self) -> str:
        outcome = f"{self.score:.5g}" if self.state == TrialState.FINISHED else self.state
        values = ", ".join(f"{name}={value!r}" for name, value in self.values.items())
        return f"{outcome} in {self.seconds:.1f} s with {values}"


def as_table(trials: Sequence[Trial], defaults: Values) -> pd.DataFrame:
    """A parameter's column holds objects if it mixes types, so that 1, 1.0 and None stay apart."""
    columns = {}
    for name in sorted({name for trial in trials for name in trial.values}):
        values = [trial.values.get(name, defaults[name]) for trial in trials]
        columns[name] = pd.Series(values, dtype=object if len({*map(type, values)}) > 1 else None)
    for field in fields(Trial)[1:]:
        columns[field.name] = pd.Series([getattr(trial, field.name) for trial in trials])
    columns["state"] = pd.Series([trial.state.value for trial in trials])
    return pd.DataFrame(columns).rename_axis("trial")
