"""Lazy predictions for Dask collections."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import get_worker

from distrf.cluster.source import by_rows
from distrf.table.adapters import Features, Partition, as_features
from distrf.table.arrays import Array, HostArray, on_device, to_host
from distrf.training.predictor import Predictor

Method = Callable[[Predictor, Features], Array]


@dataclass(frozen=True)
class Columns:
    """What a method gives for each row: one value or, with `labels`, a value for each of them."""

    dtype: np.dtype[Any]
    labels: Sequence[Any] | None = None


def lazily(predictor: Predictor, method: Method, columns: Columns, X: Any) -> Any:
    """Return a Dask array for an array, and for a frame one with its index and partitions."""
    # A task of its own, so that each worker unpickles the forest once. Dask takes a Predictor for
    # small, and so sends it to the partitions instead of the partitions to it.
    name = f"distrf-model-{predictor.forest.token}-{dask.base.tokenize(vars(predictor.resources))}"
    model = dask.delayed(predictor, name=name, traverse=False)
    if not isinstance(X, da.Array):
        meta = _as_pandas(np.empty(_shape(0, columns), columns.dtype), X._meta.index, columns)
        predict = functools.partial(_predict_frame, method, columns)
        return X.map_partitions(
            predict, model, meta=meta, enforce_metadata=False, token="distrf-predict"
        )
    X = by_rows(X)
    numeric = columns.dtype.kind in "biuf"
    like = X._meta if on_device(X._meta) and numeric else np.empty(0)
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


def paired(partition: Partition, predictor: Predictor, _span: range) -> tuple[Any, ...]:
    """Return a partition's targets, predictions and weights, to be scored on the client."""
    predictions = to_host(here(predictor).predictions(partition.features))
    return tuple(map(to_host, partition.targets)), predictions, partition.weights


def _predict_block(method: Method, blocks: list[Any], predictor: Predictor) -> Array:
    return method(here(predictor), as_features(blocks[0]))


def _predict_frame(method: Method, columns: Columns, frame: Any, predictor: Predictor) -> Any:
    features = as_features(frame)
    return _as_pandas(method(here(predictor), features), features.index, columns)


def here(predictor: Predictor) -> Predictor:
    try:
        get_worker()
    except ValueError:
        return predictor
    return replace(predictor, on_worker=True)


def _shape(n_rows: int, columns: Columns) -> tuple[int, ...]:
    return (n_rows,) if columns.labels is None else (n_rows, len(columns.labels))


def _as_pandas(values: HostArray, index: pd.Index, columns: Columns) -> pd.DataFrame | pd.Series:
    dtype = object if values.dtype.kind in "OSU" else values.dtype  # also when there are no rows
    if columns.labels is None:
        return pd.Series(values, index, dtype, name="prediction")
    return pd.DataFrame(values, index, list(columns.labels), dtype)
