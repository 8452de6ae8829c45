"""The named tuples that sparse tables' kernels pass to one another, and their Numba types."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import frozen, reads
from distrf.engines.cpu.linking import record
from distrf.engines.cpu.records import Arrays, scratch_type
from distrf.engines.rules import Criterion, LoadedTable, Rules, Shape
from distrf.table.arrays import HostArray
from distrf.table.sparse import SparseBins

# A row of `SparseWork.sums` has these, and then each output's total or its classes' tallies.
WEIGHT, N_STORED, FIRST_OUTPUT = range(3)
SUM_LEVELS = 33  # a node takes a new row of sums only if it has at most half of its parent's rows
LINK_COST = 8  # of chaining and ranking a stored cell, in reads of one
FEWEST_LINKS, MOST_LINKS = 1 << 12, 1 << 30


class SparseRows(NamedTuple):
    """The fields of `SparseBins`."""

    starts: HostArray
    features: HostArray
    bins: HostArray
    zero_bins: HostArray


class Cells(NamedTuple):
    """A table's stored cells, by row and again by feature."""

    by_row: SparseRows
    starts: HostArray
    rows: HostArray
    bins: HostArray


class SparseWork(NamedTuple):
    """Scratch for one tree, beside `Work`."""

    positions: HostArray  # by row: where it is in `work.rows`, or past them all if out of bag
    sums: HostArray  # (SUM_LEVELS, columns): of the node at hand, and of larger ones that wait
    class_tags: HostArray  # by class
    listed: HostArray  # candidates, as rank << 32 | feature
    chains: HostArray  # by feature: a mark | its cells << 32 | its last link; 0 between rounds
    links: HostArray  # the link before it << 32 | a position. Link 0 is not used
    link_bins: HostArray
    found: HostArray  # the positions of one candidate's stored cells in the node
    found_bins: HostArray


def as_rows(bins: SparseBins) -> SparseRows:
    return SparseRows(*frozen(bins.starts, bins.features, bins.bins, bins.zero_bins))


def cells_of(table: LoadedTable) -> Cells | None:
    if table.columns is None:
        return None
    return Cells(as_rows(table.bins), *frozen(*table.columns))


def sparse_arrays(shape: Shape, rules: Rules) -> Arrays:
    """Return nothing for a dense table."""
    if shape.n_stored is None:
        return {}
    n_links = min(FEWEST_LINKS + shape.n_stored // LINK_COST, MOST_LINKS)
    return {
        "positions": (shape.n_rows, np.uint32),
        "sums": ((SUM_LEVELS, FIRST_OUTPUT + (sum(rules.n_classes) or rules.n_outputs)), np.int64),
        "class_tags": (max((1, *rules.n_classes)), np.int64),
        "listed": (shape.n_features + 1, np.int64),
        "chains": (shape.n_features, np.int64),
        "links": (n_links, np.int64),
        "link_bins": (n_links, np.uint8),
        "found": (shape.most_rows + 1, np.uint32),
        "found_bins": (shape.most_rows + 1, np.uint8),
    }


_BY_LINE = reads(types.int64), reads(types.int32), reads(types.uint8)
SPARSE_ROWS = record(SparseRows, [*_BY_LINE, reads(types.uint8)])
CELLS = record(Cells, [SPARSE_ROWS, *_BY_LINE])
_SMALL = sparse_arrays(Shape(2, 2, 2, 2, 2, False, 2), Rules(0, Criterion.GINI, (2,), 1, 1))
SPARSE_WORK = scratch_type(SparseWork, _SMALL)
