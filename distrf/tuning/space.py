"""The parameters that a search varies, and the values that each may take."""

from __future__ import annotations

import difflib
import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Values: TypeAlias = dict[str, Any]  # of parameters, by name

# These say where and how a fit runs, or what it keeps beside its trees.
FIXED = frozenset(
    {"checkpoint", "client", "device", "max_memory", "max_time", "n_jobs", "n_streams"}
    | {"oob_importance", "oob_score", "quantiles", "verbose", "warm_start", "workers"}
)
# Whether a value of one of these is valid depends on the value of another.
COUPLED = ("bootstrap", "max_samples", "n_estimators", "row_groups")


@dataclass(frozen=True)
class Choices:
    values: list[Any]

    @property
    def landmarks(self) -> list[Any]:
        return self.values

    def suggest(self, trial: Any, name: str) -> Any:
        """Optuna is given positions, since it would take 1 for 1.0, and warn of a dict."""
        return self.values[trial.suggest_categorical(name, range(len(self.values)))]


@dataclass(frozen=True)
class Range:
    """Includes both ends. It is of whole numbers if both are."""

    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None

    @property
    def landmarks(self) -> list[Any]:
        return [self.low, self.high]

    def suggest(self, trial: Any, name: str) -> int | float:
        if isinstance(self.low, int):
            return trial.suggest_int(name, self.low, self.high, step=self.step or 1, log=self.log)
        return trial.suggest_float(name, self.low, self.high, step=self.step, log=self.log)


class Space:
    """A user's `space`, for an estimator that has the parameters `known`."""

    def __init__(self, given: Any, known: Collection[str]) -> None:
        self._known = known
        self._function = given if callable(given) else None
        self._dimensions: dict[str, Choices | Range] = {}
        if self._function:
            return
        if not isinstance(given, Mapping):
            raise TypeError(
                "space must be a dict by parameter name, or a function of an Optuna trial, "
                f"not {given!r}."
            )
        if not given:
            raise ValueError("space has no parameter to search.")
        self._check_names(given)
        self._dimensions = {name: _dimension(name, given[name]) for name in sorted(given)}

    def suggest(self, trial: Any) -> Values:
        if self._function is None:
            return {name: own.suggest(trial, name) for name, own in self._dimensions.items()}
        values = self._function(trial)
        if not isinstance(values, Mapping):
            raise TypeError(f"space must return a dict of parameters, not {values!r}.")
        self._check_names(values)
        return dict(values)

    def check(self, read: Callable[[Values], object]) -> None:
        """Raise what `read` does for a choice, or an end of a range, that no trial could use."""
        landmarks = {name: own.landmarks for name, own in self._dimensions.items()}
        coupled = {name: landmarks[name] for name in COUPLED if name in landmarks}
        for name, values in landmarks.items():
            for value in values:
                around = coupled | {name: [value]}
                settings = itertools.product(*around.values())
                _require_one(read, (dict(zip(around, own, strict=True)) for own in settings))

    def _check_names(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self._known:
                close = difflib.get_close_matches(str(name), set(self._known) - FIXED, 1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise ValueError(f"space names {name!r}, which the estimator does not have.{hint}")
            if name == "monotonic_cst":
                raise ValueError(f"{name} holds for every trial, so it cannot be searched.")
            if name in FIXED:
                raise ValueError(f"{name} does not change a score, so it cannot be searched.")


def _require_one(read: Callable[[Values], object], settings: Iterable[Values]) -> None:
    errors = []
    for values in settings:
        try:
            read(values)
        except ValueError as error:
            errors.append(error)
        else:
            return
    raise errors[0]


def _dimension(name: str, given: Any) -> Choices | Range:
    from optuna import distributions

    if isinstance(given, distributions.IntDistribution | distributions.FloatDistribution):
        return Range(given.low, given.high, given.log, given.step)
    if isinstance(given, distributions.CategoricalDistribution):
        return Choices(list(given.choices))
    if isinstance(given, list | range | np.ndarray) and len(given):
        return Choices(given.tolist() if isinstance(given, np.ndarray) else list(given))
    if isinstance(given, tuple) and len(given) >= 2 and all(map(_is_finite, given[:2])):
        low, high, *scale = given
        if scale in ([], ["log"]):
            return _range(name, low, high, bool(scale))
    raise ValueError(
        f"space[{name!r}] must be a list of choices, a range such as (1, 50) or (1, 50, 'log'), "
        f"or an Optuna distribution, not {given!r}."
    )


def _range(name: str, low: Any, high: Any, log: bool) -> Range:
    if low > high:
        raise ValueError(f"The range of {name} starts at {low}, which is above its end, {high}.")
    if log and low <= 0:
        raise ValueError(f"The range of {name} is logarithmic, so it must start above 0.")
    kind = int if all(isinstance(end, numbers.Integral) for end in (low, high)) else float
    return Range(kind(low), kind(high), log)


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
