"""The columns of X: their names, and what each holds."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from distrf.lazy import cached_property
from distrf.table import columns
from distrf.table.adapters import Features
from distrf.table.arrays import to_host
from distrf.table.bins import Bins
from distrf.table.cells import Cells
from distrf.table.columns import NUMBERS, Column
from distrf.table.frame import Frame, label_of


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...] | None
    columns: tuple[Column, ...]

    def label(self, index: int) -> str:
        return label_of(self.names, index)

    @cached_property
    def is_plain(self) -> bool:
        """Whether every column is numbers, which need no encoding."""
        return all(column is NUMBERS or column == NUMBERS for column in self.columns)

    def select(self, features: Features, chosen: slice) -> tuple[Layout, Features]:
        """Narrow both this layout and converted features to a run of columns."""
        if chosen.stop - chosen.start == len(self.columns):
            return self, features
        narrowed = Layout(self.names and self.names[chosen], self.columns[chosen])
        return narrowed, features.select(chosen) if isinstance(features, Frame) else features[
            :, chosen
        ]

    def check(self, features: Features, names: tuple[str, ...] | None, owner: str) -> None:
        """Refuse features, of these `names`, that lack the columns seen in fit in their order."""
        if names is not None and self.names is not None and names != self.names:
            raise ValueError(_name_mismatch(self.names, names))
        if features.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {features.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )


def describe(features: Features, categorical: Collection[int]) -> Layout:
    """Describe one partition's converted features. Numbers in `categorical` columns are levels."""
    described, doubtful = [NUMBERS] * features.shape[1], set(categorical)
    if isinstance(features, Frame) and isinstance(features.data, tuple):
        doubtful.update(range(len(described)))
    elif isinstance(features, Frame):  # a column that starts with a gap may be empty
        doubtful.update(
            np.flatnonzero(np.isnan(np.asarray(features.data[:1])).all(axis=0)).tolist()
        )
    for index in doubtful:
        described[index] = columns.describe(column_cells(features, index), index in categorical)
    return Layout(getattr(features, "names", None), tuple(described))


def merge(parts: Sequence[Layout], categorical: Collection[int]) -> Layout:
    first = parts[0]
    for part in parts:
        if part.names != first.names or len(part.columns) != len(first.columns):
            raise ValueError(
                f"The partitions of X have different columns: {first.names or len(first.columns)} "
                f"and {part.names or len(part.columns)}."
            )
    if all(part.is_plain for part in parts):
        return first
    by_column = enumerate(zip(*(part.columns for part in parts), strict=True))
    merged = (columns.merge(own, first.label(at), at in categorical) for at, own in by_column)
    return Layout(first.names, tuple(merged))


def with_booleans(layout: Layout, bins: Bins) -> Layout:
    """Mark the columns that hold only 0 and 1, which may be given as "False" and "True"."""
    is_binary = bins.counts <= 2
    few = bins.of(np.flatnonzero(is_binary))
    is_other = ((few.lows != 0) & (few.lows != 1)) | ((few.highs != 0) & (few.highs != 1))
    is_binary[is_binary] = few.count(is_other) == 0
    marked = (
        columns.with_values_known(column, own, layout.label(at))
        if own or column is not NUMBERS
        else column
        for at, (column, own) in enumerate(zip(layout.columns, is_binary.tolist(), strict=True))
    )
    return Layout(layout.names, tuple(marked))


def column_cells(features: Features, index: int) -> Cells:
    if isinstance(features, Frame):
        return features.column(index)
    if scipy.sparse.issparse(features):
        return Cells.plain("number", features[:, [index]].toarray().ravel())
    return Cells.plain("number", to_host(features[:, index]))


def _name_mismatch(fitted: Sequence[str], given: Sequence[str]) -> str:
    """The headings are scikit-learn's, which callers match on."""
    lines = ["The feature names should match those that were passed during fit."]
    unseen, missing = sorted({*given} - {*fitted}), sorted({*fitted} - {*given})
    if unseen:
        lines += ["Feature names unseen at fit time:", *(f"- {name}" for name in unseen)]
    if missing:
        lines += ["Feature names seen at fit time, yet now missing:"]
        lines += [f"- {name}" for name in missing]
    if not unseen and not missing:
        lines += ["Feature names must be in the same order as they were in fit."]
        lines += [
            f"- {a} stands where {b} was" for a, b in zip(given, fitted, strict=True) if a != b
        ]
    return "\n".join(lines) + "\n"
