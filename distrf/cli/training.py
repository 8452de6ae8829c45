"""What `distrf train` does, in this process or as a job that a worker drives."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from distributed import Client

from distrf import locations
from distrf.cli import plotting, summaries
from distrf.cli.examples import Examples, Roles, features_of, targets_of
from distrf.cli.measuring import measure
from distrf.cli.parameters import ForestOptions
from distrf.cli.reading.dataset import Dataset
from distrf.cli.reading.options import TextOptions
from distrf.cli.reading.wants import Want
from distrf.cli.tasks import Task, infer_task
from distrf.cli.writing import require_apart, require_writable
from distrf.cluster.mapping import Mapper
from distrf.cluster.tracking import Tracker
from distrf.estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
from distrf.estimators.loading import load
from distrf.estimators.regressors import ExtraTreesRegressor, RandomForestRegressor
from distrf.training import checkpoint

_ESTIMATORS = {
    (Task.CLASSIFICATION, False): RandomForestClassifier,
    (Task.CLASSIFICATION, True): ExtraTreesClassifier,
    (Task.REGRESSION, False): RandomForestRegressor,
    (Task.REGRESSION, True): ExtraTreesRegressor,
}


@dataclass(frozen=True)
class Problem:
    """The rows to learn from, and what each column is for."""

    data: str
    targets: tuple[str, ...]
    task: Task | None
    drop: tuple[str, ...]
    weight: str | None
    where: str | None
    holdout: float | None
    validation: str | None
    validation_where: str | None
    text: TextOptions
    forest: ForestOptions
    device: str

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
class Prepared:
    model: Any  # not yet fitted, unless it is to be warm-started
    examples: Examples
    unseen: Examples | None  # to score on


def prepare(problem: Problem, mapper: Mapper) -> Prepared:
    """Read enough to find every mistake that can be found before the fit."""
    earlier = load(problem.forest.warm_start) if problem.forest.warm_start else None
    data = Dataset(problem.data, problem.text)
    roles = _roles(problem, data, earlier)
    examples, unseen = Examples.select(data, roles, problem.where, mapper), None
    if earlier is None:
        task = problem.task or infer_task(examples, mapper)
        model = _ESTIMATORS[task, problem.forest.extra_trees](random_state=0)
    else:
        model = earlier.set_params(max_time=None, max_memory=None)  # they were that fit's
    features = [want.name for want in roles.features]
    given = problem.forest.given(features, examples.selection.types[roles.targets[0]])
    if foreign := sorted(given.keys() - model.get_params().keys()):
        raise ValueError(f"--{foreign[0].replace('_', '-')} is not for a {type(model).__name__}.")
    model.set_params(**given, device=problem.device, client=mapper.client)
    if problem.validation:
        other, asked = Dataset(problem.validation, problem.text), roles.as_in(examples.selection)
        unseen = Examples.select(other, asked, problem.validation_where, mapper)
    elif problem.holdout:
        examples, unseen = examples.split(problem.holdout, model.random_state or 0)
    return Prepared(model, examples, unseen)


def _roles(problem: Problem, data: Dataset, earlier: Any) -> Roles:
    categorical = problem.forest.categorical_features or []
    others = [*problem.targets, *problem.drop, *filter(None, [problem.weight])]
    data.require([*others, *categorical])
    weight = Want(problem.weight, kind="number") if problem.weight else None
    if earlier is not None:
        schema = earlier.forest_.schema
        return Roles(features_of(schema, data, others), targets_of(schema, problem.targets), weight)

    def want(name: str, has_labels: bool = False) -> Want:
        return Want(name, "category" if has_labels or name in categorical else "value")

    features = tuple(want(name) for name in data.own_names if name not in others)
    if not features:
        raise ValueError(f"{data.name} has no column left to learn from.")
    are_classes = problem.task == Task.CLASSIFICATION
    return Roles(features, tuple(want(name, are_classes) for name in problem.targets), weight)


@dataclass(frozen=True)
class Training:
    problem: Problem
    output: str
    plot: str | None
    verbose: bool = True

    def check_outputs(self) -> None:
        require_writable(self.output, *self.problem.inputs)
        if folder := self.problem.forest.checkpoint:
            require_apart(f"{folder}/distrf-", *self.problem.inputs, flag="The checkpoint")
        if self.plot:
            plotting.require_drawable(self.plot)
            require_writable(self.plot, *self.problem.inputs, self.output, flag="--plot")

    def run(self, client: Client | None, tracker: Tracker | None) -> dict[str, Any]:
        """Fit, save and score, in that order so that no later fault costs the model."""
        mapper = Mapper(client, tracker.stop) if tracker else Mapper(client)
        announce: Callable[..., None] = tracker.update if tracker else lambda **_: None
        started = time.perf_counter()
        announce(step="read")
        prepared = prepare(self.problem, mapper)
        model = prepared.model.set_params(verbose=int(self.verbose))
        with checkpoint.held():
            model._fit(prepared.examples.source())
            announce(step="save")
            mapper.stop.check()
            self.save(model)
        summary = summaries.of_training(model, self.output, sum(prepared.examples.counts()))
        announce(step="evaluate", summary=summary)
        measured = prepared.unseen and measure(model, prepared.unseen, mapper)
        if measured:
            name = "validation" if self.problem.validation else "holdout"
            summary = summary | {"scores": summary["scores"] | {name: measured.scores()}}
        if self.plot:
            shown = measured or measure(model, prepared.examples, mapper)
            plotting.draw(self.plot, model, shown, is_unseen=shown is measured)
        summary = summary | {"seconds": time.perf_counter() - started}
        announce(step=None, summary=summary)
        return summary

    def save(self, model: Any) -> None:
        model._reading = self.problem.text.lasting()
        model.set_params(verbose=0, warm_start=False).save(self.output)

    def detached(self) -> Training:
        """Return this training as it must be to run elsewhere, with its paths spelt in full."""
        problem, forest = self.problem, self.problem.forest
        forest = replace(
            forest, checkpoint=_portable(forest.checkpoint), warm_start=_portable(forest.warm_start)
        )
        places = {name: _portable(getattr(problem, name)) for name in ("data", "validation")}
        problem = replace(problem, forest=forest, **places)
        return Training(problem, _portable(self.output), _portable(self.plot), verbose=False)

    def run_as_job(self, client: Client, tracker: Tracker) -> None:
        """A job always has a checkpoint, from which another worker can take it up."""
        self.check_outputs()
        if self.problem.forest.checkpoint:
            self.run(client, tracker)
            return
        folder = f"{self.output}.checkpoint"
        forest = replace(self.problem.forest, checkpoint=folder)
        files, path = locations.resolve(folder)
        try:
            replace(self, problem=replace(self.problem, forest=forest)).run(client, tracker)
            with contextlib.suppress(FileNotFoundError):
                files.rm(path, recursive=True)
        finally:
            if files.isdir(path) and not files.find(path):
                files.rm(path, recursive=True)


def _portable(location: Any) -> Any:
    if location is not None and locations.shown(location) != location:
        raise ValueError(
            f"{locations.shown(location)} holds credentials, which a job would leave on the "
            "scheduler. Give each worker its own, in its environment or fsspec's configuration."
        )
    return location and locations.absolute(location)
