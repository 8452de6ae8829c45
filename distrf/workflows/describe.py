"""What a model file holds, as plain values."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from distrf._version import __version__
from distrf.estimators import storage
from distrf.estimators.loading import load_with_versions
from distrf.table.schema import Schema
from distrf.table.targets import Labels
from distrf.workflows.summary import top_swapped


def describe(model: str) -> dict[str, Any]:
    estimator, versions = load_with_versions(model)
    forest, values = estimator.forest_, estimator.get_params()
    return {
        "estimator": type(estimator).__name__,
        "trees": forest.n_trees,
        "nodes": forest.n_nodes,
        "fingerprint": forest.fingerprint(),
        "data_checksum": forest.origin.checksum or None,
        "forest_version": forest.schema.forest_version,
        "seed": forest.origin.seed,
        "versions": {**versions, "read_by": __version__},
        "parameters": {name: values[name] for name in values if name not in storage.UNSAVED},
        "targets": _targets(forest.schema),
        "features": _features(forest.schema),
        "oob_score": getattr(estimator, "oob_score_", None),
        "oob_importances": top_swapped(estimator, estimator.n_features_in_),
        "report": asdict(estimator.fit_report_),
    }


def _targets(schema: Schema) -> list[dict[str, Any]]:
    targets = schema.targets
    details: list[dict[str, Any]]
    if isinstance(targets, Labels):
        details = [{"classes": classes} for classes in targets.classes]
    else:
        details = [{"range": pair} for pair in zip(targets.lows, targets.highs, strict=True)]
    names = schema.target_names or [None] * targets.n_outputs
    return [{"name": name, **own} for name, own in zip(names, details, strict=True)]


def _features(schema: Schema) -> list[dict[str, Any]]:
    names, missing = schema.layout.names, schema.missing_shares
    views = *schema.views.own, *schema.views.added
    return [
        {
            "name": names and names[at],
            "kind": column.kind,
            "bins": schema.bins.counts[at],
            "missing": missing and missing[at],
            "levels": column.levels,
            "views": [view.kind for view in views if at in view.group],
        }
        for at, column in enumerate(schema.layout.columns)
    ]
