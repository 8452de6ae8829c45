"""What a server must know to use an export, as JSON that travels inside it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from distrf.forest.exports.inputs import BINNED_KINDS, inner_edges
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.schema import Schema
from distrf.table.targets import Labels

KEY = "distrf"  # in ONNX's metadata and in Treelite's attributes
VERSION = 1


def describe(forest: Forest) -> dict[str, Any]:
    schema = forest.schema
    description: dict[str, Any] = {
        "version": VERSION,
        "fingerprint": forest.fingerprint(),
        "columns": [_describe_column(schema, index) for index in range(len(schema.layout.columns))],
    }
    if isinstance(schema.targets, Labels):
        description["classes"] = [plain_labels(own).tolist() for own in schema.targets.classes]
    return description


def plain_labels(classes: HostArray) -> HostArray:
    """Return numbers and booleans in a NumPy dtype, and any other labels as objects of text."""
    if classes.dtype == object:
        inferred = pd.Series(classes, dtype=object).infer_objects().to_numpy()
        classes = inferred if inferred.dtype.kind in "biuf" else classes
    if classes.dtype.kind in "biuf":
        return classes
    texts = [own.decode("latin-1") if isinstance(own, bytes) else str(own) for own in classes]
    return np.array(texts, object)


def _describe_column(schema: Schema, index: int) -> dict[str, Any]:
    names, column = schema.layout.names, schema.layout.columns[index]
    described: dict[str, Any] = {"name": names[index] if names else None, "kind": column.kind}
    if column.levels is not None:
        levels = [str(own) if own in (-math.inf, math.inf) else own for own in column.levels]
        return described | {"kind": "category", "levels": levels}
    if column.kind in BINNED_KINDS:
        return described | {"edges": inner_edges(schema, index).tolist()}
    return described
