"""Targets as the integers that engines sum, and those sums as predictions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from distrf.table.adapters import first_true
from distrf.table.arrays import Array, Each, HostArray, as_float64, namespace, on_device, to_host
from distrf.table.coded_labels import CodedLabels

TARGET_MAX = 2**31 - 1
MAX_CLASSES = 1 << 16  # over all outputs; a histogram has a plane for each
ENCODED_ROWS = 1 << 16  # by a thread at a time; with fewer, threads queue for the GIL
SHARE_ONE = 1 << 30  # a class share of 1, in a leaf


@dataclass(frozen=True, eq=False)
class Labels:
    """The sorted classes of each output. A target is an index into them."""

    classes: tuple[HostArray, ...]

    @property
    def n_classes(self) -> tuple[int, ...]:
        return tuple(map(len, self.classes))

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """One that holds every output's labels as they are."""
        dtypes = [classes.dtype for classes in self.classes]
        one_kind = len({dtype.kind for dtype in dtypes}) == 1
        return np.result_type(*dtypes) if one_kind else np.dtype(object)

    def encode(self, targets: Sequence[Array]) -> Array:
        """Return (n_rows, n_outputs) int32."""
        return _side_by_side([*map(class_indexes, self.classes, targets)])

    def decode(self, sums: Array, n_trees: int | Array) -> list[Array]:
        """Turn leaf sums into each output's (n_rows, n_classes) probabilities.

        With one output of two classes or fewer, `sums` holds the second class's shares alone.
        """
        xp = namespace(sums)
        if self.n_outputs == 1 and self.n_classes[0] <= 2:
            total = n_trees * SHARE_ONE
            return [xp.concatenate([total - sums, sums][: self.n_classes[0]], axis=1) / total]
        stops = np.cumsum(self.n_classes).tolist()
        parts = [sums[:, stop - n : stop] for stop, n in zip(stops, self.n_classes, strict=True)]
        return [part / part.sum(axis=1, keepdims=True) for part in parts]


@dataclass(frozen=True)
class Scale:
    """A target is (y - offset) / 2**exponent, rounded. Whole numbers therefore stay exact."""

    lows: tuple[float, ...]  # each output's least value in fit
    highs: tuple[float, ...]
    exponent: int
    from_zero: bool  # no offset, and a positive y stays positive: for the deviance criteria

    @classmethod
    def covering(cls, lows: Sequence[float], highs: Sequence[float], from_zero: bool) -> Scale:
        # Halves, because the width of float64's whole range overflows.
        pairs = zip(lows, highs, strict=True)
        half = max(high / 2 - (0.0 if from_zero else low / 2) for low, high in pairs)
        fraction, exponent = math.frexp(half)
        rounds_past_the_top = fraction * 2**31 > TARGET_MAX
        exponent = max(exponent - 30 + rounds_past_the_top, -1070)
        return cls(tuple(lows), tuple(highs), exponent, from_zero)

    @property
    def n_classes(self) -> tuple[int, ...]:
        return ()

    @property
    def n_outputs(self) -> int:
        return len(self.lows)

    @property
    def step(self) -> float:
        return math.ldexp(1.0, self.exponent)

    @property
    def offsets(self) -> tuple[float, ...]:
        return (0.0,) * self.n_outputs if self.from_zero else self.lows

    def encode(self, targets: Sequence[Array]) -> Array:
        """Return (n_rows, n_outputs) int32. Only rows of zero weight can be out of range."""
        encoded = []
        for column, offset, low, high in zip(
            targets, self.offsets, self.lows, self.highs, strict=True
        ):
            xp = namespace(column)
            # In place, since a fresh array's pages cost more than the arithmetic.
            steps = xp.clip(as_numbers(column), low, high)
            is_positive = steps > 0 if self.from_zero else None
            steps /= 2
            steps -= offset / 2
            steps /= self.step / 2
            xp.rint(steps, out=steps)
            if is_positive is not None:
                xp.maximum(steps, is_positive, out=steps)
            encoded.append(steps.astype(np.int32))
        return _side_by_side(encoded)

    def decode(self, sums: Array, n_trees: int | Array) -> Array:
        """Turn leaf sums into (n_rows, n_outputs) means, which stay within y's range."""
        xp = namespace(sums)
        halves = sums / n_trees * (self.step / 2) + xp.asarray(self.offsets) / 2
        return xp.clip(halves * 2, xp.asarray(self.lows), xp.asarray(self.highs))


