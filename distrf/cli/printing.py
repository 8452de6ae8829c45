"""Print results as text or as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from distrf.host import format_bytes

_SCORES = {"auc": "AUC", "log_loss": "log loss", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}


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
    if getattr(value, "dtype", None) is not None and value.dtype.kind in "biuf":
        value = value.tolist()
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
