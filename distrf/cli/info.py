"""`distrf info`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from distrf._version import __version__
from distrf.cli import summaries
from distrf.cli.options import JsonOption, ModelArgument
from distrf.estimators import storage
from distrf.estimators.loading import load_with_versions
from distrf.table.schema import Schema
from distrf.table.targets import Labels

MOST_SHOWN = 8  # levels or classes in a line of text; JSON has them all


def info(model: ModelArgument, as_json: JsonOption = False) -> None:
    """Show a model's parameters, columns, versions, data checksum and the report of its fit."""
    estimator, versions = load_with_versions(model)
    forest, values = estimator.forest_, estimator.get_params()
    facts = {
        "estimator": type(estimator).__name__,
        "trees": forest.n_trees,
        "nodes": forest.n_nodes,
        "fingerprint": forest.fingerprint(),
        "data_checksum": forest.origin.checksum or None,
        "seed": forest.origin.seed,
        "versions": {**versions, "read_by": __version__},
        "parameters": {name: values[name] for name in values if name not in storage.UNSAVED},
        "targets": _targets(forest.schema),
        "features": _features(forest.schema),
        "oob_score": getattr(estimator, "oob_score_", None),
        "report": asdict(estimator.fit_report_),
    }
    if as_json:
        print(summaries.as_json(facts))
    else:
        _show(facts)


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
    return [
        {
            "name": names and names[at],
            "kind": column.kind,
            "bins": schema.bins.counts[at],
            "missing": missing and missing[at],
            "levels": column.levels,
        }
        for at, column in enumerate(schema.layout.columns)
    ]


def _show(facts: dict[str, Any]) -> None:
    report, versions = facts["report"], facts["versions"]
    print(f"{facts['estimator']} of {facts['trees']:,} trees and {facts['nodes']:,} nodes")
    summaries.show_lines(
        ("fingerprint", facts["fingerprint"]),
        ("data checksum", facts["data_checksum"] or "none: its trees were grown on different data"),
        ("seed", facts["seed"]),
        ("written by", f"distrf {versions['written_by']}, in format {versions['format']}"),
        ("seconds", ", ".join(f"{step} {time:.2f}" for step, time in report["seconds"].items())),
        ("stopped early", "yes" if report["stopped_early"] else "no"),
        *(("worker", summaries.worker_line(worker)) for worker in report["workers"]),
        *([("out of bag", f"{facts['oob_score']:.4g}")] if facts["oob_score"] is not None else []),
    )
    print("Parameters")
    for name, value in facts["parameters"].items():
        print(f"  {name:<25} {value}")
    print("Targets")
    for at, target in enumerate(facts["targets"]):
        span = "from {:g} to {:g}".format(*target["range"]) if "range" in target else None
        print(f"  {target['name'] or at:<25} {span or _some(target['classes'], 'classes')}")
    print("Features")
    for at, feature in enumerate(facts["features"]):
        notes = [feature["kind"], f"{feature['bins']} bins"]
        notes += [f"{feature['missing']:.1%} missing"] if feature["missing"] else []
        notes += [_some(feature["levels"], "levels")] if feature["levels"] else []
        print(f"  {feature['name'] or at:<25} {', '.join(notes)}")


def _some(values: Any, noun: str) -> str:
    shown = [*map(str, values[:MOST_SHOWN]), *["..."] * (len(values) > MOST_SHOWN)]
    return f"{len(values)} {noun}: {', '.join(shown)}"
