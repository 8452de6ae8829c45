"""Lazy predictions for Dask collections."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client

from distrf.cluster import dask_internals
from distrf.cluster.bundles import deal, most_on_a_host
from distrf.cluster.dask_internals import expressions
from distrf.cluster.dask_internals.subgraphs import Subgraph
from distrf.cluster.pairing import index_of
from distrf.cluster.reading_tasks import Allowance
from distrf.cluster.session import Errand
from distrf.cluster.source import by_rows, declared_columns, is_on_host
from distrf.engines.devices import count_gpus
from distrf.engines.stop import Stop
from distrf.host import on_worker
from distrf.table.adapters import Features, as_features, in_order_of
from distrf.table.arrays import Array, HostArray, on_device
from distrf.table.frame import converted
from distrf.table.views.reading import encoded_features
from distrf.training.mapping import size_of
from distrf.training.predictor import Method, Predictor, ResultShape
from distrf.training.settings import Resources
from distrf.training.threads import Threads

ASKING_SECONDS = 3.0  # for workers to say whether they have a GPU; a frozen one never does

_gpus_by_worker: weakref.WeakKeyDictionary[Client, dict[str, int]] = weakref.WeakKeyDictionary()


def lazily(
    predictor: Predictor, method: Method, columns: ResultShape, X: Any, client: Client | None
) -> Any:
    """Return a Dask array for an array, and for a frame one with its index and partitions."""
    # A task of its own, so that each worker unpickles the forest once. Dask takes a Predictor for
    # small, and so sends it to the partitions instead of the partitions to it.
    name = f"distrf-model-{predictor.forest.token}-{dask.base.tokenize(vars(predictor.resources))}"
    model = dask.delayed(predictor, name=name, traverse=False)
    if not isinstance(X, da.Array):
        meta = _as_pandas(
            np.empty(_shape(0, columns), columns.dtype),
            index_of(dask_internals.empty_like(X)),
            columns,
        )
        predict = functools.partial(_predict_frame, method, columns, declared_columns(X))
        mapped = X.map_partitions(
            predict, model, meta=meta, enforce_metadata=False, token="distrf-predict"
        )
        may_bundle = X.npartitions > 1 and is_on_host(X) and expressions.only_reads_files(X)
        if not (workers := may_bundle and _workers_with_idle_cores(predictor.resources, client)):
            return mapped
        allowance = Allowance(predictor.resources, most_on_a_host(workers), True, False)
        predict = functools.partial(
            _predict_bundle, method, columns, declared_columns(X), allowance
        )
        dealing = functools.partial(deal, n_threads=sum(workers.values()))
        return expressions.in_bundles(mapped, expressions.Bundling(predict, dealing))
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


def _workers_with_idle_cores(resources: Resources, client: Client | None) -> dict[str, int]:
    """Return the threads of the workers on which one task may use several cores."""
    if client is None or client.asynchronous or client.status != "running":
        return {}
    workers = client.nthreads()
    if resources.n_jobs not in (None, 1):
        return workers
    if resources.device == "cpu":
        return {}
    known = _gpus_by_worker.setdefault(client, {})
    if new := [address for address in workers if address not in known]:
        asking = Errand(client, lambda: client.run(count_gpus, workers=new, on_error="ignore"))
        concurrent.futures.wait([asking.outcome], ASKING_SECONDS)
        known |= dict.fromkeys(new, 0) | (asking.result() if asking.done() else {})
    return {address: n_threads for address, n_threads in workers.items() if known[address]}


def _predict_bundle(
    method: Method,
    columns: ResultShape,
    labels: list[Any] | None,
    allowance: Allowance,
    subgraphs: Sequence[Subgraph],
    predictor: Predictor,
) -> list[Any]:
    """Read partitions on threads, and predict them in this one."""

    def read(subgraph: Subgraph) -> tuple[Features, pd.Index]:
        frame = subgraph.run({})[subgraph.outputs[0]]
        features = converted(as_features(in_order_of(labels, frame, "X")))
        return encoded_features(predictor.forest.schema, features), index_of(frame)

    threads = allowance.threads() if on_worker() else Threads(1, Stop().check)
    with contextlib.closing(threads.ahead(read, subgraphs, size_of)) as partitions:
        return [_as_pandas(method(predictor, own), index, columns) for own, index in partitions]


def _predict_block(method: Method, blocks: list[Any], predictor: Predictor) -> Array:
    features = as_features(blocks[0])
    predictor.forest.schema.layout.check(features, None, "the model")
    return method(predictor, features)


def _predict_frame(
    method: Method, columns: ResultShape, labels: list[Any] | None, frame: Any, predictor: Predictor
) -> Any:
    features = as_features(in_order_of(labels, frame, "X"))
    return _as_pandas(method(predictor, features), index_of(frame), columns)


def _shape(n_rows: int, columns: ResultShape) -> tuple[int, ...]:
    return (n_rows,) if columns.labels is None else (n_rows, len(columns.labels))


def _as_pandas(
    values: HostArray, index: pd.Index, columns: ResultShape
) -> pd.DataFrame | pd.Series:
    dtype = object if values.dtype.kind in "OSU" else values.dtype  # also when there are no rows
    if columns.labels is None:
        return pd.Series(values, index, dtype, name="prediction")
    return pd.DataFrame(values, index, list(columns.labels), dtype)
