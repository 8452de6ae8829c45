"""Open a problem's files and make its estimator, finding every mistake that precedes a fit."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from distrf.estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
from distrf.estimators.loading import load
from distrf.estimators.regressors import ExtraTreesRegressor, RandomForestRegressor
from distrf.files.column_requests import ColumnRequest
from distrf.files.dataset import Dataset
from distrf.training.mapping import Mapper
from distrf.workflows.labelled_rows import ColumnRoles, LabelledRows, features_of, targets_of
from distrf.workflows.specs import Problem, bad_class_weight
from distrf.workflows.task_inference import infer_task

ESTIMATORS = {
    ("classification", False): RandomForestClassifier,
    ("classification", True): ExtraTreesClassifier,
    ("regression", False): RandomForestRegressor,
    ("regression", True): ExtraTreesRegressor,
}


@dataclass(frozen=True)
class Prepared:
    model: Any  # not yet fitted, unless it is to be warm-started
    training: LabelledRows
    unseen: LabelledRows | None  # to score on


def prepare(problem: Problem, mapper: Mapper) -> Prepared:
    earlier = load(problem.warm_start) if problem.warm_start else None
    data = Dataset(problem.data, problem.text)
    problem = _as_spelt_in(data, problem)
    roles = _roles(problem, data, earlier)
    rows, unseen = LabelledRows.select(data, roles, problem.where, mapper), None
    if earlier is None:
        task = problem.task or infer_task(rows, mapper)
        model = ESTIMATORS[task, problem.extra_trees](random_state=0)
    else:  # the limits were that fit's
        model = earlier.set_params(max_time=None, max_memory=None, warm_start=True)
    given = _parameters(problem, data, rows)
    if foreign := sorted(given.keys() - model.get_params().keys()):
        raise ValueError(f"--{foreign[0].replace('_', '-')} is not for a {type(model).__name__}.")
    model.set_params(**given, device=problem.device, client=mapper.client)
    if problem.validation:
        other, asked = Dataset(problem.validation, problem.text), roles.as_in(rows.selection)
        unseen = LabelledRows.select(other, asked, problem.validation_where, mapper)
    elif problem.holdout:
        rows, unseen = rows.split(problem.holdout, model.random_state or 0)
    return Prepared(model, rows, unseen)


def _as_spelt_in(data: Dataset, problem: Problem) -> Problem:
    """Return the problem with its columns named as in the files, and so as in the model."""
    chosen = problem.parameters.get("categorical_features") or []
    if not isinstance(chosen, list):
        raise ValueError(f"The parameter categorical_features must be a list, not {chosen!r}.")
    others = data.find([*problem.targets, *problem.drop, *filter(None, [problem.weight])])
    columns = problem.columns and data.find(problem.columns)
    features = [name for name in columns or data.own_names if name not in others]
    categorical = [*dict.fromkeys([*_by_name(chosen, features), *problem.categorical])]
    names = [*problem.targets, *problem.drop, *filter(None, [problem.weight]), *categorical]
    spelt = dict(zip(names, data.find(names), strict=True))
    respelt = {"categorical_features": [spelt[name] for name in categorical]} if categorical else {}
    return replace(
        problem,
        targets=[spelt[name] for name in problem.targets],
        drop=[spelt[name] for name in problem.drop],
        weight=problem.weight and spelt[problem.weight],
        parameters=problem.parameters | respelt,
        columns=columns,
    )


def _by_name(chosen: list[Any], features: list[str]) -> list[str]:
    """Return the names of the features that a list of names or indexes, or a mask, picks."""
    if chosen and all(isinstance(own, bool) for own in chosen) and len(chosen) == len(features):
        return [*itertools.compress(features, chosen)]
    by_index = dict(enumerate(features))
    names: list[Any] = [by_index.get(own, own) if type(own) is int else own for own in chosen]
    if unknown := [name for name in names if not isinstance(name, str)]:
        raise ValueError(f"categorical_features has {unknown}, for {len(features)} features.")
    return names


def _roles(problem: Problem, data: Dataset, earlier: Any) -> ColumnRoles:
    """Return the requests for the features, targets and weight, as any `earlier` model has them."""
    categorical = problem.parameters.get("categorical_features") or []
    others = [*problem.targets, *problem.drop, *filter(None, [problem.weight])]
    weight = ColumnRequest(problem.weight, kind="number") if problem.weight else None
    if earlier is not None:
        schema = earlier.forest_.schema
        targets = targets_of(schema, problem.targets)
        return ColumnRoles(features_of(schema, data, others), targets, weight)

    def request(name: str, has_labels: bool = False) -> ColumnRequest:
        return ColumnRequest(name, "category" if has_labels or name in categorical else "value")

    names = dict.fromkeys(problem.columns or data.own_names)
    features = tuple(request(name) for name in names if name not in others)
    if not features:
        raise ValueError(f"{data.name} has no column left to learn from.")
    are_classes = problem.task == "classification"
    targets = tuple(request(name, are_classes) for name in problem.targets)
    return ColumnRoles(features, targets, weight)


def _parameters(problem: Problem, data: Dataset, rows: LabelledRows) -> dict[str, Any]:
    """Return the problem's parameters as the estimator takes them."""
    values = dict(problem.parameters)
    weights = values.get("class_weight")
    types = [rows.selection.stored_types[target] for target in rows.roles.targets]
    if isinstance(weights, dict):
        values["class_weight"] = _by_label(weights, types[0])
    elif isinstance(weights, list) and len(weights) == len(types):
        values["class_weight"] = [*map(_by_label, weights, types)]
    spelt = data.find_each(request.name for request in rows.roles.features)
    in_model = {in_files: name for name, in_files in spelt.items()}
    if categorical := values.get("categorical_features"):
        values["categorical_features"] = [in_model[own] for own in categorical if own in in_model]
    if isinstance(directions := values.get("monotonic_cst"), dict):
        names = [in_model.get(name, name) for name in data.find(list(directions))]
        values["monotonic_cst"] = dict(zip(names, directions.values(), strict=True))
    return values


def _by_label(weights: dict[str, float], target: pa.DataType) -> dict[Any, float]:
    return {_label(text, weight, target): weight for text, weight in weights.items()}


def _label(text: str, weight: float, target: pa.DataType) -> Any:
    """Return the class that a key of `--class-weight` spells."""
    try:
        return pa.array([text]).cast(target)[0].as_py()
    except (ValueError, pa.ArrowException):
        raise bad_class_weight(f"{text}={weight:g}") from None
