"""Decide where a fit's data comes from, and where the fit runs."""

from __future__ import annotations

from typing import Any

import pandas as pd
from distributed import Client, default_client

from distrf.cluster.source import DaskSource, is_lazy, other_index
from distrf.errors import ClusterError
from distrf.table.adapters import as_container, as_partition, target_names
from distrf.training.source import MemorySource, Source


def as_source(X: Any, y: Any, sample_weight: Any) -> Source:
    if is_lazy(X):
        return DaskSource.of_collections(X, y, sample_weight)
    computed = _computed(X, y, "y"), _computed(X, sample_weight, "sample_weight")
    return MemorySource(as_partition(X, *computed), target_names(y))


def _computed(X: Any, data: Any, name: str) -> Any:
    if not is_lazy(data):
        return data
    data = data.compute()
    indexed = isinstance(X, pd.DataFrame) and isinstance(data, pd.DataFrame | pd.Series)
    if (
        indexed
        and not X.index.equals(data.index)
        and data.index.is_unique
        and X.index.isin(data.index).all()
    ):
        raise other_index(name)
    return data


def has_columns(y: Any) -> bool:
    return bool((y if hasattr(y, "ndim") else as_container(y)).ndim == 2)


def choose_cluster(
    lazy: bool, client: Client | None, workers: list[Any] | None
) -> tuple[Client | None, list[Any] | None]:
    if client is None and lazy:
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
