"""What a server must know to use an export, as JSON that travels inside it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from distrf.forest.exports.inputs import BINNED_KINDS, export_codes, inner_edges
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN
from distrf.table.cells import Level
from distrf.table.schema import Schema
from distrf.table.targets import Labels
from distrf.table.views.view import View, n_slots

KEY = "distrf"  # in ONNX's metadata and in Treelite's attributes
VERSION = 1
VERSION_WITH_VIEWS = 2  # of an export that takes more than the user's columns


def describe(forest: Forest) -> dict[str, Any]:
    schema = forest.schema
    description: dict[str, Any] = {
        "version": VERSION,
        "fingerprint": forest.fingerprint(),
        "columns": [_describe_column(schema, index) for index in range(len(schema.layout.columns))],
    }
    if added := schema.views.added:
        named = zip(schema.views.added_names(schema.layout), added, strict=True)
        description["views"] = [{"name": name} | _describe_view(schema, own) for name, own in named]
        description["version"] = VERSION_WITH_VIEWS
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
        order = np.argsort(export_codes(schema, index)[:-2]).tolist()
        levels = [_spelt(column.levels[at]) for at in order]
        return described | {"kind": "category", "levels": levels}
    if column.kind in BINNED_KINDS:
        return described | {"edges": inner_edges(schema, index).tolist()}
    return described


def _describe_view(schema: Schema, view: View) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": view.kind, "columns": [*view.group]}
    codes = [export_codes(schema, at) for at in view.group]
    values = [None if own == MISSING_BIN else own for own in view.bins.tolist()]
    if len(view.group) == 2:
        slots = np.divmod(schema.views.pairs[view.group], n_slots(schema.layout, view.group[1]))
        pairs = np.column_stack([own[at] for own, at in zip(codes, slots, strict=True)])
        described["pairs"] = np.where(np.isnan(pairs), -1, pairs).astype(np.int64).tolist()
        return described | {"values": values[:-1], "unseen": values[-1]}
    by_code = [values[at] for at in np.argsort(codes[0][:-2]).tolist()]
    described |= {"values": by_code, "missing": values[-2]}
    if view.kind != "name":
        return described | {"unseen": values[-1]}
    levels = schema.layout.columns[view.group[0]].levels or ()
    firsts = np.flatnonzero(np.diff(view.bins[:-2])) + 1
    return described | {"bounds": [_spelt(levels[at]) for at in firsts.tolist()]}


def _spelt(level: Level) -> Level:
    return str(level) if level in (-math.inf, math.inf) else level
