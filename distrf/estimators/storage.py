"""A fitted estimator to and from a model file."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from distrf._version import __version__
from distrf.errors import ModelFileError
from distrf.estimators.parameters import VALUE_CRITERIA, directions_by_name
from distrf.forest import file
from distrf.forest.forest import Forest
from distrf.forest.labels import classes_as_json, decode_label, encode_label
from distrf.forest.validation import validate
from distrf.locations import shown
from distrf.table.targets import Labels
from distrf.training.report import FitReport, WorkerReport

# These say where one fit ran, mean nothing elsewhere, and a URL may hold credentials.
UNSAVED = ("client", "workers", "checkpoint")
IMPORTANCES = ("oob_importances_", "oob_importances_std_")


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    document, arrays = estimator.forest_.encode()
    if "classes" in document:
        document["classes"] = [*map(classes_as_json, document["classes"])]
    ours = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("distrf."))
    document["estimator"] = {
        "class": ours.__name__,
        "distrf_version": __version__,
        "parameters": _encode_parameters(estimator, ours),
        "report": (report := asdict(estimator.fit_report_)),
        # Apart from the report, whose fields every reader of format 1 must know.
        "reads": {name: report.pop(name) for name in ("passes", "bytes_read")},
        "held": [
            {name: own.pop(name) for name in ("placement", "rows")} for own in report["workers"]
        ],
    }
    if reading := getattr(estimator, "_reading", None):  # the flags of `distrf train`
        document["estimator"]["reading"] = reading
    if estimator._bags:
        document["estimator"]["bags"] = estimator._bags
    if hasattr(estimator, "oob_score_"):
        document["estimator"]["oob_score"] = estimator.oob_score_
        arrays["out_of_bag"] = getattr(estimator, estimator._out_of_bag_attribute)
    if hasattr(estimator, IMPORTANCES[0]):
        arrays["oob_importances"] = np.stack([getattr(estimator, name) for name in IMPORTANCES])
    file.write(path, document, arrays)


def load(path: str | os.PathLike[str], classes: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the estimator, and the versions of the release and the format that wrote it."""
    document, arrays = file.read(path)
    try:
        forest = Forest.decode(document, arrays)
        if forest.origin.criterion not in _criteria_of(forest):
            raise ValueError("its criterion does not match its forest")
        validate(forest)
        saved = document["estimator"]
        estimator = classes[saved["class"]](**_decode_parameters(saved["parameters"]))
        if hasattr(estimator, "predict_proba") != isinstance(forest.schema.targets, Labels):
            raise ValueError("its class does not match its forest")
        listed = saved["report"]["workers"]
        held = saved.get("held", [{}] * len(listed))
        workers = tuple(WorkerReport(**own, **more) for own, more in zip(listed, held, strict=True))
        scores = {"_bags": saved.get("bags")}
        if "oob_score" in saved:
            scores |= {
                "oob_score_": saved["oob_score"],
                estimator._out_of_bag_attribute: arrays["out_of_bag"],
            }
        if "oob_importances" in arrays:
            by_column = arrays["oob_importances"].reshape(2, len(forest.schema.layout.columns))
            scores |= zip(IMPORTANCES, by_column, strict=True)
        estimator._adopt(
            forest,
            FitReport(**saved["report"] | {"workers": workers}, **saved.get("reads", {})),
            scores,
        )
        if "reading" in saved:
            estimator._reading = dict(saved["reading"])
        versions = {"written_by": saved["distrf_version"], "format": document["format_version"]}
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        MemoryError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelFileError(f"{shown(path)} is not a valid model: {error}.") from error
    return estimator, versions


def _criteria_of(forest: Forest) -> Collection[str]:
    classifies = isinstance(forest.schema.targets, Labels)
    return ("gini", "entropy") if classifies else tuple(VALUE_CRITERIA)


def _encode_parameters(estimator: Any, cls: Any) -> dict[str, Any]:
    values = {
        name: getattr(estimator, name) for name in cls._get_param_names() if name not in UNSAVED
    }
    if isinstance(values["random_state"], np.random.RandomState | np.random.Generator):
        values["random_state"] = estimator.forest_.origin.seed
    if callable(values["oob_score"]):
        values["oob_score"] = True
    if values["categorical_features"] is not None:
        values["categorical_features"] = list(values["categorical_features"])
    if (directions := values["monotonic_cst"]) is not None:
        values["monotonic_cst"] = directions_by_name(directions) or list(directions) or {}
    if isinstance(weights := values.get("class_weight"), Mapping):  # JSON's keys are only text
        values["class_weight"] = {"pairs": _encode_weights(weights)}
    elif isinstance(weights, list | tuple):
        values["class_weight"] = [*map(_encode_weights, weights)]
    return values


def _decode_parameters(values: dict[str, Any]) -> dict[str, Any]:
    if isinstance(weights := values.get("class_weight"), dict):
        return values | {"class_weight": _decode_weights(weights["pairs"])}
    if isinstance(weights, list):
        return values | {"class_weight": [*map(_decode_weights, weights)]}
    return values


def _encode_weights(weights: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return [(encode_label(label), weight) for label, weight in weights.items()]


def _decode_weights(pairs: list[list[Any]]) -> dict[Any, Any]:
    return {decode_label(label): weight for label, weight in pairs}
