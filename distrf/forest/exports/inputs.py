"""The rows that an exported forest reads, and the thresholds that it compares them with.

A number stays itself, and a level becomes its code. A date or a duration becomes its bin, because
float32 would round today's microseconds to steps of two minutes.

A column that has its own view is coded in the order of that view's bins, so that a cut between bins
is a cut between codes. An added view is its bin.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

from distrf.table.adapters import Features
from distrf.table.arrays import HostArray, to_host
from distrf.table.bins import BIN_SLOTS, MISSING_BIN
from distrf.table.columns import NUMBERS
from distrf.table.frame import converted
from distrf.table.schema import Schema
from distrf.table.sparse import starts_from
from distrf.table.tiles import tiles_of
from distrf.table.views.reading import viewed_frames
from distrf.table.views.view import View, n_slots

BINNED_KINDS = ("date", "duration")


class Thresholds(NamedTuple):
    """Feature f owns places `starts[f]` to `starts[f + 1]`, and at least one."""

    values: HostArray
    starts: HostArray

    def of(self, features: HostArray, cuts: HostArray) -> HostArray:
        """A cut past a feature's last bin is as one at that bin."""
        lasts = self.starts[1:].take(features) - 1
        return self.values.take(np.minimum(self.starts.take(features) + cuts, lasts))


def inner_edges(schema: Schema, feature: int) -> HostArray:
    """Return a feature's edges without the infinite last one."""
    bins = schema.bins.listed
    return bins.edges[bins.starts[feature] : bins.starts[feature + 1]][:-1]


def level_order(view: View) -> HostArray:
    """Return a column's levels, as the model numbers them, in the order of an export's codes."""
    return np.argsort(view.bins[:-2], kind="stable")


def export_codes(schema: Schema, column: int) -> HostArray:
    """Return the code of each of a column's slots, which is NaN for missing and unseen."""
    codes = np.arange(n_slots(schema.layout, column) + 1, dtype=np.float64)
    for view in schema.views.own:
        if view.group == (column,):
            codes[level_order(view)] = codes[:-2].copy()
    codes[-2:] = np.nan
    return codes


def missing_bins(schema: Schema) -> HostArray:
    """Return the bin that each feature's missing values take."""
    bins = np.full(schema.n_features, MISSING_BIN)
    for view in schema.views.own:
        bins[view.group[0]] = view.bins[-1]
    return bins


def thresholds(schema: Schema, dtype: np.dtype[np.floating]) -> Thresholds:
    """Return, for each cut, the greatest value of `dtype` that goes left.

    It warns of columns that have a bin with no such value in it.
    """
    bins = schema.bins.listed
    edges = np.insert(bins.edges, bins.starts[:-1][bins.counts == 0], np.inf)
    starts = starts_from(np.maximum(bins.counts, 1))
    for feature, column in enumerate(schema.layout.columns):
        if column.kind in BINNED_KINDS:
            own = edges[starts[feature] : starts[feature + 1] - 1]
            own[:] = np.arange(len(own)) + 0.5
    rounded = _round_down(edges, dtype)
    is_repeat = np.append(False, rounded[1:] == rounded[:-1])
    is_repeat[starts[:-1]] = False
    merged = np.flatnonzero(np.logical_or.reduceat(is_repeat, starts[:-1]))
    for view in schema.views.own:
        own = rounded[starts[view.group[0]] : starts[view.group[0] + 1]]
        own[:] = np.cumsum(np.bincount(view.bins[:-2], minlength=BIN_SLOTS))[: len(own)] - 0.5
    if len(merged):
        labels = ", ".join(map(schema.layout.label, merged.tolist()))
        warnings.warn(
            f"The forest tells apart values that float32 cannot, in column {labels}, so this "
            'export will differ from it. Export to ONNX or Treelite with dtype="float64", or '
            "shift or scale the column and fit again.",
            stacklevel=4,
        )
    return Thresholds(rounded, starts)


def encode(schema: Schema, features: Features, dtype: np.dtype[np.floating]) -> HostArray:
    """Return (n_rows, n_features) of `dtype`, with NaN for missing values and unseen levels."""
    rows = np.empty((features.shape[0], schema.n_features), dtype)
    features = converted(features) if schema.views.added else features
    codes = {view.group[0]: export_codes(schema, *view.group) for view in schema.views.own}
    for tile in tiles_of(schema.layout, features):
        for feature, values in enumerate(to_host(tile.values).T, tile.columns.start):
            column, edges = schema.layout.columns[feature], inner_edges(schema, feature)
            if feature in codes:
                values = codes[feature][np.fmin(values, len(codes[feature]) - 1).astype(np.int64)]
            elif column.kind in BINNED_KINDS:
                values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
            elif column == NUMBERS and values.itemsize > dtype.itemsize:
                values = _round_within_bins(values, edges, dtype)
            rows[tile.rows, feature] = values
    for own, frame in viewed_frames(schema, features) if schema.views.added else ():
        for feature in range(len(schema.layout.columns), schema.n_features):
            rows[own, feature] = frame.column(feature).values
    return rows


def _round_within_bins(
    values: HostArray, edges: HostArray, dtype: np.dtype[np.floating]
) -> HostArray:
    """Round to nearest, or the other way where that would cross an edge."""
    with np.errstate(over="ignore"):
        greatest = np.append(_round_down(edges, dtype), dtype.type(np.inf))
        least = np.append(dtype.type(-np.inf), np.nextafter(greatest[:-1], np.inf))
        bins = np.searchsorted(edges, values)
        return np.clip(values.astype(dtype), least[bins], greatest[bins])


def _round_down(values: HostArray, dtype: np.dtype[np.floating]) -> HostArray:
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)
