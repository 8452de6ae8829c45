"""Read rows as a schema's features: its columns, some through views, and then the added views."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse

from distrf.table.adapters import Features
from distrf.table.arrays import Each, HostArray, in_turn, to_host
from distrf.table.bins import MISSING_BIN
from distrf.table.cells import Cells
from distrf.table.frame import LONG_ROWS, Frame, converted
from distrf.table.records import Encoded
from distrf.table.rows import block_of_rows
from distrf.table.tiles import TILE_CELLS, ColumnList, Tile, encoded_columns, runs, tiles_of
from distrf.table.views import view as views
from distrf.table.views.view import BIN_VALUES, Group, RowBins

if TYPE_CHECKING:
    from distrf.table.schema import Schema

VIEWED_ROWS = 1 << 20  # at a time; each run matches its dictionary's levels anew


class Place(NamedTuple):
    """Where rows stand in the table that the views were made from."""

    span: range
    bins: RowBins


def feature_tiles(
    schema: Schema, features: Features, each: Each = in_turn, place: Place | None = None
) -> Iterator[Tile]:
    """As `tiles_of`, with lists. Rows with no `place` are new ones."""
    if isinstance(features, Encoded) and schema.views:
        features = _viewed_records(schema, features)
    if isinstance(features, Encoded | ColumnList) or not schema.views:
        yield from tiles_of(schema.layout, features, each, may_list=True)
        return
    for rows, viewed in viewed_frames(schema, converted(features, each), each, place):
        for tile in tiles_of(schema.feature_layout, viewed, each, may_list=True):
            start = rows.start
            yield tile._replace(rows=slice(start + tile.rows.start, start + tile.rows.stop))


def encoded_features(schema: Schema, features: Features, place: Place | None = None) -> Features:
    """Encode a long frame now, views and all, so that `feature_tiles` has nothing left to do."""
    is_frame = isinstance(features, Frame) and isinstance(features.data, tuple)
    if not is_frame or features.shape[0] < LONG_ROWS:
        return features
    if not schema.views:
        return encoded_columns(schema.layout, features, 0, in_turn)
    viewed = _viewed(schema, features, in_turn, place)
    return encoded_columns(schema.feature_layout, viewed, 0, in_turn)


def viewed_frames(
    schema: Schema, features: Features, each: Each = in_turn, place: Place | None = None
) -> Iterator[tuple[slice, Frame]]:
    """Yield runs of converted rows, in the schema's `feature_layout`."""
    for rows, frame in _frames(features, len(schema.views.own) + len(schema.views.added)):
        own = place and place._replace(span=place.span[rows])
        yield rows, _viewed(schema, frame, each, own)


def _frames(features: Features, n_views: int) -> Iterator[tuple[slice, Frame]]:
    data: Any = features.data if isinstance(features, Frame) else features
    n_rows, n_columns = features.shape
    n_copies = n_views + n_columns * (not isinstance(data, tuple))
    for rows in runs(n_rows, min(VIEWED_ROWS, TILE_CELLS // n_copies)):
        if isinstance(data, tuple):
            yield rows, features[rows]
        else:
            block = data[rows].toarray() if scipy.sparse.issparse(data) else to_host(data[rows])
            yield rows, Frame(None, block)


def _viewed(schema: Schema, frame: Frame, each: Each, place: Place | None) -> Frame:
    layout, n_columns = schema.layout, frame.shape[1]
    each = each if frame.shape[0] >= LONG_ROWS else in_turn
    read = sorted({at for group in schema.views.groups for at in group})
    found = each(lambda at: views.column_slots(layout, at, frame.column(at)), read)
    by_column, by_feature = dict(zip(read, found, strict=True)), schema.views.by_feature(n_columns)

    def slots_of(group: Group) -> HostArray:
        if len(group) == 1:
            return by_column[group[0]]
        keys = views.pair_keys(layout, group, by_column)
        return views.pair_slots(schema.views.pairs[group], keys)

    by_group = dict(zip(schema.views.groups, each(slots_of, schema.views.groups), strict=True))

    def look_up(feature: int) -> Cells:
        view = by_feature[feature]
        slots, at = by_group[view.group], view.group[0]
        if place and (table := place.bins.get(feature)) is not None:
            if table.shape[1] > 1:
                slots = np.multiply(slots, table.shape[1], dtype=np.min_scalar_type(-table.size))
                slots += block_of_rows(place.span, view.group).view(np.int8)
            return _as_cells(views.looked_up(table.ravel(), slots))
        if view.kind == "name" and feature >= n_columns:
            slots, unseen = slots.copy(), np.flatnonzero(slots == len(view.bins) - 1)
            slots[unseen] = views.slots_by_name(layout, at, frame.column(at).take(unseen))
        return _as_cells(views.looked_up(view.bins, slots))

    viewed = dict(zip(by_feature, each(look_up, by_feature), strict=True))
    features = range(schema.n_features)
    return Frame(None, tuple(viewed[at] if at in viewed else frame.column(at) for at in features))


def _as_cells(bins: HostArray) -> Cells:
    """As `BIN_VALUES[bins]`."""
    values = bins.astype(np.float32)
    if bins.max(initial=0) == MISSING_BIN:
        np.putmask(values, bins == MISSING_BIN, np.nan)
    return Cells("number", values)


def _viewed_records(schema: Schema, records: Encoded) -> Encoded:
    """In its column's own view, an unseen level is missing, so its code is all that is needed."""
    values = records.values.copy()
    for view in schema.views.own:
        slots = np.fmin(values[:, view.group[0]], len(view.bins) - 1).astype(np.int64)
        values[:, view.group[0]] = BIN_VALUES[view.bins[slots]]
    return Encoded(values)
