"""Print results as text or as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from distrf.host import format_bytes
from distrf.workflows.plain import plain

_SCORES = {"auc": "AUC", "log_loss": "log loss", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}


def show(summary: Mapping[str, Any], wants_json: bool) -> None:
    print(as_json(summary) if wants_json else of_fit(summary))


def of_fit(summary: Mapping[str, Any]) -> str:
    heads = []
    if "best_trial" in summary:
        values = ", ".join(f"{name}={value}" for name, value in summary["parameters"].items())
        heads.append(f"The best is trial {summary['best_trial']}, with {values}")
    early = ", and stopped early" if summary["stopped_early"] else ""
    heads.append(
        f"Grew {summary['trees']} trees for {summary['task']} on {summary['rows']:,} rows and "
        f"{summary['features']} features{early}"
    )
    top = (f"{name} {share:.3f}" for name, share in summary["top_features"].items())
    lost = [f"{name} {spread(own)}" for name, own in (summary.get("oob_importances") or {}).items()]
    details = as_lines(
        ("model", summary["model"]),
        ("fingerprint", summary["fingerprint"]),
        ("time", f"{summary['seconds']:.1f} s, of which the fit took {summary['fit_seconds']:.1f}"),
        *(("worker", worker_line(worker)) for worker in summary["workers"]),
        *score_lines(summary["scores"]),
        ("top features", ", ".join(top)),
        *([("score lost", ", ".join(lost))] if lost else []),
        *_advice(summary.get("many_levels", [])),
    )
    return "\n".join([*heads, details])


def spread(importance: Mapping[str, float]) -> str:
    return f"{importance['mean']:.4f} ± {importance['std']:.4f}"


def _advice(many_levels: list[str]) -> list[tuple[str, str]]:
    text = f"{', '.join(many_levels[:5])}{', ...' * (len(many_levels) > 5)}"
    return [("many levels", f"{text}; --category-views may score higher")] * bool(many_levels)


def of_predictions(done: Mapping[str, Any]) -> str:
    return f"Wrote {done['rows']:,} predictions to {done['output']}"


def score_lines(scores: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(name.replace("_", " "), line_of(own)) for name, own in scores.items()]


def as_lines(*lines: tuple[str, object]) -> str:
    return "\n".join(f"  {label:<13} {text}" for label, text in lines)


def show_lines(*lines: tuple[str, object]) -> None:
    print(as_lines(*lines))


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
    return json.dumps(plain(value), indent=2)
