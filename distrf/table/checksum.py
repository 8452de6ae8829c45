"""A checksum of converted rows, which tells whether a second read gave the same ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from distrf.table.adapters import Features
from distrf.table.arrays import HostArray, namespace, on_device, to_host
from distrf.table.cells import Cells
from distrf.table.coded_labels import CodedLabels
from distrf.table.frame import Frame
from distrf.table.rows import MIX_STEP

BLOCK_BYTES = 8 << 20  # the most that is copied at a time, to make it contiguous


def content_checksum(features: Features, targets: Sequence[Any], weights: HostArray | None) -> int:
    digest = xxhash.xxh3_64()
    for part in (features, *targets, weights):
        for values in _arrays(part):
            n_blocks = 1 + values.nbytes // BLOCK_BYTES
            for block in (
                [values] if values.flags.c_contiguous else np.array_split(values, n_blocks)
            ):
                digest.update(block.ravel().view(np.uint8).data)
    return digest.intdigest()


def _arrays(part: Any) -> Iterator[HostArray]:
    """Yield arrays of numbers that change with the part's values, and not with its strides."""
    if isinstance(part, Frame):  # by columns, as pandas nearly always holds them
        for column in part.data if isinstance(part.data, tuple) else [part.data.T]:
            yield from _arrays(column)
    elif isinstance(part, Cells) and part.dictionary is not None:
        yield _hashed_levels(part.levels(), part.values)
    elif isinstance(part, Cells):
        yield from (own for own in (part.values, part.missing) if own is not None)
    elif isinstance(part, CodedLabels):
        yield _hashed_levels(part.labels.tolist(), part.codes)
    elif hasattr(part, "indptr"):
        yield from (part.data, part.indices, part.indptr)
    elif on_device(part):
        yield _device_sum(part)
    elif part is not None:
        yield part if part.dtype.kind in "biuf" else pd.util.hash_array(part.astype(object))


def _hashed_levels(levels: list[Any], codes: HostArray) -> HostArray:
    """Hash each level once, so that the order of a dictionary does not matter."""
    hashes = pd.util.hash_array(np.fromiter(levels, object), categorize=False).astype(np.uint32)
    return np.append(hashes, np.uint32(0)).take(codes)


def _device_sum(values: Any) -> HostArray:
    xp = namespace(values)
    words = xp.ascontiguousarray(values).view(f"u{values.dtype.itemsize}")
    by_row = words.sum(axis=1, dtype=np.uint64) if words.ndim == 2 else words
    odd = xp.arange(len(by_row), dtype=np.uint64) * np.uint64(MIX_STEP) | np.uint64(1)
    return to_host((by_row * odd).sum(keepdims=True))
