"""A quick way for a few rows: straight from Python values to the floats that engines bin."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.table.adapters import Features, records_as_frame
from distrf.table.arrays import HostArray
from distrf.table.columns import Column
from distrf.table.converting import EXACT, microseconds

if TYPE_CHECKING:
    from distrf.table.schema import Schema

FEW_ROWS = 64  # up to which a loop over cells is quicker than converting columns

_NUMBERS: Any = float, int, bool, np.floating, np.integer, np.bool_
_TIMES = {"date": (datetime.date, np.datetime64), "duration": (datetime.timedelta, np.timedelta64)}


@dataclass(frozen=True, eq=False)
class Encoded:
    """Rows that a layout has encoded already, as (n_rows, n_features) float64."""

    values: HostArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, rows: slice) -> Encoded:
        return Encoded(self.values[rows])


def read_records(schema: Schema, records: Sequence[Mapping[str, Any]]) -> Features:
    """Match each record's values to the features by name. Other keys are left out."""
    layout = schema.layout
    if layout.names is None:
        raise ValueError("Rows can be dicts only for a model that was fitted with feature names.")
    try:
        rows = [[record[name] for name in layout.names] for record in records]
    except (KeyError, TypeError):
        return records_as_frame(records, layout.names)  # which says what is wrong
    return _encode_rows(schema, rows) or records_as_frame(records, layout.names)


def read_short_frame(schema: Schema, features: Features) -> Features:
    """Encode a pandas frame of a few rows, whose columns are checked. Return others as they are."""
    if not isinstance(features, pd.DataFrame) or schema.layout.is_plain or len(features) > FEW_ROWS:
        return features
    try:
        rows = features.to_numpy(object).tolist()
    except (pa.ArrowException, NotImplementedError):  # pandas cannot unpack some of Arrow's types
        return features
    return _encode_rows(schema, rows) or features


def _encode_rows(schema: Schema, rows: list[list[Any]]) -> Encoded | None:
    """Return None if a value is not of the usual types, and so needs its column's conversion."""
    layout = schema.layout
    if schema.views.added or not 0 < len(rows) <= FEW_ROWS:  # those views need more than codes
        return None
    try:
        return Encoded(np.array([[*map(_encode, layout.columns, row)] for row in rows], np.float64))
    except (TypeError, ValueError, OverflowError):
        return None


def _encode(column: Column, value: Any) -> float:
    if value is None or value is pd.NA or value is pd.NaT:
        return np.nan
    if column.kind == "text" and type(value) is str:
        return column.codes.get(value, np.nan)
    if isinstance(value, _NUMBERS) and not isinstance(value, np.timedelta64):
        if value != value or (column.kind == "number" and column.levels is None):
            return value
        # pandas may have rounded a long id to a float, on account of a gap in its column.
        if column.kind == "number" and not (type(value) is float and abs(value) >= EXACT):
            return column.codes.get(value, np.nan)
    elif isinstance(value, _TIMES.get(column.kind, ())):
        time = pd.Timestamp(value) if column.kind == "date" else pd.Timedelta(value)
        return np.nan if time is pd.NaT else microseconds(int(time.asm8.view("i8")), time.unit)
    raise TypeError
