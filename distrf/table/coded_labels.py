"""A column of y as an array, with labels that are text or categories as codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.table.arrays import HostArray
from distrf.table.converting import is_text, text_codes


@dataclass(frozen=True, eq=False)
class CodedLabels:
    """Stands for the array `labels[codes]`, which NumPy's functions make when they are given it."""

    codes: HostArray  # -1 where a label is missing
    labels: HostArray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.labels.dtype

    @property
    def nbytes(self) -> int:
        return int(self.codes.nbytes + 64 * len(self.labels))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | HostArray) -> CodedLabels:
        return CodedLabels(self.codes[rows], self.labels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.asarray(self.labels[self.codes], dtype)

    def used(self) -> HostArray:
        """Flag the labels that some row has."""
        used = np.zeros(len(self.labels) + 1, bool)
        used[self.codes] = True
        return used[:-1]


def python_labels(labels: HostArray) -> list[Any]:
    """Return labels as objects that are equal whatever their dtype, or their unit of time."""
    return list(pd.Index(labels, dtype=None if labels.dtype.kind in "mM" else object).tolist())


def target_column(column: Any, name: str = "y") -> Any:
    """Convert a pandas or an Arrow column, or an array. `name` is for errors."""
    if isinstance(column, pd.Series) and getattr(column.dtype, "storage", None) == "pyarrow":
        arrow = pa.chunked_array(pa.table({"y": column})["y"])
        column = arrow if is_text(arrow.type) else column
    if isinstance(column, pa.ChunkedArray):
        if is_text(column.type):
            codes, dictionary = text_codes(column)
            return CodedLabels(codes, dictionary.to_numpy(zero_copy_only=False))
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        column = column.to_numpy() if is_number else _as_series(column, name)
    if isinstance(column, pd.Series):
        if (
            isinstance(column.dtype, pd.CategoricalDtype)
            and column.dtype.categories.dtype.kind == "O"
        ):
            return CodedLabels(column.array.codes, column.dtype.categories.to_numpy())
        column = column.to_numpy()
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype.kind in "OU" and len(column) and isinstance(column[0], str):
        codes, present = pd.factorize(column)
        narrow = codes.astype(np.min_scalar_type(-1 - len(present)))
        return CodedLabels(narrow, np.asarray(present, column.dtype))
    # Big-endian arrays come from FITS or HDF5 files, and pandas does not take them.
    return column if column.dtype.isnative else column.astype(column.dtype.newbyteorder("="))


def _as_series(column: pa.ChunkedArray, name: str) -> pd.Series:
    if pa.types.is_nested(column.type):
        raise TypeError(f"{name} holds lists or records, which cannot be targets.")
    try:
        if getattr(column.type, "tz", None):  # such labels are Python's objects, which end in 9999
            column.unique().to_pylist()
        return column.to_pandas()
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise ValueError(f"{name} holds {column.type} that cannot be labels: {error}") from None
