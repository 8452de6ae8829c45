"""Predictions beside the truth, and every score that distrf computes from them."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from distrf.engines.forking import delaying_forks
from distrf.table.arrays import HostArray
from distrf.table.coded_labels import CodedLabels, python_labels
from distrf.table.targets import Labels, TargetCodec, as_numbers
from distrf.training.driver import LeafSums

UNKNOWN = -1  # the index of a class that training did not see
LEAST_PROBABILITY = 1e-15  # keeps the log loss finite


@dataclass(frozen=True, eq=False)
class Predictions:
    """`truth` and `predicted` are (n_rows, n_outputs): class indexes, or a regressor's values."""

    codec: TargetCodec
    truth: HostArray
    predicted: HostArray
    shares: list[HostArray]  # each output's (n_rows, n_classes) probabilities, if they were kept
    weights: HostArray | None

    @classmethod
    def of(cls, codec: TargetCodec, found: LeafSums, keep_shares: bool = True) -> Predictions:
        """Decode rows that each have a vote."""
        if len(found.targets) != codec.n_outputs:
            raise ValueError(
                f"y has {len(found.targets)} column(s), and the model has {codec.n_outputs}."
            )
        if not isinstance(codec, Labels):
            truth = np.column_stack([*map(as_numbers, found.targets)])
            return cls(codec, truth, codec.decode(found.sums, found.votes), [], found.weights)
        shares = codec.decode(found.sums, found.votes)
        truth = np.column_stack([*map(_class_indexes, found.targets, codec.classes)])
        likeliest = np.column_stack([own.argmax(axis=1) for own in shares])
        return cls(codec, truth, likeliest, shares if keep_shares else [], found.weights)

    @classmethod
    def join(cls, parts: Sequence[Predictions]) -> Predictions:
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(
            parts[0].codec,
            np.concatenate([part.truth for part in parts]),
            np.concatenate([part.predicted for part in parts]),
            [*map(np.concatenate, zip(*(part.shares for part in parts), strict=True))],
            np.concatenate(weights) if weights else None,
        )

    def score(self) -> float:
        """R², or the accuracy, for which a row counts only if all its outputs are right."""
        if isinstance(self.codec, Labels):
            right = (self.truth == self.predicted).all(axis=1)
            return float(np.average(right, weights=self.weights))
        return float(_metrics().r2_score(self.truth, self.predicted, sample_weight=self.weights))

    def scores(self) -> dict[str, Any]:
        """Every score, as a mean over the outputs. One that is undefined is None."""
        weights = np.ones(len(self.truth)) if self.weights is None else self.weights
        if isinstance(self.codec, Labels):
            found = [_class_scores(*own, weights) for own in zip(self.truth.T, self.shares)]  # noqa: B905
        else:
            found = [_value_scores(*own, weights) for own in zip(self.truth.T, self.predicted.T)]  # noqa: B905
        means = pd.DataFrame(found).mean()
        defined = {name: float(mean) if np.isfinite(mean) else None for name, mean in means.items()}
        return {"rows": len(weights), **defined}


class LabelTypeError(ValueError):
    """Of the true labels and the model's classes, one is text and the other is not."""


def flat_if_one(by_output: HostArray) -> HostArray:
    """Drop the last axis, that of the outputs, if there is one output."""
    return by_output[..., 0] if by_output.shape[-1] == 1 else by_output


def _class_indexes(truth: HostArray | CodedLabels, classes: HostArray) -> HostArray:
    if isinstance(truth, CodedLabels):
        places, present = truth.codes, truth.labels
    else:
        places, present = pd.factorize(truth)
    known = {label: at for at, label in enumerate(python_labels(classes))}
    labels = python_labels(present)
    if len(places) and isinstance(labels[places[0]], str) != isinstance(next(iter(known)), str):
        raise LabelTypeError("Of y and the model's classes, one is text and the other is not.")
    return np.array([*(known.get(label, UNKNOWN) for label in labels), UNKNOWN], np.int32)[places]


def _class_scores(truth: HostArray, shares: HostArray, weights: HostArray) -> dict[str, float]:
    own = np.where(truth == UNKNOWN, 0, shares[np.arange(len(truth)), truth])
    present = np.unique(truth[weights > 0])
    areas = [
        _metrics().roc_auc_score(truth == at, shares[:, at], sample_weight=weights)
        for at in present
        if at != UNKNOWN and len(present) > 1
    ]
    return {
        "accuracy": np.average(shares.argmax(axis=1) == truth, weights=weights),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "log_loss": np.average(-np.log(np.maximum(own, LEAST_PROBABILITY)), weights=weights),
    }


def _value_scores(truth: HostArray, means: HostArray, weights: HostArray) -> dict[str, float]:
    metrics = _metrics()
    return {
        "r2": metrics.r2_score(truth, means, sample_weight=weights) if len(truth) > 1 else np.nan,
        "rmse": metrics.root_mean_squared_error(truth, means, sample_weight=weights),
        "mae": metrics.mean_absolute_error(truth, means, sample_weight=weights),
    }


def _metrics() -> ModuleType:
    """scikit-learn's, which is slow to import."""
    with delaying_forks():
        return importlib.import_module("sklearn.metrics")
