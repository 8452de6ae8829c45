"""X, y and the weights as a source of partitions."""

from __future__ import annotations

from typing import Any

import pandas as pd

from distrf.table.adapters import as_container, as_partition, is_lazy, other_index, target_names
from distrf.training.source import MemorySource, Source


def as_source(X: Any, y: Any, sample_weight: Any) -> Source:
    if is_lazy(X):
        from distrf.cluster.source import DaskSource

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
