"""Lazy predictions for Dask collections."""

from __future__ import annotations

import functools
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from distrf.cluster import dask_internals
from distrf.cluster.source import by_rows
from distrf.table.adapters import as_features
from distrf.table.arrays import Array, HostArray, on_device
from distrf.training.predictor import Method, Predictor, ResultShape


def lazily(predictor: Predictor, method: Method, columns: ResultShape, X: Any) -> Any:
    """Return a Dask array for an array, and for a frame one with its index and partitions."""
    # A task of its own, so that each worker unpickles the forest once. Dask takes a Predictor for
    # small, and so sends it to the partitions instead of the partitions to it.
    name = f"distrf-model-{predictor.forest.token}-{dask.base.tokenize(vars(predictor.resources))}"
    model = dask.delayed(predictor, name=name, traverse=False)
    if not isinstance(X, da.Array):
        meta = _as_pandas(
            np.empty(_shape(0, columns), columns.dtype), dask_internals.empty_like(X).index, columns
        )
        predict = functools.partial(_predict_frame, method, columns)
        return X.map_partitions(
            predict, model, meta=meta, enforce_metadata=False, token="distrf-predict"
        )
    X = by_rows(X)
    numeric = columns.dtype.kind in "biuf"
    like = (
        dask_internals.empty_like(X)
        if on_device(dask_internals.empty_like(X)) and numeric
        else np.empty(0)
    )
    meta = np.empty_like(like, columns.dtype, shape=_shape(0, columns))
    wide = columns.labels is not None
    return da.blockwise(
        functools.partial(_predict_block, method),
        "ik" if wide else "i",
        *(X, "ij", model, None),
        new_axes={"k": len(columns.labels)} if columns.labels is not None else None,
        concatenate=False,
        meta=meta,
        token="distrf-predict",
    )


def _predict_block(method: Method, blocks: list[Any], predictor: Predictor) -> Array:
    return method(predictor, as_features(blocks[0]))


def _predict_frame(method: Method, columns: ResultShape, frame: Any, predictor: Predictor) -> Any:
    features = as_features(frame)
    return _as_pandas(method(predictor, features), features.index, columns)


def _shape(n_rows: int, columns: ResultShape) -> tuple[int, ...]:
    return (n_rows,) if columns.labels is None else (n_rows, len(columns.labels))


def _as_pandas(
    values: HostArray, index: pd.Index, columns: ResultShape
) -> pd.DataFrame | pd.Series:
    dtype = object if values.dtype.kind in "OSU" else values.dtype  # also when there are no rows
    if columns.labels is None:
        return pd.Series(values, index, dtype, name="prediction")
    return pd.DataFrame(values, index, list(columns.labels), dtype)
