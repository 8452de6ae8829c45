"""A model's predictions beside the truth, and the scores that follow from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from distrf.cli import drift
from distrf.cli.drift import Drift
from distrf.cli.examples import Examples, Share
from distrf.cluster.mapping import Mapper
from distrf.cluster.predicting import here
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels, as_numbers
from distrf.training.predictor import Predictor

UNKNOWN = -1  # the index of a class that training did not see
LEAST_PROBABILITY = 1e-15  # keeps the log loss finite


class Output(NamedTuple):
    """A regressor's values, or a classifier's class indexes and (n_rows, n_classes) shares."""

    truth: HostArray
    predicted: HostArray


@dataclass(frozen=True)
class Measured:
    outputs: list[Output]
    weights: HostArray

    def scores(self) -> dict[str, Any]:
        """With several outputs, each score is their mean. One that is undefined is None."""
        score = _class_scores if self.outputs[0].predicted.ndim == 2 else _value_scores
        means = pd.DataFrame([score(*output, self.weights) for output in self.outputs]).mean()
        defined = {name: float(mean) if np.isfinite(mean) else None for name, mean in means.items()}
        return {"rows": len(self.weights), **defined}


def measure(model: Any, examples: Examples, mapper: Mapper) -> Measured:
    parts = mapper.map("score", _measure_share, examples.shares(), model._predictor())
    outputs, weights, drifts = zip(*parts, strict=True)
    drift.warn_of(drifts, model.forest_.schema)
    joined = [
        Output(*map(np.concatenate, zip(*own, strict=True))) for own in zip(*outputs, strict=True)
    ]
    weight = np.concatenate(weights)
    if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.any()):
        raise ValueError("The weights must be finite, not negative, and not all 0.")
    return Measured(joined, weight)


def _measure_share(share: Share, predictor: Predictor) -> tuple[list[Output], HostArray, Drift]:
    frame, roles, schema = share.read(), share.roles, predictor.forest.schema
    features, predictor = frame.iloc[:, : len(roles.features)], here(predictor)
    truths = [frame[want.name] for want in roles.targets]
    if isinstance(schema.targets, Labels):
        outputs = [
            Output(_class_indexes(truth, classes), predictor.probabilities(features, at, log=False))
            for at, (truth, classes) in enumerate(zip(truths, schema.targets.classes, strict=True))
        ]
    else:
        means = predictor.predictions(features).reshape(len(frame), -1)
        outputs = [Output(as_numbers(y.to_numpy()), means[:, at]) for at, y in enumerate(truths)]
    weights = frame[roles.weight.name].to_numpy(np.float64) if roles.weight else np.ones(len(frame))
    return outputs, weights, Drift.of(features, schema)


def _class_indexes(truth: pd.Series, classes: HostArray) -> HostArray:
    places, present = pd.factorize(truth)
    known = {label: at for at, label in enumerate(pd.Index(classes).tolist())}
    labels = present.tolist()
    if labels and isinstance(labels[0], str) != isinstance(next(iter(known)), str):
        raise ValueError(
            f"Column {truth.name!r} has values such as {labels[0]!r}, and the model's classes are "
            f"such as {next(iter(known))!r}."
        )
    return np.array([known.get(label, UNKNOWN) for label in labels], np.int32)[places]


def _class_scores(truth: HostArray, shares: HostArray, weights: HostArray) -> dict[str, float]:
    own = np.where(truth == UNKNOWN, 0, shares[np.arange(len(truth)), truth])
    present = np.unique(truth[weights > 0])
    areas = [
        metrics.roc_auc_score(truth == at, shares[:, at], sample_weight=weights)
        for at in present
        if at != UNKNOWN and len(present) > 1
    ]
    return {
        "accuracy": np.average(shares.argmax(axis=1) == truth, weights=weights),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "log_loss": np.average(-np.log(np.maximum(own, LEAST_PROBABILITY)), weights=weights),
    }


def _value_scores(truth: HostArray, means: HostArray, weights: HostArray) -> dict[str, float]:
    return {
        "r2": metrics.r2_score(truth, means, sample_weight=weights) if len(truth) > 1 else np.nan,
        "rmse": metrics.root_mean_squared_error(truth, means, sample_weight=weights),
        "mae": metrics.mean_absolute_error(truth, means, sample_weight=weights),
    }
