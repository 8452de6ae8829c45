"""Turn what users pass into the few forms that the rest of distrf reads."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from distrf.table.arrays import Array, HostArray, namespace, on_device, to_host
from distrf.table.sparse import in_canonical_form

# A pandas frame, an Arrow table, or a numeric matrix: NumPy, CuPy or SciPy's canonical CSR. Once
# they are converted, a `Frame` stands for either of the first two.
Features: TypeAlias = Any


def as_features(X: object) -> Features:
    features = as_container(X)
    if isinstance(features, pa.ChunkedArray):
        features = features.to_numpy()
    if len(features.shape) == 0 and features.dtype == object:
        raise TypeError(f"X must be an array or a frame, and cannot be a {type(X).__name__}.")
    if len(features.shape) != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {features.shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    if features.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={features.shape}) while a minimum of 1 is required."
        )
    if isinstance(features, pd.DataFrame | pa.Table):
        return features
    if features.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    if scipy.sparse.issparse(features):
        return in_canonical_form(features)
    if features.dtype.kind in "SU":
        with contextlib.suppress(ValueError):  # numbers spelt as text, as scikit-learn reads them
            return features.astype(np.float64)
    return features if features.dtype.kind in "biuf" else pd.DataFrame(features)


def as_targets(y: object) -> tuple[Any, ...]:
    """Return a column for each output, in y's own kind of container."""
    if scipy.sparse.issparse(y):
        raise ValueError("A sparse y is not supported; pass y.toarray().")
    targets = as_container(y)
    if len(shape := shape_of(targets)) not in (1, 2) or 0 in shape[1:]:
        raise ValueError(f"y must have one or more columns, but its shape is {shape}.")
    if isinstance(targets, pa.Table):
        return tuple(targets.columns)
    if isinstance(targets, pd.DataFrame):
        return tuple(column for _, column in targets.items())
    return (targets,) if len(shape) == 1 else tuple(targets.T)


def as_weights(sample_weight: object, n_rows: int) -> HostArray | None:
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
    """Return a pandas object, an Arrow table or chunked array, a sparse matrix, or an array."""
    if type(data) is np.ndarray and data.dtype.kind != "T":
        return data
    if isinstance(data, pd.DataFrame | pd.Series) or scipy.sparse.issparse(data) or on_device(data):
        return data
    if isinstance(data, pd.api.extensions.ExtensionArray | pd.Index):
        return pd.Series(data)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data) if data.mask.any() else data.data
    if records := as_records(data):
        return records_as_frame(records, list({name: 0 for own in records for name in own}))
    if isinstance(data, Mapping):
        return pd.DataFrame(data)
    if (arrow := _as_arrow(data)) is not None:
        return _without_index(arrow) if isinstance(arrow, pa.Table) else arrow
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


def _as_arrow(data: Any) -> pa.Table | pa.ChunkedArray | None:
    """Arrow's own containers, and those of Polars, cuDF and others that offer theirs."""
    if type(data).__module__.partition(".")[0] == "cudf":
        data = data.to_arrow()  # its series offer no stream, and no CUDA array of text
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data if isinstance(data, pa.Table) else pa.Table.from_batches([data])
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return pa.RecordBatchReader.from_stream(data).read_all()
        except pa.ArrowInvalid:  # a stream of one column, which is refused before it is read
            return pa.chunked_array(data)
    if hasattr(data, "__arrow_c_array__"):
        column = pa.chunked_array([pa.array(data)])
        return pa.Table.from_struct_array(column) if pa.types.is_struct(column.type) else column
    return None


def _without_index(table: pa.Table) -> pa.Table | pd.DataFrame:
    """Undo what pandas did in making a table: its index is no column, and names may be numbers."""
    if not (saved := table.schema.pandas_metadata):
        return table
    indexes = {name for name in saved.get("index_columns", ()) if isinstance(name, str)}
    kept = table.select([at for at, name in enumerate(table.column_names) if name not in indexes])
    kinds = [level["pandas_type"] for level in saved.get("column_indexes", ())]
    if kinds in ([], ["unicode"], ["object"]):
        return kept.replace_schema_metadata()
    columns = (pd.arrays.ArrowExtensionArray(column) for column in kept.columns)
    labels = table[:0].to_pandas().columns
    return pd.DataFrame(dict(enumerate(columns))).set_axis(labels, axis=1)


