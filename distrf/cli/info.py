"""`distrf info`."""

from __future__ import annotations

from typing import Any

from distrf.cli import printing
from distrf.cli.flags import JsonOption, ModelArgument

MOST_SHOWN = 8  # levels or classes in a line of text; JSON has them all


def info(model: ModelArgument, as_json: JsonOption = False) -> None:
    """Show a model's parameters, columns, versions, data checksum and the report of its fit."""
    from distrf.workflows.describe import describe

    facts = describe(model)
    if as_json:
        print(printing.as_json(facts))
    else:
        _show(facts)


def _show(facts: dict[str, Any]) -> None:
    report, versions = facts["report"], facts["versions"]
    print(f"{facts['estimator']} of {facts['trees']:,} trees and {facts['nodes']:,} nodes")
    printing.show_lines(
        ("fingerprint", facts["fingerprint"]),
        ("data checksum", facts["data_checksum"] or "none: its trees were grown on different data"),
        ("seed", facts["seed"]),
        ("forest", f"version {facts['forest_version']}"),
        ("written by", f"distrf {versions['written_by']}, in format {versions['format']}"),
        ("seconds", ", ".join(f"{step} {time:.2f}" for step, time in report["seconds"].items())),
        ("stopped early", "yes" if report["stopped_early"] else "no"),
        *(("worker", printing.worker_line(worker)) for worker in report["workers"]),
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
        notes += (
            [f"seen by {'/'.join(dict.fromkeys(feature['views']))}"] if feature["views"] else []
        )
        notes += [_some(feature["levels"], "levels")] if feature["levels"] else []
        print(f"  {feature['name'] or at:<25} {', '.join(notes)}")
    if facts["oob_importances"]:
        print("Out-of-bag score lost when a column is swapped")
        for name, own in facts["oob_importances"].items():
            print(f"  {name:<25} {printing.spread(own)}")


def _some(values: Any, noun: str) -> str:
    shown = [*map(str, values[:MOST_SHOWN]), *["..."] * (len(values) > MOST_SHOWN)]
    return f"{len(values)} {noun}: {', '.join(shown)}"
