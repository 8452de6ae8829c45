"""The summary of a fit, as plain values."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from distrf import locations
from distrf.forest.labels import classes_as_json
from distrf.table.arrays import HostArray
from distrf.table.bins import MAX_BINS
from distrf.table.schema import Schema
from distrf.table.views.view import View

N_TOP_FEATURES = 10


def summarize(model: Any, output: str, n_rows: int) -> dict[str, Any]:
    """Return what `train --json` prints of a model, fitted on `n_rows` and saved to `output`."""
    report, forest = model.fit_report_, model.forest_
    classifies = hasattr(model, "classes_")
    scores = {}
    if math.isfinite(getattr(model, "oob_score_", math.nan)):
        scores["out_of_bag"] = {"accuracy" if classifies else "r2": float(model.oob_score_)}
    return {
        "model": locations.shown(output),
        "task": "classification" if classifies else "regression",
        "rows": n_rows,
        "features": model.n_features_in_,
        "trees": forest.n_trees,
        "stopped_early": report.stopped_early,
        "fingerprint": forest.fingerprint(),
        "seconds": sum(report.seconds.values()),
        "fit_seconds": sum(report.seconds.values()),
        "workers": [asdict(worker) for worker in report.workers],
        "scores": scores,
        "top_features": top_features(model, N_TOP_FEATURES),
        "oob_importances": top_swapped(model, N_TOP_FEATURES),
        "many_levels": _many_levels(forest.schema),
    }


def _many_levels(schema: Schema) -> list[str]:
    """Return the columns to which `category_views` would add views."""
    layout = schema.layout
    own = () if schema.views.are_all else schema.views.own
    columns = [view.group[0] for view in own if _has_more_views(view)]
    return [layout.names[at] if layout.names else str(at) for at in columns]


def _has_more_views(view: View) -> bool:
    return view.kind in ("mean", "likeliest") or len(view.bins) - 2 > MAX_BINS


def model_digest(model: Any) -> str:
    """Return a hash of all that decides a model's predictions, and of nothing about its fit's run.

    Unlike the fingerprint, it covers the labels, names, quantiles and flags for reading text.
    """
    document, arrays = model.forest_.encode()
    document["classes"] = [classes_as_json(own) for own in document.get("classes", ())]
    document["format_version"] = 1  # stored digests must outlast the format
    described = [document, getattr(model, "_reading", {})]
    text = json.dumps(described, sort_keys=True, default=lambda value: value.tolist())
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def top_features(model: Any, most: int) -> dict[str, float]:
    """Return the importances of the `most` most important features, by name, largest first."""
    shares = model.feature_importances_
    return {name: float(shares[at]) for name, at in _largest(model, shares, most).items()}


def top_swapped(model: Any, most: int) -> dict[str, dict[str, float]] | None:
    """As `top_features`, for `oob_importances_`: each one's `mean` and `std`. None without them."""
    means = getattr(model, "oob_importances_", None)
    if means is None or np.isnan(means).any():
        return None
    return {
        name: {"mean": float(means[at]), "std": float(model.oob_importances_std_[at])}
        for name, at in _largest(model, means, most).items()
    }


def _largest(model: Any, amounts: HostArray, most: int) -> dict[str, int]:
    """Return the places of the columns with the largest amounts, by name, largest first."""
    names = getattr(model, "feature_names_in_", range(len(amounts)))
    return {str(names[at]): at for at in np.argsort(-amounts, kind="stable")[:most]}
