"""Sparse bins on the GPU, and as the kernels take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from distrf.engines.cuda.sources import struct
from distrf.engines.cuda.staging import Upload
from distrf.table.arrays import DeviceArray, HostArray, on_device, to_host
from distrf.table.rows import mix
from distrf.table.sparse import SparseBins, SparseColumns


def adopted(bins: DeviceArray | SparseBins, upload: Upload) -> Any:
    """Return an engine's bins on the GPU. Sparse ones are binned on the host, and may be there."""
    if not isinstance(bins, SparseBins) or on_device(bins.starts):
        return bins
    return SparseBins(*(upload([own]) for own in vars(bins).values()))


def row_fields(bins: DeviceArray | SparseBins) -> dict[str, Any]:
    """The fields by which a kernel's struct holds rows of either kind."""
    if isinstance(bins, SparseBins):
        rows = {"bins": None, "row_bytes": 0, "sparse_rows": struct("SparseRows", **vars(bins))}
    else:
        rows = {"bins": bins, "row_bytes": bins.strides[0], "sparse_rows": None}
    return rows | {"n_rows": len(bins)}


def columns_struct(columns: SparseColumns | None) -> HostArray | None:
    return None if columns is None else struct("SparseColumns", **columns._asdict())


def hash_of_zeros(bins: DeviceArray | SparseBins) -> np.uint64:
    """What the cells of a row that stores none add to its hash."""
    if not isinstance(bins, SparseBins):
        return np.uint64(0)
    return np.uint64((mix(0, np.arange(bins.shape[1])) * to_host(bins.zero_bins)).sum())
