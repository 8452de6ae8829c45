"""Choices made from a row's global number, which no partitioning can change."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import ArrayLike

from distrf.table.arrays import HostArray

SAMPLE_CELLS = 1 << 22
SAMPLE_ROWS = (8_192, 200_000)  # the fewest and the most
BLOCKS = 32  # that rows are dealt into, for the views of a category
STRATA_AT_ONCE = 12_000  # larger temporaries come as fresh pages, which cost more than the hashes
DEALT_AT_ONCE = 1 << 16  # rows: in cache, yet enough that threads seldom wait for the GIL

# SplitMix64's increment and multipliers. The engines' hashes are built from the same three.
MIX_STEP = 0x9E3779B97F4A7C15
MIX_FIRST = 0xBF58476D1CE4E5B9
MIX_SECOND = 0x94D049BB133111EB

SAMPLE_KEY = 1
_GROUP_KEY = 2
_HOLDOUT_KEY = 3
VALUE_KEY = 4
_BLOCK_KEY = 5
PLANE_KEY = 6


def mix(keys: ArrayLike, values: ArrayLike) -> HostArray:
    """Hash values under keys to 64 bits. The two broadcast, and a lone pair gives one element."""
    steps = (np.array(values, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(MIX_STEP)
    z = np.array(keys, np.uint64) + steps
    return _scramble(z, np.empty_like(z))


def _scramble(z: HostArray, spare: HostArray) -> HostArray:
    """The rounds of `mix`, in place."""
    for shift, multiplier in ((30, MIX_FIRST), (27, MIX_SECOND)):
        z ^= np.right_shift(z, np.uint64(shift), spare)
        z *= np.uint64(multiplier)
    z ^= np.right_shift(z, np.uint64(31), spare)
    return z


def sample_size(n_rows: int, n_features: int) -> int:
    fewest, most = SAMPLE_ROWS
    return min(n_rows, max(fewest, min(most, SAMPLE_CELLS // n_features)))


def rows_by_strata(span: range, n_rows: int, size: int) -> HostArray:
    """Return a sample's rows within `span`, ascending and counted from its start.

    The table is cut into as many even strata as the sample has rows, and a hash picks one row of
    each. The cost therefore follows the sample's size, not the table's.
    """
    first, stop = span.start * size // n_rows, min(size, span.stop * size // n_rows + 1)
    found = [np.empty(0, np.int64)]
    for start in range(first, stop, STRATA_AT_ONCE):
        strata = np.arange(start, min(start + STRATA_AT_ONCE, stop) + 1)
        bounds = strata * n_rows // size
        offsets = mix(SAMPLE_KEY, strata[:-1]) % np.diff(bounds).view(np.uint64)
        found.append(bounds[:-1] + offsets.view(np.int64) - span.start)
    rows = np.concatenate(found)
    return rows[slice(*np.searchsorted(rows, [0, len(span)]))]


def group_of_rows(span: range, n_groups: int) -> HostArray:
    """Deal rows to groups. Each run of `n_groups` rows gives one to every group, starting from a
    hashed place, so groups differ in size by one at most and follow no period in the data."""
    runs, places = np.divmod(np.arange(span.start, span.stop), n_groups)
    turns = (mix(_GROUP_KEY, runs) % np.uint64(n_groups)).astype(np.int64)
    return (places + turns) % n_groups


def group_size(n_rows: int, n_groups: int, group: int) -> int:
    n_runs = n_rows // n_groups
    return n_runs + int(group in group_of_rows(range(n_runs * n_groups, n_rows), n_groups))


def block_of_rows(span: range, columns: tuple[int, ...]) -> HostArray:
    """Deal rows to blocks, in another way for each column or pair of columns."""
    key, blocks = functools.reduce(mix, columns, np.array([_BLOCK_KEY])), np.empty(len(span), "u1")
    steps = np.arange(1, min(len(span), DEALT_AT_ONCE) + 1, dtype=np.uint64) * np.uint64(MIX_STEP)
    buffers = np.empty((2, len(steps)), np.uint64)
    for start in range(0, len(span), DEALT_AT_ONCE):
        hashes, spare = buffers[:, : len(span) - start]
        first = key + np.uint64(span[start] * MIX_STEP % 2**64)
        np.add(steps[: len(hashes)], first, hashes)
        blocks[start : start + len(hashes)] = _scramble(hashes, spare)
    return blocks & np.uint8(BLOCKS - 1)


def held_out(span: range, fraction: float, seed: int) -> HostArray:
    """Flag about `fraction` of the rows."""
    return mix(mix(_HOLDOUT_KEY, seed), np.arange(span.start, span.stop)) < fraction * 2.0**64
