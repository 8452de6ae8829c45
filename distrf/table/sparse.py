"""Binned rows that hold only the cells which differ from their feature's zero bin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from distrf.table.arrays import Array, HostArray, to_host

# Neither can change a forest.
CELLS_PER_STORED = 16  # at least; a fuller table is hardly smaller, and no faster, if kept sparse
FEWEST_FEATURES = 64  # a narrower row is one cache line as it is

STORED_BYTES = 5  # a cell's number and its bin
START_BYTES = 8


def is_worth_keeping(n_stored: int, n_rows: int, n_features: int) -> bool:
    """Whether a sparse matrix with this many stored values should stay sparse once it is binned."""
    return n_features >= FEWEST_FEATURES and n_stored * CELLS_PER_STORED <= n_rows * n_features


class SparseColumns(NamedTuple):
    """The cells of a `SparseBins` by feature: f owns places `starts[f]` to `starts[f + 1]`."""

    starts: Array  # (n_features + 1,) int64
    rows: Array  # (n_stored,) int32; on the host, ascending within a feature
    bins: Array  # (n_stored,) uint8


@dataclass(frozen=True, eq=False)
class SparseBins:
    """Stands for (n_rows, n_features) bins. Row r owns places `starts[r]` to `starts[r + 1]`::

        zero_bins   0 2 0         0 2 7      starts     0 1 1 3
                                  0 2 0      features   2 0 1
                                  4 0 0      bins       7 4 0

    Every other cell has its feature's zero bin, which is never the missing one. The arrays are all
    on the host or all on one device.
    """

    starts: Array  # (n_rows + 1,) int64, from 0
    features: Array  # (n_stored,) int32, ascending within a row
    bins: Array  # (n_stored,) uint8, none of which is its feature's zero bin
    zero_bins: Array  # (n_features,) uint8: the bin that the value 0 takes

    @classmethod
    def join(cls, parts: Sequence[SparseBins]) -> SparseBins:
        """Put parts one below another, on the host. A lone part that is there is not copied."""
        parts = [part.on_host() for part in parts]
        if len(parts) == 1:
            return parts[0]
        return cls(
            starts_from(np.concatenate([np.diff(part.starts) for part in parts])),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.bins for part in parts]),
            parts[0].zero_bins,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.zero_bins)

    @property
    def n_stored(self) -> int:
        return len(self.bins)

    @property
    def nbytes(self) -> int:
        return sum(int(own.nbytes) for own in vars(self).values())

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | HostArray) -> SparseBins:
        """A run of rows shares its cells with these. An array of rows gives a copy on the host."""
        if isinstance(rows, slice):
            first, stop, _ = rows.indices(len(self))
            starts = self.starts[first : max(first, stop) + 1]
            own = slice(int(starts[0]), int(starts[-1]))
            return SparseBins(
                starts - own.start, self.features[own], self.bins[own], self.zero_bins
            )
        host = self.on_host()
        lengths = host.starts[rows + 1] - host.starts[rows]
        places = places_of(host.starts[rows], lengths)
        cells = host.features[places], host.bins[places]
        return SparseBins(starts_from(lengths), *cells, host.zero_bins)

    def on_host(self) -> SparseBins:
        return SparseBins(*map(to_host, vars(self).values()))

    def dense(self) -> HostArray:
        """Return every cell, row-major, on the host."""
        host = self.on_host()
        cells = np.tile(host.zero_bins, (len(host), 1))
        cells[np.repeat(np.arange(len(host)), np.diff(host.starts)), host.features] = host.bins
        return cells

    def feature_starts(self) -> HostArray:
        """Return the `starts` of `by_feature`."""
        counts = np.zeros(len(self.zero_bins), np.int64)
        np.add.at(counts, to_host(self.features), 1)  # `bincount` would make a wide copy of them
        return starts_from(counts)

    def by_feature(self) -> SparseColumns:
        """Return the same cells a feature after another, on the host."""
        host = self.on_host()
        # SciPy would widen the features to the type of the starts.
        starts = host.starts.astype(np.int32) if host.n_stored < 2**31 else host.starts
        turned = scipy.sparse.csr_array((host.bins, host.features, starts), host.shape).tocsc()
        rows = turned.indices.astype(np.int32, copy=False)
        return SparseColumns(turned.indptr.astype(np.int64), rows, turned.data)


def sparse_bytes(n_lines: int, n_stored: int) -> int:
    """The memory of stored cells that are listed by this many rows, or features."""
    return START_BYTES * (n_lines + 1) + STORED_BYTES * n_stored


def starts_from(lengths: HostArray) -> HostArray:
    """Return where runs of these lengths start when laid end to end, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts


def places_of(firsts: HostArray, lengths: HostArray) -> HostArray:
    """Return every place of the runs that begin at `firsts`, in order."""
    starts = starts_from(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


def even_runs(starts: HostArray, most: int) -> list[slice]:
    """Cut the lines that have these starts into runs that own about `most` places each."""
    cuts = np.searchsorted(starts, np.arange(most, starts[-1], most)).tolist()
    bounds = sorted({0, *cuts, len(starts) - 1})
    return [*map(slice, bounds, bounds[1:])] or [slice(0, 0)]


def in_canonical_form(matrix: Any) -> Any:
    """Return a CSR array whose rows name each column once, in order. The input is not changed."""
    rows = scipy.sparse.csr_array(matrix)
    if rows.has_canonical_format:
        return rows
    columns = rows.tocsc()  # which is stable, so duplicates add up as they do in `toarray`
    columns.sum_duplicates()
    return columns.tocsr()
