"""The columns of X, and reading X through them as tiles of floats."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from distrf.table import columns
from distrf.table.adapters import Features, feature_names
from distrf.table.arrays import Array, Each, HostArray, in_turn, to_host
from distrf.table.columns import NUMBERS, Column

TILE_CELLS = 1 << 22  # 32 MB of float64: the most that is converted at once, bar one long column
THREAD_ROWS = 1 << 19  # that one thread converts at a time; an eighth is not worth waking it


class Tile(NamedTuple):
    """A rectangle of X as float32 or float64, with any strides."""

    rows: slice
    columns: slice
    values: Array


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...] | None
    columns: tuple[Column, ...]

    def label(self, index: int) -> str:
        return _label(self.names, index)

    def tiles(self, features: Features, each: Each = in_turn) -> Iterator[Tile]:
        """Cover `features`. A float matrix is one tile, and is not copied."""
        if features.shape[0] == 0:
            return
        plain = _all_numbers(self.columns)
        if not isinstance(features, pd.DataFrame):
            yield from self._matrix_tiles(features, plain)
        elif plain and (dtype := _float_type(features)) and _is_small_or_a_matrix(features):
            yield Tile(
                slice(0, len(features)), slice(0, features.shape[1]), features.to_numpy(dtype)
            )
        else:
            for chosen in _runs(features.shape[1], TILE_CELLS // len(features)):
                yield Tile(slice(0, len(features)), chosen, self._read(features, chosen, each))

    def select(self, features: Features, chosen: slice) -> tuple[Layout, Features]:
        """Narrow both this layout and `features` to a run of columns."""
        source = features.iloc if isinstance(features, pd.DataFrame) else features
        names = self.names and self.names[chosen]
        return Layout(names, self.columns[chosen]), source[:, chosen]

    def _matrix_tiles(self, matrix: Features, plain: bool) -> Iterator[Tile]:
        n_rows, n_columns = matrix.shape
        sparse = scipy.sparse.issparse(matrix)
        floats = matrix.dtype in (np.float32, np.float64)
        step = n_rows if plain and floats and not sparse else max(1, TILE_CELLS // n_columns)
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            values = matrix[rows].toarray() if sparse else matrix[rows]
            if not plain:
                values = self._read(pd.DataFrame(to_host(values)), slice(0, n_columns), in_turn)
            elif not floats:
                values = values.astype(np.float64)
            yield Tile(rows, slice(0, n_columns), values)

    def _read(self, frame: pd.DataFrame, chosen: slice, each: Each) -> HostArray:
        """Convert a run of columns. Threads share the long ones."""
        run = frame.iloc[:, chosen]
        dtype = _all_numbers(self.columns[chosen]) and _float_type(run)
        if dtype and _is_small_or_a_matrix(run):
            return run.to_numpy(dtype)
        values = np.empty(run.shape, dtype or np.float64, order="F")

        def fill(job: tuple[int, pd.Series, slice]) -> None:
            offset, series, rows = job
            column = self.columns[index := chosen.start + offset]
            if column == NUMBERS and _is_numpy_number(series.dtype):
                values[rows, offset] = series.to_numpy()[rows]
            else:
                values[rows, offset] = column.encode(series.iloc[rows], self.label(index))

        jobs = [
            (offset, series, rows)
            for offset, (_, series) in enumerate(run.items())
            for rows in _runs(len(run), THREAD_ROWS)
        ]
        (each if 8 * len(run) > THREAD_ROWS else in_turn)(fill, jobs)
        return values

    def check(self, features: Features, owner: str) -> None:
        """Refuse features that do not have the columns seen in fit, in the same order."""
        names = feature_names(features)
        if names is not None and self.names is not None and names != self.names:
            raise ValueError(_name_mismatch(self.names, names))
        if features.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {features.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )


def describe(features: Features, categorical: Collection[int]) -> Layout:
    """Describe one partition. The numbers in the `categorical` columns are levels."""
    names = feature_names(features)
    described = [NUMBERS] * features.shape[1]
    doubtful = _not_plain(features) if isinstance(features, pd.DataFrame) else ()
    for index in sorted({*doubtful, *categorical}):
        values = column_values(features, index)
        described[index] = columns.describe(values, _label(names, index), index in categorical)
    return Layout(names, tuple(described))


def _not_plain(frame: pd.DataFrame) -> list[int]:
    """The columns that may be other than numbers, or empty. Looking at each one is slow."""
    has_value = frame.iloc[:1].notna().to_numpy().any(axis=0)
    return np.flatnonzero(~has_value | [not _is_numpy_number(d) for d in frame.dtypes]).tolist()


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def merge(parts: Sequence[Layout]) -> Layout:
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        if part.names != first.names or len(part.columns) != len(first.columns):
            raise ValueError(
                f"The partitions of X have different columns: {first.names or len(first.columns)} "
                f"and {part.names or len(part.columns)}."
            )
    by_column = zip(*(part.columns for part in parts), strict=True)
    merged = (columns.merge(pieces, first.label(i)) for i, pieces in enumerate(by_column))
    return Layout(first.names, tuple(merged))


def column_values(features: Features, index: int) -> pd.Series:
    if isinstance(features, pd.DataFrame):
        return features.iloc[:, index]
    if scipy.sparse.issparse(features):
        return pd.Series(features[:, [index]].toarray().ravel())
    return pd.Series(to_host(features[:, index]))


def _label(names: tuple[str, ...] | None, index: int) -> str:
    return str(index) if names is None else repr(names[index])


def _runs(n_items: int, most: int) -> list[slice]:
    step = max(1, most)
    return [slice(start, min(start + step, n_items)) for start in range(0, n_items, step)]


def _all_numbers(described: Sequence[Column]) -> bool:
    return all(column is NUMBERS or column == NUMBERS for column in described)


def _is_small_or_a_matrix(frame: pd.DataFrame) -> bool:
    """pandas may hold a frame of floats as one matrix, which can then be read without a copy."""
    if frame.size <= THREAD_ROWS:
        return True
    head = frame.iloc[:2]
    return np.may_share_memory(head.to_numpy(_float_type(head)), head.iloc[:, 0].to_numpy())


def _float_type(frame: pd.DataFrame) -> type[np.floating] | None:
    """The type to read a frame as, if all its columns are NumPy's numbers."""
    dtypes = set(frame.dtypes)
    if not all(map(_is_numpy_number, dtypes)):
        return None
    return np.float32 if dtypes == {np.dtype(np.float32)} else np.float64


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
