"""Integer sums by key. Reading threads find them side by side, so little here holds the GIL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from distrf.table.arrays import HostArray

DENSE_KEYS = 4  # times the entries, up to which keys are added in place and not sorted


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums under keys below `size`. The first amount counts rows, so it is 0 only where all are.

    A *dense* tally lists no keys and has sums for all, which merge by plain addition. It is made
    only from at least as many entries as that.
    """

    size: int
    keys: HostArray | None  # ascending
    sums: HostArray  # (n_amounts, n_keys), of any dtype that holds them

    def __len__(self) -> int:
        return int(self.sums.shape[1])

    def n_used(self) -> int:
        return int(np.count_nonzero(self.sums[0])) if self.keys is None else len(self)

    def used(self) -> tuple[HostArray, HostArray]:
        """Return the keys that have rows, and their sums, as int64."""
        keys, sums = self.keys, self.sums
        if keys is None:
            keys = np.flatnonzero(sums[0] > 0)
            sums = sums.take(keys, axis=1)
        return keys.astype(np.int64, copy=False), sums.astype(np.int64, copy=False)


def add_up(size: int, keys: HostArray, amounts: Sequence[HostArray]) -> Tally:
    """The widest of the amounts' dtypes must hold the sums."""
    if size > DENSE_KEYS * len(keys):
        distinct, places = np.unique(keys, return_inverse=True)
        return Tally(size, distinct, _by_place(len(distinct), places, amounts))
    dense = Tally(size, None, _by_place(size, keys, amounts))
    return dense if size <= len(keys) else Tally(size, *dense.used())


def merged(parts: Sequence[Tally]) -> Tally:
    size = parts[0].size
    if len(parts) == 1:
        return parts[0]
    if sum(map(len, parts)) < size:
        keys, sums = zip(*(own.used() for own in parts), strict=True)
        return add_up(size, np.concatenate(keys), list(np.concatenate(sums, axis=1)))
    totals = np.zeros((len(parts[0].sums), size), np.int64)
    for own in parts:
        for total, amount in zip(totals, own.sums, strict=True):
            total[slice(None) if own.keys is None else own.keys] += amount
    return Tally(size, None, totals)


def _by_place(size: int, places: HostArray, amounts: Sequence[HostArray]) -> HostArray:
    """A sparse array adds its duplicates without the GIL, which `np.add.at` keeps."""
    sums = np.empty((len(amounts), size), np.result_type(*amounts))
    for own, total in zip(amounts, sums, strict=True) if size else ():
        entries = own.astype(sums.dtype, copy=False), (places,)
        scipy.sparse.coo_array(entries, shape=(size,)).toarray(out=total)
    return sums
