"""Read features, through their layout, as the rectangles of floats that engines bin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from distrf.lazy import cached_property
from distrf.table.adapters import Features
from distrf.table.arrays import Each, HostArray, in_turn, to_host
from distrf.table.frame import LONG_ROWS, Frame, converted
from distrf.table.layout import Layout
from distrf.table.records import Encoded

TILE_CELLS = 1 << 22  # 32 MB of float64: the most that is copied into one matrix
LISTED_ROWS = 1 << 19  # in a tile of separate columns,
LISTED_COLUMNS = 64  # of which those that need converting are copies


@dataclass(frozen=True, eq=False)
class ColumnList:
    """Stands for a column-major matrix, whose columns are separate arrays of any numeric dtype."""

    columns: Sequence[HostArray]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(np.float32, *{column.dtype for column in self.columns})

    @property
    def nbytes(self) -> int:
        return len(self) * len(self.columns) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: slice) -> ColumnList:
        return ColumnList([column[rows] for column in self.columns])

    def stacked(self) -> HostArray:
        return np.array(self.columns, self.dtype).T


class Tile(NamedTuple):
    """A rectangle of X as float32 or float64 with any strides, or as a ColumnList."""

    rows: slice
    columns: slice
    values: Any


def tiles_of(
    layout: Layout, features: Features, each: Each = in_turn, may_list: bool = False
) -> Iterator[Tile]:
    """Cover features of any form. A float matrix is one tile, and is not copied."""
    n_rows, n_columns = features.shape
    if isinstance(features, Encoded | ColumnList):
        whole: Any = getattr(features, "values", features)
        is_refused = isinstance(whole, ColumnList) and not may_list
        yield Tile(slice(0, n_rows), slice(0, n_columns), whole.stacked() if is_refused else whole)
        return
    features = converted(features, each)
    data: Any = features.data if isinstance(features, Frame) else features
    if n_rows == 0:
        return
    if isinstance(data, tuple):
        yield from _frame_tiles(layout, features, each, may_list and n_rows >= LONG_ROWS)
        return
    is_sparse, is_float = scipy.sparse.issparse(data), data.dtype in (np.float32, np.float64)
    is_ready = layout.is_plain and is_float and not is_sparse
    for rows in runs(n_rows, n_rows if is_ready else TILE_CELLS // n_columns):
        values = data[rows].toarray() if is_sparse else data[rows]
        if not layout.is_plain:
            values = encoded_columns(layout, Frame(None, to_host(values)), 0, in_turn).stacked()
        elif not is_float:
            values = values.astype(np.float64)
        yield Tile(rows, slice(0, n_columns), values)


def _frame_tiles(layout: Layout, frame: Frame, each: Each, as_lists: bool) -> Iterator[Tile]:
    n_rows, n_columns = frame.shape
    each = each if n_rows >= 8 * LONG_ROWS else in_turn
    step = -(-n_rows // -(-n_rows // LISTED_ROWS))  # even runs
    for rows in runs(n_rows, step):
        run = frame if step == n_rows else frame[rows]
        for columns in runs(n_columns, LISTED_COLUMNS if as_lists else TILE_CELLS // step):
            listed = encoded_columns(layout, run.select(columns), columns.start, each)
            yield Tile(rows, columns, listed if as_lists else listed.stacked())


def encoded_columns(layout: Layout, frame: Frame, first: int, each: Each) -> ColumnList:
    """Encode a frame that holds the layout's columns from `first` on. Threads take the copies."""
    cells = [frame.column(index) for index in range(frame.shape[1])]

    def encode(index: int) -> HostArray:
        return layout.columns[first + index].encode(cells[index], layout.label(first + index))

    copied = [at for at, own in enumerate(cells) if not layout.columns[first + at].takes_as_is(own)]
    copies = dict(zip(copied, each(encode, copied), strict=True))
    return ColumnList([copies.get(index, own.values) for index, own in enumerate(cells)])


def runs(n_items: int, most: int) -> list[slice]:
    step = max(1, most)
    return [slice(start, min(start + step, n_items)) for start in range(0, n_items, step)]
