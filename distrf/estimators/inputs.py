"""X, y and the weights as a source of partitions."""

from __future__ import annotations

from typing import Any

import pandas as pd

from distrf.engines.forking import delaying_forks
from distrf.table.adapters import as_container, is_lazy, other_index, shape_of, target_names
from distrf.table.partition import as_partition
from distrf.training.source import Source, memory_source


def as_source(X: Any, y: Any, sample_weight: Any) -> Source:
    if is_lazy(X):
        with delaying_forks():
            from distrf.cluster.source import DaskSource

        return DaskSource(X, y, sample_weight)
    computed = _computed(X, y, "y"), _computed(X, sample_weight, "sample_weight")
    return memory_source(as_partition(X, *computed), target_names(y))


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
    return bool(
        (y.ndim if is_lazy(y) else len(shape_of(y if hasattr(y, "shape") else as_container(y))))
        == 2
    )
