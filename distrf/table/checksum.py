"""A checksum of raw rows, which tells whether a second read gave the same ones."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from distrf.table.adapters import Partition
from distrf.table.arrays import Array, Each, HostArray, namespace, on_device, to_host
from distrf.table.rows import MIX_STEP

BLOCK_BYTES = 8 << 20  # that one thread takes at a time


def content_checksum(partition: Partition, each: Each) -> int:
    features = partition.features
    if isinstance(features, pd.DataFrame):
        parts = [column for _, column in features.items()]
    elif hasattr(features, "indptr"):
        parts = [features.data, features.indices, features.indptr]
    else:
        parts = [features]
    blocks = [
        block
        for part in (*parts, *partition.targets, partition.weights)
        if part is not None
        for block in _blocks(_as_numbers(part))
    ]
    return _hash(np.array(each(_hash, blocks), np.uint64))


def _hash(values: HostArray) -> int:
    return xxhash.xxh3_64(values.ravel().view(np.uint8).data).intdigest()


def _blocks(values: HostArray) -> list[HostArray]:
    return np.array_split(values, 1 + values.nbytes // BLOCK_BYTES)


def _as_numbers(values: Array | pd.Series) -> HostArray:
    if on_device(values):
        xp = namespace(values)
        words = xp.ascontiguousarray(values).view(f"u{values.dtype.itemsize}")
        by_row = words.sum(axis=1, dtype=np.uint64) if words.ndim == 2 else words
        odd = xp.arange(len(by_row), dtype=np.uint64) * np.uint64(MIX_STEP) | np.uint64(1)
        values = to_host((by_row * odd).sum(keepdims=True))
    elif not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"):
        column = pd.Series(values)
        if isinstance(column.dtype, pd.ArrowDtype):  # pandas cannot hash every Arrow type
            column = pa.array(column).to_pandas()
        values = pd.util.hash_pandas_object(column, index=False)
    return np.asarray(values)
