"""Specs: what to read, what to do and where to write, as frozen records that turn into JSON.

The fields are the commands' flags, which docs/cli.md explains. A job store holds specs, so a field
can be added, with a default, but never renamed or removed.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from distrf.files.options import TextOptions

Task: TypeAlias = Literal["classification", "regression"]

DEFAULT_SPACE = {
    "max_features": {"range": [0.05, 1.0, "log"]},
    "max_samples": {"range": [0.3, 1.0]},
    "min_samples_leaf": {"range": [1, 50, "log"]},
}


@dataclass(frozen=True)
class Problem:
    """The rows to learn from, what each column is for, and the forest to grow."""

    data: str
    targets: list[str]
    task: Task | None = None
    drop: list[str] = field(default_factory=list)
    weight: str | None = None
    where: str | None = None
    holdout: float | None = None
    validation: str | None = None
    validation_where: str | None = None
    text: TextOptions = field(default_factory=TextOptions)
    # The estimator's. The keys of a `class_weight` are text, and are read as the target's type.
    parameters: dict[str, Any] = field(default_factory=dict)
    extra_trees: bool = False
    warm_start: str | None = None  # a model to add trees to
    device: str = "auto"
    # As `read_table` takes them.
    columns: list[str] | None = None
    categorical: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.holdout is not None and self.validation:
            raise ValueError("Give --holdout or --validation, not both.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise ValueError(f"--holdout must lie between 0 and 1, not at {self.holdout:g}.")
        if self.validation_where and not self.validation:
            raise ValueError("--validation-where needs --validation.")
        if len(named := [*self.targets, *filter(None, [self.weight])]) > len(set(named)):
            raise ValueError("A column can be only one --target, or the --weight.")

    @property
    def inputs(self) -> list[str]:
        return [self.data, *filter(None, [self.validation])]


@dataclass(frozen=True)
class TrainSpec:
    problem: Problem
    output: str
    plot: str | None = None
    verbose: bool = True


@dataclass(frozen=True)
class TuneSpec:
    problem: Problem
    output: str
    # By parameter, a list of choices or {"range": [low, high]}, perhaps with "log" after them.
    space: dict[str, Any] = field(default_factory=dict)
    n_trials: int = 20
    scoring: str | None = None
    verbose: bool = True


@dataclass(frozen=True)
class EvaluateSpec:
    model: str
    data: str
    targets: list[str] = field(default_factory=list)  # by default, as in training
    weight: str | None = None
    where: str | None = None
    plot: str | None = None
    text: TextOptions = field(default_factory=TextOptions)
    device: str = "auto"


@dataclass(frozen=True)
class PredictSpec:
    model: str
    data: str
    output: str
    keep: list[str] = field(default_factory=list)
    proba: bool = False
    quantiles: list[float] = field(default_factory=list)
    where: str | None = None
    text: TextOptions = field(default_factory=TextOptions)
    device: str = "auto"
    explain: int = 0  # reasons for each row
    plot: str | None = None

    def __post_init__(self) -> None:
        if self.plot and not self.explain:
            raise ValueError("--plot draws the reasons, so it needs --explain.")


@dataclass(frozen=True)
class ExportSpec:
    model: str
    output: str
    format: str | None = None  # by default, from the output's suffix
    dtype: str = "float32"


_KINDS: dict[str, Any] = {
    "train": TrainSpec,
    "tune": TuneSpec,
    "evaluate": EvaluateSpec,
    "predict": PredictSpec,
    "export": ExportSpec,
}
_RECORDS = {"problem": Problem, "text": TextOptions}  # by the name of the field that holds one


def kind_of(spec: Any) -> str:
    return next(name for name, cls in _KINDS.items() if isinstance(spec, cls))


def to_json(spec: Any) -> str:
    return json.dumps({"kind": kind_of(spec), **asdict(spec)})


def from_json(text: str) -> Any:
    values = json.loads(text)
    return _record(_KINDS[values.pop("kind")], values)


def _record(cls: Any, values: dict[str, Any]) -> Any:
    inner = {name: _record(_RECORDS[name], values[name]) for name in values.keys() & _RECORDS}
    return cls(**values | inner)


def bad_class_weight(text: str) -> ValueError:
    return ValueError(
        f"--class-weight takes balanced, balanced_subsample or CLASS=WEIGHT, not {text!r}."
    )
