"""The spec that trains an estimator, from the arguments of `distrf.submit`."""

from __future__ import annotations

import datetime
import decimal
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from distrf.files.options import TextOptions
from distrf.workflows.preparing import ESTIMATORS
from distrf.workflows.specs import Problem, TrainSpec

_NOT_THE_FORESTS = ("client", "device", "verbose", "warm_start")


def train_spec(
    estimator: Any, output: Any, rows: dict[str, Any], reading: dict[str, Any]
) -> TrainSpec:
    """`rows` has `submit`'s arguments about the data, and `reading` those of `read_table`."""
    known = {"columns", "categorical", *(own.name for own in fields(TextOptions))}
    if unknown := sorted(reading.keys() - known):
        is_parameter = hasattr(estimator, unknown[0])
        advice = " Set the forest's parameters on the estimator." if is_parameter else ""
        raise TypeError(f"submit takes no argument {unknown[0]!r}.{advice}")
    forest = _forest(estimator)
    given = rows | reading | {"output": output}
    for name in ["data", "output"] + ["validation"] * (given["validation"] is not None):
        if not isinstance(given[name], str | os.PathLike):
            raise TypeError(
                f"{name} must be a path or a URL that the workers can reach, not a "
                f"{type(given[name]).__name__}."
            )
    for name in ("target", "drop", "columns", "categorical", "missing"):
        given[name] = _names(name, given.get(name))
    given = {name: _as_json(f"The argument {name}", value) for name, value in given.items()}
    if not given["target"] or given["columns"] == []:
        raise ValueError(f"{'columns' if given['target'] else 'target'} must name a column.")
    output, targets = given.pop("output"), given.pop("target")
    given |= {name: given[name] or [] for name in ("drop", "categorical")}
    try:
        text = {own.name: given.pop(own.name, own.default) for own in fields(TextOptions)}
        problem = Problem(**given, **forest, targets=targets, text=TextOptions(**text))
    except ValueError as error:
        as_keywords = re.sub(r"--([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
        raise ValueError(as_keywords) from None
    return TrainSpec(problem, output)


def _forest(estimator: Any) -> dict[str, Any]:
    """Return the fields of a Problem that say which forest to grow."""
    kinds = [kind for kind, cls in ESTIMATORS.items() if type(estimator) is cls]
    if not kinds:
        names = ", ".join(f"distrf.{cls.__name__}" for cls in ESTIMATORS.values())
        raise TypeError(f"estimator must be one of {names}, not {estimator!r}.")
    if estimator.warm_start and hasattr(estimator, "forest_"):
        raise ValueError(
            "The parameter warm_start would send the fitted forest with the job. Save it, and use "
            "distrf train --warm-start MODEL --detach."
        )
    # As a spec leaves them: random_state is 0 there, unless it is given.
    defaults = type(estimator)(random_state=0).get_params(deep=False)
    parameters = {}
    for name, value in estimator.get_params(deep=False).items():
        if name not in _NOT_THE_FORESTS:
            value = _with_text_keys(value) if name == "class_weight" else value
            if repr(value := _as_json(f"The parameter {name}", value)) != repr(defaults[name]):
                parameters[name] = value
    device, (task, extra_trees) = _as_json("The parameter device", estimator.device), kinds[0]
    return {"task": task, "extra_trees": extra_trees, "parameters": parameters, "device": device}


def _with_text_keys(weights: Any) -> Any:
    """Spell the classes of a `class_weight` as `--class-weight` takes them."""
    if isinstance(weights, list | tuple):
        return [*map(_with_text_keys, weights)]
    if not isinstance(weights, Mapping):
        return weights
    return {_spelt(label): weight for label, weight in weights.items()}


def _spelt(label: Any) -> Any:
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    plain = int, float, np.number, np.bool_, np.datetime64, datetime.date, decimal.Decimal
    return str(label) if isinstance(label, plain) else label


def _names(argument: str, value: Any) -> list[str] | None:
    if value is None:
        return None
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be text, or a list of texts, not {value!r:.80}.")
    return names


def _as_json(what: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_json(what, own) for key, own in value.items()}
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_as_json(what, own) for own in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(f"{what} cannot be part of a job, because {value!r:.80} cannot be JSON.")
