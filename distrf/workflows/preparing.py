"""Open a problem's files and make its estimator, finding every mistake that precedes a fit."""

from __future__ import annotations

from dataclasses import dataclass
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

_ESTIMATORS = {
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
    roles = _roles(problem, data, earlier)
    rows, unseen = LabelledRows.select(data, roles, problem.where, mapper), None
    if earlier is None:
        task = problem.task or infer_task(rows, mapper)
        model = _ESTIMATORS[task, problem.extra_trees](random_state=0)
    else:  # the limits were that fit's
        model = earlier.set_params(max_time=None, max_memory=None, warm_start=True)
    given = _parameters(problem, rows)
    if foreign := sorted(given.keys() - model.get_params().keys()):
        raise ValueError(f"--{foreign[0].replace('_', '-')} is not for a {type(model).__name__}.")
    model.set_params(**given, device=problem.device, client=mapper.client)
    if problem.validation:
        other, asked = Dataset(problem.validation, problem.text), roles.as_in(rows.selection)
        unseen = LabelledRows.select(other, asked, problem.validation_where, mapper)
    elif problem.holdout:
        rows, unseen = rows.split(problem.holdout, model.random_state or 0)
    return Prepared(model, rows, unseen)


def _roles(problem: Problem, data: Dataset, earlier: Any) -> ColumnRoles:
    categorical = problem.parameters.get("categorical_features") or []
    others = [*problem.targets, *problem.drop, *filter(None, [problem.weight])]
    data.require([*others, *categorical])
    weight = ColumnRequest(problem.weight, kind="number") if problem.weight else None
    if earlier is not None:
        schema = earlier.forest_.schema
        targets = targets_of(schema, problem.targets)
        return ColumnRoles(features_of(schema, data, others), targets, weight)

    def request(name: str, has_labels: bool = False) -> ColumnRequest:
        return ColumnRequest(name, "category" if has_labels or name in categorical else "value")

    features = tuple(request(name) for name in data.own_names if name not in others)
    if not features:
        raise ValueError(f"{data.name} has no column left to learn from.")
    are_classes = problem.task == "classification"
    targets = tuple(request(name, are_classes) for name in problem.targets)
    return ColumnRoles(features, targets, weight)


def _parameters(problem: Problem, rows: LabelledRows) -> dict[str, Any]:
    """Return the problem's parameters as the estimator takes them."""
    values = dict(problem.parameters)
    if isinstance(weights := values.get("class_weight"), dict):
        target = rows.selection.types[rows.roles.targets[0]]
        values["class_weight"] = {
            _label(text, weights[text], target): weights[text] for text in weights
        }
    if categorical := values.get("categorical_features"):
        features = {request.name for request in rows.roles.features}
        values["categorical_features"] = [name for name in categorical if name in features]
    return values


def _label(text: str, weight: float, target: pa.DataType) -> Any:
    try:
        return pa.array([text]).cast(target)[0].as_py()
    except (ValueError, pa.ArrowException):
        raise bad_class_weight(f"{text}={weight:g}") from None
