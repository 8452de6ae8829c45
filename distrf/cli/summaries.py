"""Results as plain values, and those as text or JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from dask.utils import format_bytes

from distrf import locations

N_TOP_FEATURES = 10
_SCORES = {"auc": "AUC", "log_loss": "log loss", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}


def of_training(model: Any, output: str, n_rows: int) -> dict[str, Any]:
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
    }


def top_features(model: Any, most: int) -> dict[str, float]:
    shares = model.feature_importances_
    names = getattr(model, "feature_names_in_", range(len(shares)))
    return {str(names[at]): float(shares[at]) for at in np.argsort(-shares, kind="stable")[:most]}


def show(summary: Mapping[str, Any], wants_json: bool) -> None:
    if wants_json:
        print(as_json(summary))
        return
    early = ", and stopped early" if summary["stopped_early"] else ""
    print(
        f"Grew {summary['trees']} trees for {summary['task']} on {summary['rows']:,} rows and "
        f"{summary['features']} features{early}"
    )
    top = (f"{name} {share:.3f}" for name, share in summary["top_features"].items())
    show_lines(
        ("model", summary["model"]),
        ("fingerprint", summary["fingerprint"]),
        ("time", f"{summary['seconds']:.1f} s, of which the fit took {summary['fit_seconds']:.1f}"),
        *(("worker", worker_line(worker)) for worker in summary["workers"]),
        *((name.replace("_", " "), line_of(own)) for name, own in summary["scores"].items()),
        ("top features", ", ".join(top)),
    )


def show_lines(*lines: tuple[str, object]) -> None:
    for label, text in lines:
        print(f"  {label:<13} {text}")


def worker_line(worker: Mapping[str, Any]) -> str:
    peak = format_bytes(worker["peak_bytes"])
    return f"{worker['address']}: {worker['trees']} trees on {worker['device']}, peak {peak}"


def line_of(scores: Mapping[str, Any]) -> str:
    named = [
        f"{_SCORES.get(name, name)} {'undefined' if value is None else format(value, '#.4g')}"
        for name, value in scores.items()
        if name != "rows"
    ]
    return ", ".join(named) + (f" on {scores['rows']:,} rows" if "rows" in scores else "")


def as_json(value: object) -> str:
    return json.dumps(_plain(value), indent=2, default=str)


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
