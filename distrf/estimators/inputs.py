"""Decide where a fit's data comes from, and where the fit runs."""

from __future__ import annotations

from typing import Any

import dask
from distributed import Client, default_client

from distrf.cluster.source import DaskSource, is_lazy
from distrf.errors import ClusterError
from distrf.table.adapters import as_container, as_partition
from distrf.training.source import MemorySource, Source


def as_source(X: Any, y: Any, sample_weight: Any) -> Source:
    if is_lazy(X):
        return DaskSource(X, y, sample_weight)
    y, sample_weight = (dask.compute(v)[0] if is_lazy(v) else v for v in (y, sample_weight))
    return MemorySource(as_partition(X, y, sample_weight))


def has_columns(y: Any) -> bool:
    return bool((y if hasattr(y, "ndim") else as_container(y)).ndim == 2)


def choose_cluster(
    X: Any, client: Client | None, workers: list[Any] | None
) -> tuple[Client | None, list[Any] | None]:
    if client is None and is_lazy(X):
        try:
            client = default_client()
        except ValueError:
            client = None
    if client is None and workers is not None:
        raise ValueError("The parameter workers needs a cluster: set client, or pass Dask data.")
    if client is not None and client.asynchronous:
        raise ValueError("fit blocks, so it needs a Client that is not asynchronous.")
    if client is not None and client.status != "running":
        raise ClusterError(f"The client is {client.status}, not connected to a scheduler.")
    return client, workers
