"""Turn what users pass into the few forms that the rest of distrf reads."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from distrf.table.arrays import Array, Each, HostArray, namespace, on_device, to_host

TAKEN_CELLS = 1 << 18  # that one thread copies at a time

# A pandas frame, or a numeric matrix: NumPy, CuPy or SciPy's CSR.
Features: TypeAlias = Any


@dataclass(frozen=True)
class Partition:
    """A piece of the user's data. Every part has one entry for each row."""

    features: Features
    targets: tuple[Array, ...]  # a column for each output
    weights: HostArray | None

    @property
    def n_rows(self) -> int:
        return int(self.features.shape[0])

    def take(self, rows: HostArray, each: Each) -> Partition:
        """Copy some rows. Targets come to the host; features stay where they are."""
        device_rows = functools.cache(lambda xp: xp.asarray(rows))

        def taken(data: Any) -> Any:
            if on_device(data):
                return data[device_rows(namespace(data))]
            if not isinstance(data, np.ndarray):
                return (data.iloc if isinstance(data, pd.DataFrame) else data)[rows]
            copy = np.empty((len(rows), *data.shape[1:]), data.dtype)
            step = max(1, TAKEN_CELLS // math.prod(data.shape[1:]))

            def fill(start: int) -> None:
                copy[start : start + step] = data[rows[start : start + step]]

            each(fill, range(0, len(rows), step))
            return copy

        targets = tuple(to_host(taken(column)) for column in self.targets)
        weights = None if self.weights is None else taken(self.weights)
        return Partition(taken(self.features), targets, weights)


def as_partition(X: object, y: object, sample_weight: object = None) -> Partition:
    features, targets = as_features(X), as_targets(y)
    n_rows = features.shape[0]
    if len(targets[0]) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(targets[0])} rows."
        )
    return Partition(features, targets, _as_weights(sample_weight, n_rows))


def as_features(X: object) -> Features:
    features = as_container(X)
    if features.ndim == 0 and features.dtype == object:
        raise TypeError(f"X must be an array or a frame, and cannot be a {type(X).__name__}.")
    if features.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {features.shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    if features.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={features.shape}) while a minimum of 1 is required."
        )
    if isinstance(features, pd.DataFrame):
        return features
    if features.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    if scipy.sparse.issparse(features):
        return scipy.sparse.csr_array(features)
    if features.dtype.kind in "SU":
        with contextlib.suppress(ValueError):  # numbers spelt as text, as scikit-learn reads them
            return features.astype(np.float64)
    return features if features.dtype.kind in "biuf" else pd.DataFrame(features)


def as_targets(y: object) -> tuple[Array, ...]:
    if scipy.sparse.issparse(y):
        raise ValueError("A sparse y is not supported; pass y.toarray().")
    targets = as_container(y)
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise ValueError(f"y must have one or more columns, but its shape is {targets.shape}.")
    if isinstance(targets, pd.Series):
        return (targets.to_numpy(),)
    if isinstance(targets, pd.DataFrame):
        return tuple(column.to_numpy() for _, column in targets.items())
    if not targets.dtype.isnative:  # as from FITS or HDF5 files, and unknown to pandas
        targets = targets.astype(targets.dtype.newbyteorder("="))
    return (targets,) if targets.ndim == 1 else tuple(targets.T)


def _as_weights(sample_weight: object, n_rows: int) -> HostArray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_host(as_container(sample_weight)), np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative.")
    return weights


def as_container(data: Any) -> Any:
    """Return `data` as a pandas object, a SciPy sparse matrix, or a NumPy or CuPy array."""
    if isinstance(data, pd.DataFrame | pd.Series) or scipy.sparse.issparse(data) or on_device(data):
        return data
    if isinstance(data, pd.api.extensions.ExtensionArray | pd.Index):
        return pd.Series(data)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data) if data.mask.any() else data.data
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.to_pandas()  # which knows a saved pandas index from a column
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        # Arrow, Polars and cuDF. A table arrives as a column of structs.
        arrow = pa.chunked_array(data) if hasattr(data, "__arrow_c_stream__") else pa.array(data)
        if pa.types.is_struct(arrow.type):
            arrow = pa.Table.from_arrays(arrow.flatten(), [field.name for field in arrow.type])
        return arrow.to_pandas()
    if hasattr(data, "__cuda_array_interface__"):
        import cupy

        return cupy.asarray(data)
    array = np.asarray(data)
    if array.dtype.kind == "T":
        return array.astype(object)
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        cells = np.asarray(data, object)
        if pd.api.types.infer_dtype(cells.ravel(), skipna=False) != "string":
            return cells  # NumPy has spelt the numbers and NaNs among them as text
    return array


def is_lazy(data: object) -> bool:
    """Whether this is a Dask array, frame or series. It is told without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "ndim")


def other_index(name: str) -> ValueError:
    return ValueError(
        f"X and {name} have different indexes, so their rows may not belong together; note that "
        f"dd.from_pandas sorts by index. Select both from one frame, or reset both indexes first."
    )


def row_blocks(features: Features, n_rows: int) -> list[Features]:
    """Cut into runs of at most `n_rows`. Features with no rows give one block."""
    if features.shape[0] <= n_rows:
        return [features]
    rows_of = features.iloc if isinstance(features, pd.DataFrame) else features
    return [rows_of[start : start + n_rows] for start in range(0, features.shape[0], n_rows)]


def feature_names(features: Features) -> tuple[str, ...] | None:
    """Return the column names if all are text, which is when scikit-learn goes by them too."""
    if not isinstance(features, pd.DataFrame):
        return None
    names = tuple(features.columns)
    if not any(isinstance(name, str) for name in names):
        return None
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            "Some of X's column names are text and some are not, so they could not be checked. "
            "Set X.columns = X.columns.astype(str)."
        )
    if repeated := sorted(set(features.columns[features.columns.duplicated()])):
        raise ValueError(f"X has more than one column of the same name: {repeated}.")
    return tuple(map(str, names))


def target_names(y: Any) -> tuple[str, ...] | None:
    """Return the names of y's columns, if it has any and all are text."""
    names = getattr(y, "column_names", getattr(y, "columns", [getattr(y, "name", None)]))
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def first_true(flags: Array) -> int:
    return int(namespace(flags).argmax(flags))