def as_records(data: Any) -> Sequence[Mapping[str, Any]] | None:
    """Return one row as a dict, or a list of such rows, as a list. A dict of columns is neither."""
    if isinstance(data, list | tuple):
        return data if data and isinstance(data[0], Mapping) else None
    if isinstance(data, Mapping) and not scipy.sparse.issparse(data) and data:
        first = next(iter(data.values()))
        return [data] if isinstance(first, str | bytes) or not hasattr(first, "__len__") else None
    return None


def records_as_frame(records: Sequence[Mapping[str, Any]], names: Sequence[str]) -> pd.DataFrame:
    for at, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise TypeError(f"Row {at} of X is a {type(record).__name__}, and the first is a dict.")
        if lacking := [name for name in names if name not in record]:
            raise ValueError(f"Row {at} of X lacks {lacking}. Give None for a missing value.")
    return pd.DataFrame(
        {name: pd.Series([own[name] for own in records], dtype=object) for name in names}
    )


def is_lazy(data: object) -> bool:
    """Whether this is a Dask array, frame or series. It is told without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "ndim")


def other_index(name: str) -> ValueError:
    return ValueError(
        f"X and {name} have different indexes, so their rows may not belong together; note that "
        f"dd.from_pandas sorts by index. Select both from one frame, or reset both indexes first."
    )


def shape_of(container: Any) -> tuple[int, ...]:
    return (len(container),) if isinstance(container, pa.ChunkedArray) else container.shape


def rows_of(container: Any, rows: slice) -> Any:
    return (
        container.iloc[rows] if isinstance(container, pd.DataFrame | pd.Series) else container[rows]
    )


def row_blocks(features: Features, n_rows: int) -> list[Features]:
    """Cut into runs of at most `n_rows`. Features with no rows give one block."""
    if features.shape[0] <= n_rows:
        return [features]
    return [rows_of(features, slice(at, at + n_rows)) for at in range(0, features.shape[0], n_rows)]


def feature_names(features: Features) -> tuple[str, ...] | None:
    """Return the column names if all are text, which is when scikit-learn goes by them too."""
    if not isinstance(features, pd.DataFrame | pa.Table):
        return None
    names = column_labels(features)
    if not any(are_text := [isinstance(name, str) for name in names]):
        return None
    if not all(are_text):
        raise TypeError(
            "Some of X's column names are text and some are not, so they could not be checked. "
            "Set X.columns = X.columns.astype(str)."
        )
    if len(set(names)) < len(names):
        repeated = sorted(name for name, n in collections.Counter(names).items() if n > 1)
        raise ValueError(f"X has more than one column of the same name: {repeated}.")
    return tuple(map(str, names))


def column_labels(frame: pd.DataFrame | pa.Table) -> list[Any]:
    return frame.column_names if isinstance(frame, pa.Table) else np.asarray(frame.columns).tolist()


def select_columns(frame: pd.DataFrame | pa.Table, labels: Sequence[Any]) -> Any:
    return frame.select(list(labels)) if isinstance(frame, pa.Table) else frame[list(labels)]


def in_order_of(labels: Sequence[Any] | None, data: Any, name: str) -> Any:
    """Return a partition with its columns in the order that its collection declares for them."""
    data = as_container(data)
    if labels is None or not isinstance(data, pd.DataFrame | pa.Table):
        return data
    if (own := column_labels(data)) == list(labels):
        return data
    if collections.Counter(own) != collections.Counter(labels):
        raise ValueError(
            f"The partitions of {name} have different columns: one has {own}, and its Dask frame "
            f"declares {list(labels)}."
        )
    return select_columns(data, labels)


def target_names(y: Any) -> tuple[str, ...] | None:
    """Return the names of y's columns, if it has any and all are text."""
    names = getattr(y, "column_names", getattr(y, "columns", [getattr(y, "name", None)]))
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def first_true(flags: Array) -> int:
    return int(namespace(flags).argmax(flags))
