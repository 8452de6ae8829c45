"""What a search maximises: the estimator's own score or a scikit-learn scorer's."""

from __future__ import annotations

import difflib
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer_names

from distrf.estimators.base import BaseForest
from distrf.estimators.scoring import Predictions, flat_if_one
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels, TargetCodec
from distrf.training.driver import LeafSums
from distrf.training.predictor import as_labels


class UnsuitedScoringError(ValueError):
    """The scorer refuses these targets, whatever is predicted for them."""


class Objective:
    """`scoring` is None for the estimator's own score, a name, or a scorer."""

    def __init__(self, scoring: Any, estimator: BaseForest) -> None:
        self._scoring = scoring
        self._takes_weights = True
        if isinstance(scoring, str) and scoring not in get_scorer_names():
            close = difflib.get_close_matches(scoring, get_scorer_names(), 3)
            hint = f"Did you mean {' or '.join(close)}?" if close else "See its get_scorer_names()."
            raise ValueError(f"scikit-learn has no scoring named {scoring!r}. {hint}")
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise TypeError(f"scoring must be None, one name or one scorer, not {scoring!r}.")
        self._scorer = None if scoring is None else check_scoring(estimator, scoring)

    def score(self, codec: TargetCodec, found: LeafSums) -> float:
        """Score the rows that have a vote. Raises ValueError if that gives no number."""
        found = found.voted()
        if not (len(found.sums) if found.weights is None else found.weights.any()):
            raise ValueError("Every tree drew every row, so none is out of bag. Grow more trees.")
        try:
            score = self._apply(codec, found)
        except (AttributeError, ValueError):
            self._require_suited(codec, found)
            raise
        if not math.isfinite(score):
            raise ValueError(f"The score is {score}.")
        return score

    def _require_suited(self, codec: TargetCodec, found: LeafSums) -> None:
        """Tell a forest's fault, such as a 0 under Poisson deviance, from the scorer's."""
        mean = np.broadcast_to((found.sums / found.votes).mean(axis=0), found.sums.shape)
        try:
            self._apply(codec, found._replace(sums=mean, votes=np.ones_like(found.votes)))
        except (AttributeError, ValueError) as error:
            message = f"scoring={self._scoring!r} cannot score this target: {error}"
            raise UnsuitedScoringError(message) from error

    def _apply(self, codec: TargetCodec, found: LeafSums) -> float:
        predictions = Predictions.of(codec, found)
        if self._scorer is None:
            return predictions.score()
        model = _Classifier(codec) if isinstance(codec, Labels) else _Regressor()
        truth = _as_one_y(found.targets)
        if found.weights is not None and self._takes_weights:
            try:
                return float(self._scorer(model, predictions, truth, sample_weight=found.weights))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
                self._takes_weights = False
                message = f"scoring={self._scoring!r} takes no weights, so scores are unweighted."
                warnings.warn(message, stacklevel=2)
        return float(self._scorer(model, predictions, truth))


class _Classifier(ClassifierMixin, BaseEstimator):
    """Stands for a forest before a scorer. Its X is the predictions, which are made already."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.classes_ = list(labels.classes) if labels.n_outputs > 1 else labels.classes[0]

    def predict_proba(self, X: Predictions) -> Any:
        return X.shares if len(X.shares) > 1 else X.shares[0]

    def predict(self, X: Predictions) -> HostArray:
        return flat_if_one(as_labels(X.predicted, self.labels))


class _Regressor(RegressorMixin, BaseEstimator):
    """As `_Classifier`."""

    def predict(self, X: Predictions) -> HostArray:
        return flat_if_one(X.predicted)


def _as_one_y(columns: tuple[HostArray, ...]) -> HostArray:
    if len({column.dtype for column in columns}) > 1:  # so that no label is rounded
        columns = tuple(column.astype(object) for column in columns)
    return columns[0] if len(columns) == 1 else np.column_stack(columns)
