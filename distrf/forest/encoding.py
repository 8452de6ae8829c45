"""The schema and the trees as JSON and named arrays. docs/model-file.md describes the format."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

from distrf.forest.bounds import decode_bins, encode_bins
from distrf.forest.labels import decode_classes, encode_classes
from distrf.forest.trees import Packed
from distrf.table.arrays import HostArray
from distrf.table.cells import SPELT_BOOLEANS
from distrf.table.columns import NUMBERS, Column, as_boolean
from distrf.table.layout import Layout
from distrf.table.schema import Schema
from distrf.table.targets import Labels, Scale, TargetCodec

FORMAT_VERSION = 1
_NOTES = ("missing_shares", "target_names")  # a file may lack them


def encode_schema(schema: Schema) -> tuple[dict[str, Any], dict[str, HostArray]]:
    columns = [_encode_column(column) for column in schema.layout.columns]
    document: dict[str, Any] = {"names": schema.layout.names, "columns": columns}
    document |= {name: getattr(schema, name) for name in _NOTES}
    if booleans := [at for at, column in enumerate(schema.layout.columns) if column.is_boolean]:
        document["booleans"] = booleans
    if isinstance(schema.targets, Labels):
        document["classes"] = [encode_classes(classes) for classes in schema.targets.classes]
    else:
        document["scale"] = vars(schema.targets)
    return document, encode_bins(schema.bins)


def decode_schema(document: dict[str, Any], arrays: dict[str, HostArray]) -> Schema:
    booleans = set(document.get("booleans", ()))
    decoded = enumerate(map(_decode_column, document["columns"]))
    columns = tuple(as_boolean(column) if at in booleans else column for at, column in decoded)
    layout = Layout(_optional_tuple(document["names"]), columns)
    notes = {name: _optional_tuple(document.get(name)) for name in _NOTES}
    return Schema(layout, decode_bins(arrays), _decode_targets(document), **notes)


def decode_trees(arrays: dict[str, HostArray]) -> Packed:
    return Packed(**{field.name: arrays[field.name] for field in fields(Packed)})


def _encode_column(column: Column) -> dict[str, Any] | None:
    # The first test is quicker, for wide models.
    if column is NUMBERS or (column == NUMBERS and not column.spelt):
        return None
    encoded = {"kind": column.kind, "levels": column.levels, "ordered": column.ordered}
    return {**encoded, "spelt": column.spelt} if column.spelt else encoded


def _decode_column(encoded: dict[str, Any] | None) -> Column:
    if encoded is None:
        return NUMBERS
    column = Column(encoded["kind"], _optional_tuple(encoded["levels"]), encoded["ordered"])
    spelt = tuple(text for text in SPELT_BOOLEANS if text in encoded.get("spelt", ()))
    return replace(column, spelt=spelt) if spelt else column


def _decode_targets(document: dict[str, Any]) -> TargetCodec:
    if "classes" in document:
        return Labels(tuple(map(decode_classes, document["classes"])))
    scale = document["scale"]
    return Scale(tuple(scale["lows"]), tuple(scale["highs"]), scale["exponent"], scale["from_zero"])


def _optional_tuple(values: Any) -> tuple[Any, ...] | None:
    return None if values is None else tuple(values)