TargetCodec: TypeAlias = Labels | Scale


def encoded_targets(codec: TargetCodec, targets: Sequence[Array], each: Each) -> Array:
    """As `encode`. Threads share a long regression, in runs of rows that stay in cache."""
    n_rows = len(targets[0])
    if isinstance(codec, Labels) or on_device(targets[0]) or n_rows <= ENCODED_ROWS:
        return codec.encode(targets)
    found = np.empty((n_rows, codec.n_outputs), np.int32)

    def fill(start: int) -> None:
        rows = slice(start, start + ENCODED_ROWS)
        found[rows] = codec.encode([column[rows] for column in targets])

    each(fill, range(0, n_rows, ENCODED_ROWS))
    return found


def as_numbers(column: Array) -> Array:
    """Return a regression target as float64."""
    if isinstance(column, CodedLabels):
        by_label, used = np.full(len(column.labels) + 1, np.nan), np.flatnonzero(column.used())
        by_label[used] = as_numbers(column.labels[used])
        return by_label[column.codes]
    if column.dtype.kind in "biuf":
        return as_float64(column)
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if column.dtype.kind in "mM":
        raise TypeError(f"A regressor needs numbers in y, not {column.dtype}; convert it first.")
    try:
        return np.where(pd.isna(column), np.nan, column.astype(object)).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs numbers in y: {error}") from None


def require_finite(column: Array, first_row: int) -> None:
    """Refuse a missing or infinite target, naming its row in the whole table."""
    if column.dtype.kind in "biu":
        return
    if isinstance(column, CodedLabels):
        bad = column.codes < 0
    else:
        bad = ~namespace(column).isfinite(column) if column.dtype.kind == "f" else pd.isna(column)
    if bad.any():
        row = first_true(bad)
        infinite = column.dtype.kind == "f" and bool(abs(column[row]) == np.inf)
        what = "infinity" if infinite else "a missing value (NaN)"
        raise ValueError(f"Input y contains {what}, in row {first_row + row}.")


def find_classes(column: Array) -> HostArray:
    """Return the sorted classes of a column."""
    if isinstance(column, CodedLabels):
        column = column.labels[column.used()]
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    is_whole = column.dtype.kind in "biu" and len(column) > 0
    ends = [int(column.min()), int(column.max())] if is_whole else None
    if ends and ends[1] - ends[0] <= 1:  # two passes are much quicker than hashing or sorting
        return np.unique(np.array(ends, column.dtype))
    if on_device(column):
        classes = _classes_on_device(column, ends)
    else:
        classes = sort_classes(np.asarray(pd.unique(column), column.dtype))
    if fractions := [label for label in classes.tolist() if isinstance(label, float) and label % 1]:
        raise ValueError(
            "Unknown label type: continuous. A classifier needs discrete labels, and y has values "
            f"such as {fractions[0]}; use a regressor."
        )
    return classes


def _classes_on_device(column: Array, ends: list[int] | None) -> HostArray:
    """Marking a short range of whole numbers is quicker than sorting."""
    xp = namespace(column)
    if not ends or ends[0] < 0 or ends[1] > len(column):
        return to_host(xp.unique(column))
    is_seen = xp.zeros(ends[1] + 1, bool)
    is_seen[column] = True
    return np.flatnonzero(to_host(is_seen)).astype(column.dtype)


def sort_classes(labels: HostArray) -> HostArray:
    try:
        return np.unique(labels)
    except TypeError:
        found = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise TypeError(f"Unknown label type: y mixes {found}, which have no order.") from None


def class_indexes(classes: HostArray, column: Array) -> Array:
    if isinstance(column, CodedLabels):  # a label that no row has need not be a class
        known = {label: at for at, label in enumerate(classes.tolist())}
        by_label = [known.get(label, 0) for label in column.labels.tolist()]
        return np.array(by_label, np.int32).take(column.codes)
    if column.dtype.kind in "biuf" and np.array_equal(classes, np.arange(len(classes))):
        return column.astype(np.int32, copy=False)
    if on_device(column):
        xp = namespace(column)
        return xp.searchsorted(xp.asarray(classes), column).astype(np.int32)
    places, present = pd.factorize(column)
    return np.searchsorted(classes, present).astype(np.int32)[places]


def _side_by_side(columns: Sequence[Array]) -> Array:
    return columns[0][:, None] if len(columns) == 1 else namespace(columns[0]).stack(columns, 1)
