"""The schema and the trees as JSON and named arrays. docs/model-file.md describes the format."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np

from distrf.forest.bounds import decode_bins, encode_bins
from distrf.forest.labels import decode_classes, encode_classes
from distrf.forest.trees import Packed
from distrf.table.arrays import HostArray
from distrf.table.cells import SPELT_BOOLEANS
from distrf.table.columns import NUMBERS, Column, as_boolean
from distrf.table.layout import Layout
from distrf.table.schema import Schema
from distrf.table.targets import Labels, Scale, TargetCodec
from distrf.table.views.view import View, Views, n_slots

FORMAT_VERSION = 2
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
    if schema.forest_version == 1:
        return document, encode_bins(schema.bins)
    views = schema.views
    document["forest_version"] = schema.forest_version
    document["views"] = views.outline() | {"n_bins": views.n_bins, "all": views.are_all}
    view_bins = [np.empty(0, np.uint8), *(view.bins for view in (*views.own, *views.added))]
    pair_keys = [np.empty(0, np.int64), *views.pairs.values()]
    arrays = {"view_bins": np.concatenate(view_bins), "pair_keys": np.concatenate(pair_keys)}
    return document, encode_bins(schema.bins) | arrays


def decode_schema(document: dict[str, Any], arrays: dict[str, HostArray]) -> Schema:
    booleans = set(document.get("booleans", ()))
    decoded = enumerate(map(_decode_column, document["columns"]))
    columns = tuple(as_boolean(column) if at in booleans else column for at, column in decoded)
    layout = Layout(_optional_tuple(document["names"]), columns)
    notes: dict[str, Any] = {name: _optional_tuple(document.get(name)) for name in _NOTES}
    schema = Schema(layout, decode_bins(arrays), _decode_targets(document), **notes)
    if "forest_version" not in document:
        return schema
    views = _decode_views(document["views"], layout, arrays)
    return replace(schema, views=views, forest_version=document["forest_version"])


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


def _decode_views(outline: dict[str, Any], layout: Layout, arrays: dict[str, HostArray]) -> Views:
    sizes = {tuple(group): size for group, size in outline["pairs"]}
    pairs = dict(zip(sizes, _split(arrays["pair_keys"], [*sizes.values()]), strict=True))
    listed = [(kind, tuple(group)) for kind, group in (*outline["own"], *outline["added"])]
    lengths = [1 + (sizes[own] if len(own) > 1 else n_slots(layout, *own)) for _, own in listed]
    parts = zip(listed, _split(arrays["view_bins"], lengths), strict=True)
    views, n_own = tuple(View(*own, bins) for own, bins in parts), len(outline["own"])
    return Views(views[:n_own], views[n_own:], pairs, outline["n_bins"], outline["all"])


def _split(array: HostArray, lengths: list[int]) -> list[HostArray]:
    if array.shape != (sum(lengths),):
        raise ValueError("the views do not fit their arrays")
    return np.split(array, np.cumsum(lengths))[:-1]


def _decode_targets(document: dict[str, Any]) -> TargetCodec:
    if "classes" in document:
        return Labels(tuple(map(decode_classes, document["classes"])))
    scale = document["scale"]
    return Scale(tuple(scale["lows"]), tuple(scale["highs"]), scale["exponent"], scale["from_zero"])


def _optional_tuple(values: Any) -> tuple[Any, ...] | None:
    return None if values is None else tuple(values)
