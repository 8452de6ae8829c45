"""What a column holds, as a schema remembers it, and how its cells become numbers."""

from __future__ import annotations

import decimal
import graphlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.cells import SPELT_BOOLEANS, Cells, Kind, Level, as_level

FLOAT32_LEVELS = 1 << 24  # whose codes float32 holds exactly

_PLURALS = {"number": "numbers", "date": "dates", "duration": "durations", "text": "text"}


@dataclass(frozen=True)
class Column:
    kind: Kind
    levels: tuple[Level, ...] | None = None  # of a category, in the order of their codes
    ordered: bool = False  # that order is the user's
    # These say what text a column of numbers takes. The trees do not depend on them.
    is_boolean: bool = field(default=False, compare=False)  # it held only 0 and 1 in fit
    spelt: tuple[Level, ...] = field(default=(), compare=False)  # the booleans it held as text

    def __getstate__(self) -> dict[str, object]:
        """What is cached would triple the bytes that travel."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def codes(self) -> dict[Level, int]:
        levels = self.levels or ()
        if self.kind == "number":  # a model may spell its decimals as text
            levels = tuple(as_level(decimal.Decimal(a)) if type(a) is str else a for a in levels)
        return {level: code for code, level in enumerate(levels)}

    @property
    def spells_booleans(self) -> bool:
        levels = self.levels or ()
        return self.kind == "text" and len(levels) <= 2 and set(levels) <= SPELT_BOOLEANS.keys()

    def takes_as_is(self, cells: Cells) -> bool:
        """Whether `encode` would return the cells' own values."""
        is_plain = self.levels is None and cells.dictionary is None and cells.missing is None
        return is_plain and self.kind == cells.kind

    def encode(self, cells: Cells, label: str) -> HostArray:
        """Return numbers: the values, microseconds, or codes. Unseen levels are missing."""
        if cells.kind == "empty" or self.kind == "empty":
            return np.full(len(cells), np.nan, np.float32)
        spelling: dict[Level, Level] = {}
        if cells.kind == "text" and (self.spelt or (self.is_boolean and cells.spells_booleans())):
            spelling.update((text, SPELT_BOOLEANS[text]) for text in self.spelt or SPELT_BOOLEANS)
        elif self.spells_booleans and cells.values.dtype == bool:
            spelling.update((number, text) for text, number in SPELT_BOOLEANS.items())
        elif cells.kind != self.kind:
            raise ValueError(
                f"Column {label} holds {_PLURALS[cells.kind]}, but held {_PLURALS[self.kind]} "
                "in fit."
            )
        if self.levels is None and spelling:
            return cells.looked_up(
                [spelling.get(own, np.nan) for own in cells.levels()], np.float64
            )
        if self.levels is None:
            return cells.numbers()
        cells, codes = cells.as_coded(), self.codes
        dtype = np.float32 if len(codes) <= FLOAT32_LEVELS else np.float64
        if isinstance(cells.dictionary, pa.Array) and not spelling and self._suits_arrow(cells):
            found = pc.index_in(cells.dictionary, value_set=self._text_levels)
            return cells.looked_up(found.to_numpy(zero_copy_only=False), dtype)
        if len(cells) < len(cells.dictionary or ()):
            cells = cells.trimmed()
        levels = [spelling.get(own, own) for own in cells.levels()] if spelling else cells.levels()
        by_level = [codes.get(level, np.nan) for level in levels]
        return cells.looked_up(by_level, dtype)

    def _suits_arrow(self, cells: Cells) -> bool:
        """Arrow matches levels without the GIL, but hashes all of this column's each time."""
        is_long = 8 * min(len(cells), len(cells.dictionary or ())) > len(self.codes) > 64
        return is_long and self._text_levels is not None

    @cached_property
    def _text_levels(self) -> pa.Array | None:
        try:
            return pa.array(self.levels, pa.large_string())
        except (pa.ArrowException, UnicodeError):  # some are numbers, or not valid Unicode
            return None


NUMBERS = Column("number")
BOOLEANS = Column("number", is_boolean=True)


