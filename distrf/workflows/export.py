"""Write a saved model for ONNX Runtime or Treelite."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from distrf.estimators.loading import load
from distrf.files.writing import require_writable
from distrf.forest.exports.description import KEY
from distrf.locations import replacing, shown
from distrf.table.columns import NUMBERS
from distrf.workflows.specs import ExportSpec

SUFFIXES = {".onnx": "onnx", ".tl": "treelite", ".treelite": "treelite"}


def run(spec: ExportSpec) -> dict[str, Any]:
    """Export a model. Return the output, its format, and the columns that users must encode."""
    require_writable(spec.output, spec.model)
    chosen, estimator = _choose_format(spec.format, spec.output), load(spec.model)
    if chosen == "onnx":
        data = estimator.to_onnx(dtype=spec.dtype).SerializeToString()
    else:
        data = estimator.to_treelite(dtype=spec.dtype).serialize_bytes()
    with replacing(spec.output) as partial:
        partial.write_bytes(data)
    layout = estimator.forest_.schema.layout
    coded = [at for at, own in enumerate(layout.columns) if own != NUMBERS and own.kind != "empty"]
    return {
        "output": shown(spec.output),
        "format": chosen,
        "trees": estimator.forest_.n_trees,
        "encoded_columns": [layout.label(at) for at in coded],
        "added_columns": estimator.forest_.schema.views.added_names(layout),
        "metadata_key": KEY,
    }


def _choose_format(asked: str | None, output: str) -> str:
    implied = SUFFIXES.get(Path(output).suffix.lower())
    if asked and implied and asked != implied:
        raise ValueError(f"With --format {asked}, {output} would be misnamed.")
    if chosen := asked or implied:
        return chosen
    raise ValueError(
        f"Give --format treelite or --format onnx, or end {output} in {', '.join(SUFFIXES)}."
    )
