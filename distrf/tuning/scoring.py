"""Apply a scikit-learn scorer to predictions that have been made already."""

from __future__ import annotations

import difflib
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer_names

from distrf.estimators.base import BaseForest, side_by_side
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels, Scale, TargetCodec
from distrf.training.driver import OutOfBagSums
from distrf.training.predictor import as_labels


class UnsuitedScoringError(ValueError):
    """The scorer refuses these targets, whatever is predicted for them."""


class Scoring:
    """`scoring` is None for the estimator's own score, a name, or a scorer."""

    def __init__(self, scoring: Any, estimator: BaseForest) -> None:
        self._metric, self._scoring = estimator._metric, scoring
        self._takes_weights = True
        if isinstance(scoring, str) and scoring not in get_scorer_names():
            close = difflib.get_close_matches(scoring, get_scorer_names(), 3)
            hint = f"Did you mean {' or '.join(close)}?" if close else "See its get_scorer_names()."
            raise ValueError(f"scikit-learn has no scoring named {scoring!r}. {hint}")
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise TypeError(f"scoring must be None, one name or one scorer, not {scoring!r}.")
        self._scorer = None if scoring is None else check_scoring(estimator, scoring)

    def score(self, codec: TargetCodec, found: OutOfBagSums) -> float:
        """Score the rows that have a vote. Raises ValueError if that gives no number."""
        voted = found.votes[:, 0] > 0
        weights = None if found.weights is None else found.weights[voted]
        if not (voted.any() if weights is None else weights.any()):
            raise ValueError("Every tree drew every row, so none is out of bag. Grow more trees.")
        truth = side_by_side([column[voted] for column in found.targets])
        leaves = found.sums[voted], found.votes[voted]
        try:
            score = self._apply(codec, leaves, truth, weights)
        except (AttributeError, ValueError):
            self._require_suited(codec, leaves, truth, weights)
            raise
        if not math.isfinite(score):
            raise ValueError(f"The score is {score}.")
        return score

    def _require_suited(
        self, codec: TargetCodec, leaves: tuple[Any, Any], truth: HostArray, weights: Any
    ) -> None:
        """Tell a forest's fault, such as a 0 under Poisson deviance, from the scorer's."""
        sums, votes = leaves
        mean = np.broadcast_to((sums / votes).mean(axis=0), sums.shape)
        try:
            self._apply(codec, (mean, 1), truth, weights)
        except (AttributeError, ValueError) as error:
            message = f"scoring={self._scoring!r} cannot score this target: {error}"
            raise UnsuitedScoringError(message) from error

    def _apply(
        self, codec: TargetCodec, leaves: tuple[Any, Any], truth: HostArray, weights: Any
    ) -> float:
        model = Classifier(codec) if isinstance(codec, Labels) else Regressor(codec)
        if self._scorer is None:
            return self._metric(truth, model.predict(leaves), weights)
        if weights is not None and self._takes_weights:
            try:
                return float(self._scorer(model, leaves, truth, sample_weight=weights))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
                self._takes_weights = False
                message = f"scoring={self._scoring!r} takes no weights, so scores are unweighted."
                warnings.warn(message, stacklevel=2)
        return float(self._scorer(model, leaves, truth))


class Classifier(ClassifierMixin, BaseEstimator):
    """Stands for a forest before a scorer. Its X is the rows' leaf sums and votes."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.classes_ = list(labels.classes) if labels.n_outputs > 1 else labels.classes[0]

    def predict_proba(self, X: tuple[Any, Any]) -> Any:
        shares = self.labels.decode(*X)
        return shares if len(shares) > 1 else shares[0]

    def predict(self, X: tuple[Any, Any]) -> HostArray:
        likeliest = np.stack([shares.argmax(axis=1) for shares in self.labels.decode(*X)], axis=1)
        return _flat_if_one(as_labels(likeliest, self.labels))


class Regressor(RegressorMixin, BaseEstimator):
    """As `Classifier`."""

    def __init__(self, scale: Scale) -> None:
        self.scale = scale

    def predict(self, X: tuple[Any, Any]) -> HostArray:
        return _flat_if_one(self.scale.decode(*X))


def _flat_if_one(by_output: HostArray) -> HostArray:
    return by_output[:, 0] if by_output.shape[1] == 1 else by_output
