"""`distrf export`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from distrf.cli.flags import ModelArgument
from distrf.workflows.specs import ExportSpec


class Format(StrEnum):
    TREELITE = "treelite"
    ONNX = "onnx"


class Dtype(StrEnum):
    FLOAT32 = "float32"
    FLOAT64 = "float64"


def export(
    model: ModelArgument,
    output: Annotated[str, typer.Option(metavar="FILE", help="The file, or URL, to write.")],
    format: Annotated[
        Format | None, typer.Option(help="By default, from FILE: .onnx, .tl or .treelite.")
    ] = None,
    dtype: Annotated[Dtype, typer.Option(help="Of the rows that it will read.")] = Dtype.FLOAT32,
) -> None:
    """Write MODEL for ONNX Runtime, or as a Treelite checkpoint for nvForest."""
    from distrf.workflows import export

    done = export.run(ExportSpec(model, output, format and format.value, dtype.value))
    print(f"Wrote {done['trees']} trees to {done['output']}, as {done['format']} for {dtype} rows")
    if labels := ", ".join(done["encoded_columns"]):
        key = done["metadata_key"]
        print(f'Encode these columns as its "{key}" metadata describes: {labels}')
    if names := ", ".join(done["added_columns"]):
        print(f"After the model's columns it takes these views of them: {names}")
