"""`distrf.evaluate`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

from sklearn.utils.validation import check_is_fitted

from distrf.estimators.base import BaseForest
from distrf.estimators.loading import load
from distrf.estimators.scoring import UNKNOWN, Predictions
from distrf.table.adapters import as_features, is_lazy, select_columns, target_names
from distrf.table.targets import Labels


def evaluate(model: Any, X: Any, y: Any, sample_weight: Any = None) -> dict[str, Any]:
    """Return the scores that `distrf evaluate` prints, and give its warnings.

    Parameters
    ----------
    model : a fitted distrf forest, or the path or URL of a saved one
    X, y, sample_weight : as for `fit`. Features are matched by name, and other columns left out

    Returns
    -------
    scores : `rows`; then `accuracy`, `auc` and `log_loss`, or `r2`, `rmse` and `mae`. With several
        outputs each is their mean, and one that is undefined is None
    """
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if hasattr(model, "get_combined_model"):  # one of distrf.compat's
        check_is_fitted(model)
        model = model._model
    if not isinstance(model, BaseForest):
        raise TypeError(f"evaluate takes one of distrf's forests, not {model!r}.")
    check_is_fitted(model)
    X, names = X if is_lazy(X) else as_features(X), model.forest_.schema.layout.names
    if names and set(names) <= set(getattr(X, "column_names", getattr(X, "columns", ()))):
        X = select_columns(X, names)
    found = model._measure(X, y, sample_weight, in_full=True)
    warn_of_unknown_classes(found, target_names(y) or ["y"] * model.n_outputs_)
    return found.scores()


def warn_of_unknown_classes(found: Predictions, names: Sequence[str]) -> None:
    for name, truth in zip(names, found.truth.T, strict=True):
        if isinstance(found.codec, Labels) and (n_rows := (truth == UNKNOWN).sum()):
            message = f"{n_rows:,} rows have a {name!r} that training did not see, and are wrong."
            warnings.warn(message, stacklevel=3)
