"""`distrf export`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from distrf.cli.options import ModelArgument
from distrf.cli.writing import require_writable
from distrf.estimators.loading import load
from distrf.forest.exports.description import KEY
from distrf.locations import replacing, shown
from distrf.table.columns import NUMBERS


class Format(StrEnum):
    TREELITE = "treelite"
    ONNX = "onnx"


class Dtype(StrEnum):
    FLOAT32 = "float32"
    FLOAT64 = "float64"


SUFFIXES = {".onnx": Format.ONNX, ".tl": Format.TREELITE, ".treelite": Format.TREELITE}


def export(
    model: ModelArgument,
    output: Annotated[str, typer.Option(metavar="FILE", help="The file, or URL, to write.")],
    format: Annotated[
        Format | None, typer.Option(help="By default, from FILE: .onnx, .tl or .treelite.")
    ] = None,
    dtype: Annotated[Dtype, typer.Option(help="Of the rows that it will read.")] = Dtype.FLOAT32,
) -> None:
    """Write MODEL for ONNX Runtime, or as a Treelite checkpoint for nvForest."""
    require_writable(output, model)
    chosen, estimator = _choose(format, output), load(model)
    if chosen == Format.ONNX:
        data = estimator.to_onnx(dtype=dtype.value).SerializeToString()
    else:
        data = estimator.to_treelite(dtype=dtype.value).serialize_bytes()
    with replacing(output) as partial:
        partial.write_bytes(data)
    print(
        f"Wrote {estimator.forest_.n_trees} trees to {shown(output)}, as {chosen} for {dtype} rows"
    )
    layout = estimator.forest_.schema.layout
    coded = [index for index, column in enumerate(layout.columns) if column != NUMBERS]
    if labels := [layout.label(index) for index in coded if layout.columns[index].kind != "empty"]:
        print(f'Encode these columns as its "{KEY}" metadata describes: {", ".join(labels)}')


def _choose(asked: Format | None, output: str) -> Format:
    implied = SUFFIXES.get(Path(output).suffix.lower())
    if asked and implied and asked != implied:
        raise ValueError(f"With --format {asked}, {output} would be misnamed.")
    if chosen := asked or implied:
        return chosen
    raise ValueError(
        f"Give --format treelite or --format onnx, or end {output} in {', '.join(SUFFIXES)}."
    )
