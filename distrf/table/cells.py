"""One partition's values of one column, as NumPy buffers with no Python object for any cell."""

from __future__ import annotations

import decimal
import itertools
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.table.arrays import HostArray

# "empty" is a column with no value at all, which agrees with every other kind.
Kind: TypeAlias = Literal["number", "date", "duration", "text", "empty"]
Level: TypeAlias = str | int | float

# Dask turns a column of booleans that has gaps into this text.
SPELT_BOOLEANS: dict[Level, int] = {"False": 0, "True": 1}


@dataclass(frozen=True, eq=False)
class Cells:
    """`values` are numbers in their own dtype, microseconds as float64, or codes.

    Codes index `dictionary`, and are -1 where a cell is missing. Floats are then NaN, and
    integers and booleans are flagged in `missing`.
    """

    kind: Kind
    values: HostArray
    missing: HostArray | None = None
    dictionary: pa.Array | tuple[Level, ...] | None = None
    is_declared: bool = False  # as a category, by its dtype
    is_ordered: bool = False
    uses_every_level: bool = False  # is known to

    @classmethod
    def coded(cls, kind: Kind, codes: HostArray, dictionary: Any, **declared: bool) -> Cells:
        codes = codes.astype(np.min_scalar_type(-1 - len(dictionary)), copy=False)
        is_empty = len(codes) == 0 or (codes[0] < 0 and codes.max() < 0)
        return cls("empty" if is_empty else kind, codes, None, dictionary, **declared)

    @classmethod
    def plain(cls, kind: Kind, values: HostArray, missing: HostArray | None = None) -> Cells:
        if values.dtype.itemsize > 8 or not values.dtype.isnative:
            values = values.astype("f8" if values.dtype.kind == "f" else values.dtype.type)
        if missing is not None:
            is_empty = bool(missing.all())
        else:
            is_empty = len(values) == 0 or bool(values[0] != values[0] and np.isnan(values).all())
        return cls("empty" if is_empty else kind, values, missing)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        levels = getattr(self.dictionary, "nbytes", 64 * len(self.dictionary or ()))
        return int(self.values.nbytes + (0 if self.missing is None else len(self)) + levels)

    def levels(self) -> list[Level]:
        """Return the dictionary, whether or not a cell uses each entry."""
        if isinstance(self.dictionary, tuple):
            return list(self.dictionary)
        assert self.dictionary is not None
        return self.dictionary.to_numpy(zero_copy_only=False).tolist()  # quicker than to_pylist

    def run(self, rows: slice) -> Cells:
        missing = None if self.missing is None else self.missing[rows]
        return replace(self, values=self.values[rows], missing=missing, uses_every_level=False)

    def take(self, rows: HostArray) -> Cells:
        """Copy some rows, with only the levels that they use."""
        missing = None if self.missing is None else self.missing.take(rows)
        values = self.values[rows]
        if self.dictionary is None:
            return Cells(self.kind, values, missing)
        return replace(self, values=values, uses_every_level=False).trimmed()

    def trimmed(self) -> Cells:
        """Drop the levels that no cell uses."""
        if self.dictionary is None or (used := self._used()).all():
            return self
        kept = np.flatnonzero(used)
        codes = np.append(np.cumsum(used) - 1, -1).astype(self.values.dtype).take(self.values)
        if isinstance(self.dictionary, tuple):
            return replace(self, values=codes, dictionary=tuple(self.dictionary[at] for at in kept))
        return replace(self, values=codes, dictionary=self.dictionary.take(kept))

    def used_levels(self) -> list[Level]:
        coded = self.as_coded()
        if coded.uses_every_level:
            return coded.levels()
        return list(itertools.compress(coded.levels(), coded._used().tolist()))

    def _used(self) -> HostArray:
        assert self.dictionary is not None
        used = np.zeros(len(self.dictionary) + 1, bool)
        used[self.values] = True
        return used[:-1]

    def as_coded(self) -> Cells:
        """Return numbers as codes, so that they can serve as levels."""
        if self.dictionary is not None:
            return self
        values = self.values.astype("f4") if self.values.dtype == np.float16 else self.values
        codes, present = pd.factorize(values)
        if self.missing is not None:
            codes[self.missing] = -1
        return Cells.coded(self.kind, codes, as_levels(present.tolist()))

    def numbers(self) -> HostArray:
        """Return the values with NaN for the missing ones. They are not copied if none is."""
        if self.dictionary is not None:
            levels = [SPELT_BOOLEANS.get(level, level) for level in self.levels()]
            return self.looked_up([_as_float(level) for level in levels], np.float64)
        if self.missing is None:
            return self.values
        return np.where(self.missing, np.nan, self.values.astype(np.float64))

    def looked_up(self, by_level: Any, dtype: type[np.floating]) -> HostArray:
        """Give each cell its level's value, and NaN if it is missing."""
        return np.append(by_level, np.nan).astype(dtype).take(self.values)

    def is_missing(self) -> HostArray:
        if self.dictionary is not None:
            return self.values < 0
        if self.missing is not None:
            return self.missing
        return np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self), bool)

    def count_missing(self) -> int:
        return int(np.count_nonzero(self.is_missing()))

    def extremes(self) -> tuple[float, float]:
        """Return the least and greatest of `numbers`, and zeros for text that spells none."""
        if self.kind == "empty":
            return np.nan, np.nan
        if self.kind == "text" and not self.spells_booleans():
            return 0, 0
        values = self.numbers()
        return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))

    def spells_booleans(self) -> bool:
        """Whether this is text, and all of it is "True" or "False"."""
        if self.kind != "text" or self.is_ordered or self.dictionary is None:
            return False
        first = (
            self.dictionary[int(self.values[0])] if len(self) and self.values[0] >= 0 else "True"
        )
        if str(first) not in SPELT_BOOLEANS:  # which settles it for nearly all text
            return False
        return set(self.used_levels()) <= SPELT_BOOLEANS.keys()


def _as_float(level: Level) -> float:
    return np.nan if isinstance(level, str) else float(level)


def as_levels(values: Iterable[Any]) -> tuple[Level, ...]:
    return tuple(map(as_level, values))


def as_level(value: Any) -> Level:
    """Spell a level so that equal values are equal whatever their dtype, and JSON can hold it."""
    if type(value) is str or type(value) is int:  # the tests below are slow
        return value
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, decimal.Decimal) and value.is_finite() and value == int(value):
        return int(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return int(float(value)) if float(value).is_integer() else float(value)
    return str(value)
