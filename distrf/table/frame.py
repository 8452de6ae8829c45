"""A frame's columns as cells. A partition is converted once, and later steps take it as it is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.table.adapters import Features, feature_names
from distrf.table.arrays import Each, HostArray, in_turn
from distrf.table.cells import Cells
from distrf.table.converting import EXACT, cells_of

LONG_ROWS = 1 << 13  # from which a column is worth a call, or a thread, of its own


@dataclass(frozen=True, eq=False)
class Frame:
    """`data` is the columns, or one (n_rows, n_columns) matrix if all are plain numbers."""

    names: tuple[str, ...] | None
    data: tuple[Cells, ...] | HostArray

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.data, tuple):
            return len(self.data[0]), len(self.data)
        return self.data.shape

    @property
    def nbytes(self) -> int:
        if isinstance(self.data, tuple):
            return sum(column.nbytes for column in self.data)
        return self.data.nbytes

    def column(self, index: int) -> Cells:
        if isinstance(self.data, tuple):
            return self.data[index]
        return Cells.plain("number", self.data[:, index])

    def select(self, columns: slice) -> Frame:
        data = self.data[columns] if isinstance(self.data, tuple) else self.data[:, columns]
        return Frame(self.names and self.names[columns], data)

    def __getitem__(self, rows: slice | HostArray) -> Frame:
        """A slice gives a view, and an array of rows a copy."""
        if not isinstance(self.data, tuple):
            return Frame(self.names, self.data[rows])
        if isinstance(rows, slice):
            return Frame(self.names, tuple(column.run(rows) for column in self.data))
        return Frame(self.names, tuple(column.take(rows) for column in self.data))


def converted(features: Features, each: Each = in_turn) -> Features:
    """Return a pandas frame or an Arrow table as a Frame, and other features as they are."""
    if not isinstance(features, pd.DataFrame | pa.Table):
        return features
    names = feature_names(features)
    if isinstance(features, pa.Table):
        columns = features.columns
    elif (matrix := _as_matrix(features)) is not None:
        return Frame(names, matrix)
    else:
        columns = [column for _, column in features.items()]

    def convert(index: int) -> Cells:
        return cells_of(columns[index], label_of(names, index))

    each = each if features.shape[0] >= LONG_ROWS else in_turn
    return Frame(names, tuple(each(convert, range(len(columns)))))


def label_of(names: tuple[str, ...] | None, index: int) -> str:
    """How a message names a column."""
    return str(index) if names is None else repr(names[index])


def _as_matrix(frame: pd.DataFrame) -> HostArray | None:
    """Return a frame of NumPy's numbers as one matrix, if that is cheap and rounds nothing."""
    dtypes = set(frame.dtypes)
    if not all(isinstance(own, np.dtype) and own.kind in "biuf" for own in dtypes):
        return None
    if len(frame) >= LONG_ROWS:
        head = frame.iloc[:2]  # pandas may hold it as one matrix already
        is_one = len(dtypes) == 1 and np.may_share_memory(head.to_numpy(), head.iloc[:, 0].values)
        return frame.to_numpy() if is_one else None
    if len(dtypes) == 1:
        return frame.to_numpy()
    matrix = frame.to_numpy(np.float64)
    has_long_integers = any(own.kind in "iu" and own.itemsize == 8 for own in dtypes)
    return None if has_long_integers and (np.abs(matrix) >= EXACT).any() else matrix