def describe(cells: Cells, categorical: bool) -> Column:
    """Describe one partition of a column. `categorical` makes its numbers levels.

    The levels are left unsorted, for `merge`.
    """
    if cells.is_ordered:
        return Column(cells.kind, tuple(cells.levels()), ordered=True)
    if cells.kind == "text" or (cells.kind == "number" and (categorical or cells.is_declared)):
        return Column(cells.kind, tuple(cells.used_levels()))
    return NUMBERS if cells.kind == "number" else Column(cells.kind)


def merge(parts: Sequence[Column], label: str, categorical: bool) -> Column:
    """Join the descriptions of a column's partitions."""
    if all(part is NUMBERS for part in parts):
        return NUMBERS
    filled = [part for part in parts if part.kind != "empty"]
    if not filled:
        orders = {part.levels for part in parts if part.ordered and part.levels}
        return Column("empty", _common_order(orders, label), True) if orders else Column("empty")
    kinds = sorted({part.kind for part in filled})
    if "text" in kinds and all(_may_be_booleans(part, categorical) for part in filled):
        return _spelt_booleans(filled, categorical)
    if len(kinds) > 1:
        _refuse_mixture(kinds, label)
    if len({(part.levels is None, part.ordered) for part in filled}) > 1:
        raise TypeError(f"Column {label} is not the same sort of category in every partition.")
    if filled[0].levels is None:
        return filled[0]
    if filled[0].ordered:
        orders = {part.levels for part in parts if part.levels}
        return Column(kinds[0], _common_order(orders, label), ordered=True)
    return Column(kinds[0], _in_order({level for part in filled for level in part.levels or ()}))


def with_values_known(column: Column, is_binary: bool, label: str) -> Column:
    """Settle whether a column is boolean. `is_binary` says that it has no value but 0 and 1."""
    if column.levels is not None:  # whose values are codes
        is_binary = len(column.levels) <= 2 and set(column.levels) <= {0, 1}
    if column.spelt and not is_binary:
        _refuse_mixture(["number", "text"], label)
    if column.kind == "number" and is_binary:
        return as_boolean(column)
    return replace(column, is_boolean=False) if column.is_boolean else column


def as_boolean(column: Column) -> Column:
    return BOOLEANS if column is NUMBERS else replace(column, is_boolean=True)


def _may_be_booleans(part: Column, categorical: bool) -> bool:
    if part.kind == "number":
        return not part.ordered and (categorical or part.levels is None)
    return part.spells_booleans and not part.ordered


def _spelt_booleans(parts: Sequence[Column], categorical: bool) -> Column:
    found = {level for part in parts for level in part.levels or ()}
    levels = _in_order({SPELT_BOOLEANS.get(level, level) for level in found})
    spelt = _in_order(found) if all(part.kind == "text" for part in parts) else (*SPELT_BOOLEANS,)
    return Column("number", levels if categorical else None, spelt=spelt)


def _refuse_mixture(kinds: Sequence[Kind], label: str) -> NoReturn:
    mixture = " and ".join(_PLURALS[kind] for kind in kinds)
    raise TypeError(f"Column {label} mixes {mixture} across partitions; give it one dtype.")


def _in_order(levels: set[Level]) -> tuple[Level, ...]:
    text = {level for level in levels if type(level) is str}
    return (*sorted(levels - text), *sorted(text))


def _common_order(orders: set[tuple[Level, ...]], label: str) -> tuple[Level, ...]:
    if (levels := settled_order(orders)) is None:
        raise ValueError(
            f"The partitions of column {label} do not settle one order for its categories; "
            "give it a CategoricalDtype that lists them all."
        )
    return levels


def settled_order(orders: set[tuple[Level, ...]]) -> tuple[Level, ...] | None:
    """Return the one order that contains each of `orders`, or None if there is not just one."""
    if len(orders) == 1:
        return next(iter(orders))
    follows: dict[Level, set[Level]] = {level: set() for order in orders for level in order}
    for order in orders:
        for earlier, later in itertools.pairwise(order):
            follows[later].add(earlier)
    try:
        levels = tuple(graphlib.TopologicalSorter(follows).static_order())
    except graphlib.CycleError:
        return None
    return levels if all(a in follows[b] for a, b in itertools.pairwise(levels)) else None
