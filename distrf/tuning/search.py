"""A search: one fit after another on a runner that keeps its table."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import time
import warnings
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from sklearn.base import clone, is_classifier

from distrf.engines.arena import forget_frames
from distrf.errors import MemoryLimitError, TimeLimitError
from distrf.estimators import placement
from distrf.estimators.base import BaseForest
from distrf.estimators.parameters import (
    Parameters,
    read_cluster,
    read_max_time,
    read_resources,
    read_seed,
    read_settings,
)
from distrf.training.driver import Findings, Fit, Trained, time_limit
from distrf.training.predictor import Predictor
from distrf.training.progress import Progress
from distrf.training.runner import Runner
from distrf.training.settings import Settings
from distrf.training.source import Source
from distrf.tuning.objective import Objective, UnsuitedScoringError
from distrf.tuning.proposing import Proposer, require_optuna
from distrf.tuning.space import Space, Values
from distrf.tuning.trials import Trial, TrialState, as_table
from distrf.tuning.validation import BadValidationError, Validation, require_alike


@dataclass(frozen=True)
class Request:
    """The arguments of `tune` that are not data."""

    space: Any
    n_trials: int | None
    scoring: Any = None
    max_time: float | None = None
    max_memory: int | str | None = None


class Search:
    """Making one finds the mistakes that can be found without reading a row."""

    def __init__(
        self, estimator: BaseForest, request: Request, source: Source, validation: Source | None
    ) -> None:
        require_optuna()
        self._estimator, self._source, self._validation_source = estimator, source, validation
        limits = {"max_time": request.max_time, "max_memory": request.max_memory}
        self._base = clone(estimator).get_params(deep=False)
        self._base |= {name: limit for name, limit in limits.items() if limit is not None}
        for name in ("warm_start", "checkpoint"):
            if self._base[name]:
                raise ValueError(f"A search grows each forest afresh, so it cannot take {name}.")
        self._resources = read_resources(self._base)
        self._max_time = read_max_time(Parameters(self._base))
        self._n_trials = Parameters(vars(request)).optional_whole("n_trials", 1)
        if self._n_trials is None and self._max_time is None:
            raise ValueError("With n_trials=None a search needs max_time, or it would never end.")
        self._base["random_state"], _ = read_seed(Parameters(self._base), None)  # for all trials
        self._space = Space(request.space, self._base.keys())
        self._space.check(self._settings)
        self._objective = Objective(request.scoring, estimator)
        if validation is not None:
            require_alike(validation, source)
        self._findings = Findings(class_totals=is_classifier(estimator))
        self._trials: list[Trial] = []
        self._best: tuple[float, BaseForest] | None = None
        self._n_trees = 0  # of the trials that have finished

    def run(self) -> tuple[BaseForest, pd.DataFrame]:
        source = self._source
        client, workers = read_cluster(self._base)
        client = placement.choose_client(source.is_lazy, client, workers)
        with contextlib.ExitStack() as stack:
            opening = placement.open_runner(client, workers, source, self._resources)
            runner = stack.enter_context(opening)
            runner.announce(kind="tune")
            mapper = stack.enter_context(placement.open_mapper(client, runner.stop, workers))
            stack.callback(self._findings.surveys.clear)  # a sample may be in the runner's arena
            with time_limit(runner.stop, self._max_time):
                held = self._validation_source
                self._try_all(runner, Validation(held, mapper) if held else None)
            runner.announce(trees=self._n_trees)  # short of n_trees if a trial was cut off
            best = self._require_best()  # within the job, which fails with it
        return best, as_table(self._trials, self._base)

    def _try_all(self, runner: Runner, validation: Validation | None) -> None:
        proposer = Proposer(self._space, self._base["random_state"], self._identify)
        for values in itertools.islice(iter(proposer.ask, None), self._n_trials):
            trial, started = Trial(values), time.perf_counter()
            self._trials.append(trial)
            try:
                self._try(trial, runner, validation)
            finally:
                trial.seconds = time.perf_counter() - started
            proposer.tell(trial.score if trial.state == TrialState.FINISHED else None)
            runner.announce(trees=self._n_trees, n_trees=self._n_trees)
            if self._base["verbose"]:
                print(f"Trial {len(self._trials) - 1}: {trial}", file=sys.stderr)

    def _try(self, trial: Trial, runner: Runner, validation: Validation | None) -> None:
        """Record how the trial ends. Only what would stop every other trial too is raised."""
        try:
            settings = self._settings(trial.values)
        except ValueError as error:
            trial.state, trial.error = TrialState.FAILED, str(error)
            return
        try:
            trained = self._fit(trial, settings, runner)
            found = trained.out_of_bag
            if validation is not None:
                found = validation.sums(Predictor(trained.forest, self._resources))
            assert found is not None
            trial.score = self._objective.score(trained.forest.schema.targets, found)
        except (MemoryLimitError, ValueError) as error:
            is_general = isinstance(error, UnsuitedScoringError | BadValidationError)
            if (is_general and self._best is None) or not self._findings.surveys:
                raise
            forget_frames(error)
            trial.state = (
                TrialState.FAILED if isinstance(error, ValueError) else TrialState.OVER_MEMORY
            )
            trial.error = str(error)
            return
        trial.state = TrialState.FINISHED
        self._n_trees += settings.n_trees
        if self._best is None or trial.score > self._best[0]:
            self._best = trial.score, self._as_estimator(trial.values, trained)

    def _settings(self, values: Values) -> Settings:
        values = self._base | values
        out_of_bag = self._validation_source is None
        if out_of_bag and not Parameters(values).flag("bootstrap"):
            raise ValueError(
                "Without bootstrap no row is out of bag, so a search needs validation data."
            )
        settings = read_settings(values, self._source.template, self._estimator._random_cuts, None)
        self._estimator._check_request(settings, self._source, None)
        return replace(
            settings,
            out_of_bag=settings.out_of_bag or out_of_bag,
            max_time=None,
            max_forest_bytes=self._resources.max_memory,
        )

    def _identify(self, values: Values) -> str:
        """By the settings, in which fractions that give as many features are one."""
        try:
            return repr(self._settings(values))
        except ValueError:
            return repr(sorted(values.items()))

    def _fit(self, trial: Trial, settings: Settings, runner: Runner) -> Trained:
        progress = Progress(settings.n_trees, False, functools.partial(self._announce, runner))
        fit = Fit(runner, settings, None, progress, self._findings)
        try:
            runner.stop.check()
            return fit.run()
        finally:
            trial.forest_bytes = sum(tree.nbytes for tree in fit.trees.values())
            on_device = runner.peak_bytes() if "bin" in progress.seconds else 0
            trial.peak_bytes = max(on_device, trial.forest_bytes)

    def _announce(self, runner: Runner, **news: Any) -> None:
        """To those who watch the job, a trial's trees come after those of the finished trials."""
        for name in news.keys() & {"trees", "n_trees"}:
            news[name] += self._n_trees
        if "step" in news:
            news["step"] = f"trial {len(self._trials) - 1}: {news['step']}"
        runner.announce(**news)

    def _as_estimator(self, values: Values, trained: Trained) -> BaseForest:
        model = clone(self._estimator).set_params(**values)
        model.set_params(random_state=trained.forest.origin.seed)
        model._adopt(trained.forest, trained.report, model._out_of_bag_attributes(trained))
        return model

    def _require_best(self) -> BaseForest:
        errors = {trial.state: trial.error for trial in reversed(self._trials)}  # the first of each
        if self._best is not None:
            if TrialState.FAILED in errors:
                message = (
                    f"Some trials failed, and were left out. The first: {errors[TrialState.FAILED]}"
                )
                warnings.warn(message, stacklevel=4)
            return self._best[1]
        if TrialState.OVER_TIME in errors or not errors:
            raise TimeLimitError(
                f"max_time={self._max_time:g} ran out before a trial was finished. Raise it, or "
                "make trials cheaper with n_estimators, max_samples or max_depth."
            )
        if TrialState.OVER_MEMORY in errors:
            raise MemoryLimitError(f"No trial finished. {errors[TrialState.OVER_MEMORY]}")
        raise ValueError(f"Every trial failed. {errors[TrialState.FAILED]}")
