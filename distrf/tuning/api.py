"""`distrf.tune`."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import pandas as pd

from distrf.estimators.base import BaseForest
from distrf.estimators.inputs import as_source
from distrf.tuning.search import Request, Search

Estimator = TypeVar("Estimator", bound=BaseForest)


def tune(
    estimator: Estimator,
    X: Any,
    y: Any,
    space: Any,
    *,
    n_trials: int | None = 20,
    max_time: float | None = None,
    max_memory: int | str | None = None,
    scoring: Any = None,
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
) -> tuple[Estimator, pd.DataFrame]:
    """Search with Optuna for the parameters that score highest, where `estimator.fit` would run.

    Parameters
    ----------
    estimator : a distrf forest, which gives the other parameters and the seed, and is not changed
    X, y, sample_weight : as for `fit`. The weights also weigh out-of-bag scores
    space : a dict from parameter names to a list of choices, a range `(low, high)` or
        `(low, high, "log")`, or an Optuna distribution; or a function that takes an Optuna trial
        and returns a dict of parameters
    n_trials : the most trials, or None for as many as `max_time` allows
    max_time : seconds for the whole search; by default, the estimator's
    max_memory : bytes, or a size such as "8GB", for a trial's forest and for what it holds on each
        device; by default, the estimator's. A trial that needs more is cancelled and recorded
    scoring : a scikit-learn scoring name, or what `make_scorer` returns; by default accuracy or R²
    validation : `(X, y)` or `(X, y, sample_weight)` to score on, in place of the rows out of bag

    Returns
    -------
    best : the best trial's estimator, with the forest that a plain `fit` of it gives
    trials : a row for each trial, with its parameters, `score`, `seconds`, `peak_bytes`,
        `forest_bytes`, `state` and `error`
    """
    if not isinstance(estimator, BaseForest):
        raise TypeError(f"tune takes one of distrf's forests, not {estimator!r}.")
    held_out = None
    if validation is not None:
        if not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
            raise TypeError("validation must be (X, y) or (X, y, sample_weight).")
        held_out = as_source(*(*validation, None)[:3])
    request = Request(space, n_trials, scoring, max_time, max_memory)
    best, trials = Search(estimator, request, as_source(X, y, sample_weight), held_out).run()
    return cast(Estimator, best), trials
