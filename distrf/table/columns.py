"""One column: what kind of values it holds, and how they become numbers."""

from __future__ import annotations

import graphlib
import itertools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray

# "empty" is a column with no value at all, which agrees with every other kind.
Kind: TypeAlias = Literal["number", "date", "duration", "text", "empty"]
Level: TypeAlias = str | int | float

_MICROSECOND = np.timedelta64(1, "us")
_PLURALS = {"number": "numbers", "date": "dates", "duration": "durations", "text": "text"}


@dataclass(frozen=True)
class Column:
    kind: Kind
    levels: tuple[Level, ...] | None = None  # of a category, in the order of their codes
    ordered: bool = False  # that order is the user's

    @cached_property
    def _codes(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    def encode(self, values: pd.Series, label: str) -> HostArray:
        """Return floats: the values, microseconds, or codes. Unseen levels are missing."""
        kind = kind_of(values, label)
        if kind == "empty" or self.kind == "empty":
            return np.full(len(values), np.nan)
        if kind != self.kind:
            raise ValueError(
                f"Column {label} holds {_PLURALS[kind]}, but held {_PLURALS[self.kind]} in fit."
            )
        if self.levels is None:
            return _as_floats(values, kind)
        places, present = pd.factorize(values)
        codes = [self._codes.get(_as_level(value), np.nan) for value in present.tolist()]
        return np.array([*codes, np.nan])[places]


NUMBERS = Column("number")


def describe(values: pd.Series, label: str, categorical: bool) -> Column:
    """Describe one partition of a column. `categorical` makes its numbers levels."""
    kind = kind_of(values, label)
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    if declared and values.dtype.ordered and kind in ("text", "number", "empty"):
        return Column(kind, tuple(map(_as_level, values.dtype.categories.tolist())), ordered=True)
    if kind == "text" or (kind == "number" and (categorical or declared)):
        return Column(kind, _in_order(set(map(_as_level, pd.factorize(values)[1].tolist()))))
    return Column(kind)


def merge(parts: Sequence[Column], label: str) -> Column:
    """Join the descriptions of a column's partitions."""
    filled = [part for part in parts if part.kind != "empty"]
    if not filled:
        return Column("empty")
    kinds = sorted({part.kind for part in filled})
    if len(kinds) > 1:
        mixture = " and ".join(_PLURALS[kind] for kind in kinds)
        raise TypeError(f"Column {label} mixes {mixture} across partitions; give it one dtype.")
    if len({(part.levels is None, part.ordered) for part in filled}) > 1:
        raise TypeError(f"Column {label} is not the same sort of category in every partition.")
    if filled[0].levels is None:
        return filled[0]
    if filled[0].ordered:
        orders = {part.levels or () for part in parts}
        return Column(kinds[0], _common_order(orders, label), ordered=True)
    return Column(kinds[0], _in_order({level for part in filled for level in part.levels or ()}))


def kind_of(values: pd.Series, label: str) -> Kind:
    if len(values) == 0 or (values.array[:1].isna()[0] and values.isna().all()):
        return "empty"
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = pd.Series(values.dtype.categories)
        plain = categories.dtype.kind in "biufmM"
        return kind_of(categories, label) if plain else "text"
    if isinstance(values.dtype, pd.PeriodDtype):
        return "date"
    if values.dtype.kind in "biuf":
        return "number"
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {label}.")
    if isinstance(values.dtype, pd.StringDtype):
        return "text"
    if values.dtype == object:
        inferred = pd.api.types.infer_dtype(values)
        if inferred == "string":
            return "text"
        if inferred.startswith("mixed") and all(map(_is_number, values.dropna())):
            return "number"
    return _arrow_kind(values, label)


def _arrow_kind(values: pd.Series, label: str) -> Kind:
    try:
        arrow = pa.array(values).type
    except (pa.ArrowException, TypeError, OverflowError):
        arrow = pa.null()
    if pa.types.is_dictionary(arrow):
        arrow = arrow.value_type
    is_a = pa.types
    if any(is_(arrow) for is_ in (is_a.is_integer, is_a.is_floating, is_a.is_boolean)):
        return "number"
    if is_a.is_decimal(arrow):
        return "number"
    if is_a.is_timestamp(arrow) or is_a.is_date(arrow):
        return "date"
    if is_a.is_duration(arrow) or is_a.is_time(arrow):
        return "duration"
    if is_a.is_string(arrow) or is_a.is_large_string(arrow) or is_a.is_string_view(arrow):
        return "text"
    found = " and ".join(sorted({type(value).__name__ for value in values.dropna()}))
    raise TypeError(
        f"Column {label} holds values of type {found}. The X argument must be made of columns "
        "that each hold one kind of value: a string, a date, a duration or a number."
    )


def _as_floats(values: pd.Series, kind: Kind) -> HostArray:
    if kind == "number":
        if values.dtype in (np.float32, np.float64):
            return values.to_numpy()
        return values.to_numpy(np.float64, na_value=np.nan)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    arrow = pa.chunked_array(pa.table({"values": values})["values"])
    if pa.types.is_dictionary(arrow.type):
        arrow = arrow.cast(arrow.type.value_type)
    if pa.types.is_time(arrow.type):
        arrow = arrow.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    times = arrow.to_numpy()  # in UTC, if they have a zone
    spans = times - np.datetime64(0, "D") if kind == "date" else times
    whole = spans.astype("m8[us]")  # apart from the rest, so that units do not round differently
    return whole / _MICROSECOND + (spans - whole) / _MICROSECOND


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def _as_level(value: Any) -> Level:
    """Spell a level so that equal values are equal whatever their dtype, and JSON can hold it."""
    if type(value) is str:  # the commonest case, and the tests below are slow
        return value
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, numbers.Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    return str(value)


def _in_order(levels: set[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def _common_order(orders: set[tuple[Level, ...]], label: str) -> tuple[Level, ...]:
    """Return the one order that contains each of `orders`."""
    follows: dict[Level, set[Level]] = {level: set() for order in orders for level in order}
    for order in orders:
        for earlier, later in itertools.pairwise(order):
            follows[later].add(earlier)
    try:
        levels = tuple(graphlib.TopologicalSorter(follows).static_order())
    except graphlib.CycleError:
        levels = ()
    if not levels or any(a not in follows[b] for a, b in itertools.pairwise(levels)):
        raise ValueError(
            f"The partitions of column {label} do not settle one order for its categories; "
            "give it a CategoricalDtype that lists them all."
        )
    return levels
