"""The named tuples that the tree builder's functions pass to one another, and their Numba types.

An in-bag row is an index into its node's table, and a *tag*: count << 32 | target. With several
outputs the tag holds the row's number in place of a target.

A *tally* is weight << 32 | distinct rows, so that one addition keeps both. Where a node's sum of
count times target fits as well, its tallies are *packed*, with fields just wide enough::

    | sum of count times target | weight | distinct rows |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numba import types

from distrf.engines.cpu.compiling import reads
from distrf.engines.cpu.linking import record
from distrf.engines.cpu.vectors import LANES
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS

LOW_HALF = 2**32 - 1
UNPACKED = 32
REPACK_BELOW = 8  # a node with under 1/8 of its table's rows gets a table of its own
NOT_KEPT = -1
PARENT_ROWS = 1024  # a child with fewer is summed as fast as its histograms are subtracted
FRAME_FIELDS = 10
CUT_LANES = 8  # cuts scored at a time
CUT_SLOTS = BIN_SLOTS + CUT_LANES  # loops over cuts overrun
OUTPUT_LANES = 8  # of 64 bits, which fill a cache line
LINE_BYTES = 64
LISTED = 8  # candidates at a time
DRAWN = 16  # features of a permutation at a time, in lanes of 32 bits
GROUP = 5  # candidates whose histograms one pass fills
GROUPED_CLASSES = 64  # with more, a group's histograms do not stay in cache
FEW_ROWS = 16  # up to here, comparing every two rows costs less than histograms


class Data(NamedTuple):
    cells: HostArray  # the bins, a feature after another
    targets: HostArray  # (n_rows, n_outputs)
    n_classes: HostArray  # of each output; 0 where targets are summed as values
    bin_counts: HostArray
    bin_starts: HostArray  # by feature: where its bins begin in the next three
    lows: HostArray
    highs: HostArray
    edges: HostArray
    directions: HostArray


class Limits(NamedTuple):
    """One tree's rules, in the types that Numba takes."""

    criterion: int
    classes: bool  # whether targets are summed by class, and not as values
    quadratic: bool  # whether the criterion is Gini or squared error
    constrained: bool  # whether any feature has a direction
    n_outputs: int
    several: bool  # whether there is more than one
    one_value: bool  # whether there is one output, which is summed as a value
    plain: bool  # quadratic, with one output and no constraint
    in_lanes: bool  # whether outputs.py scores them
    max_features: int
    shuffle_bits: int
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    min_leaf_weight: int
    min_gain: float  # of a split, over its node's weight
    random_cuts: bool
    share_unit: int  # what a target of 1 becomes in a leaf
    width: int
    repack: bool


class ScanSpace(NamedTuple):
    """Scratch for scanning one candidate. The first four are all zero between groups."""

    seen: HostArray  # nonzero for an occupied bin
    histogram: HostArray  # by member of a group and bin: a tally and, unless that is packed, a sum
    class_tallies: HostArray  # (members, bins, classes)
    last_rows: HostArray  # by bin: 1 + the last row that fell in it
    earlier_rows: HostArray  # by row: 1 + the row before it in its bin
    occupied: HostArray  # the occupied bins, ascending
    left_tallies: HostArray  # (2, cuts): missing left, missing right
    lefts: HostArray  # by cut: the sum of count times target, or of the classes' concentration
    rights: HostArray
    gains: HostArray  # (2, cuts)
    class_totals: HostArray
    class_lefts: HostArray
    present: HostArray  # the classes that the node has
    listed: HostArray  # the features of the candidates at hand
    drawn: HostArray  # a run of the node's permutation of the features
    few_bins: HostArray  # (rows, candidates)
    few_tallies: HostArray  # by class, row and candidate; all zero between nodes
    output_sums: HostArray  # by run of outputs, member, bin and lane; all zero between groups
    output_lefts: HostArray  # by run, cut and lane
    output_totals: HostArray
    squares: HostArray  # by cut and lane


class Work(NamedTuple):
    """Scratch for one tree."""

    rows: HostArray  # (2, n): a node is in one half, by its depth, and its children in the other
    tags: HostArray  # likewise
    frames: HostArray  # the stack of nodes to grow
    constant_until: HostArray  # a feature is constant in any later node that ends by this position
    packed_cells: HostArray  # the stack of repacked tables
    kept: HostArray  # (shelves, features, words): the stack of large nodes' histograms
    nodes: HostArray  # in the order grown
    ranks: HostArray  # of each split from the left, by the order grown
    mixed: HostArray  # (start, end) in `tags[0]` of each leaf that needs a row of values


class Node(NamedTuple):
    """A node's rows, summed for one output."""

    rows: HostArray
    tags: HostArray
    weight: int
    total: int  # of count times target, or of the classes' concentration
    n_present: int  # classes; for values, 1 if all are equal and otherwise 2
    field_bits: int  # of its tallies; if not UNPACKED, `tags` holds each row's packed tally


class NodeLocation(NamedTuple):
    """Where a node is, in its table and in its tree."""

    cells: HostArray  # the bins of the table that it reads, a feature after another
    height: int  # that table's rows
    key: int  # seeds the node's random draws
    end: int  # of its positions in `work.rows`
    spare_tags: HostArray  # as many as it has rows
    shelf: int  # of its histograms in `work.kept`, or NOT_KEPT


class Split(NamedTuple):
    gain: float
    feature: int
    last_left: int  # the last bin on the left, and
    first_right: int  # the first on the right, between which the cut will be centred
    missing_left: bool
    saw_missing: bool
    left_rows: int
    left_weight: int
    left_tally: int


Arrays: TypeAlias = dict[str, tuple[int | tuple[int, ...], type[np.generic]]]  # shapes and dtypes


def scan_arrays(n_rows: int, n_classes: int, outputs_in_lanes: int = 0) -> Arrays:
    n_runs = -(-outputs_in_lanes // OUTPUT_LANES)
    n_classes += -n_classes % LANES  # padded with classes that never occur
    n_members = GROUP if n_classes <= GROUPED_CLASSES else 1
    return {
        "seen": (BIN_SLOTS, np.uint8),
        "histogram": ((GROUP, 2 * BIN_SLOTS), np.int64),
        "class_tallies": ((n_members, BIN_SLOTS, n_classes), np.int64),
        "last_rows": (BIN_SLOTS, np.uint32),
        "earlier_rows": (min(n_rows, BIN_SLOTS * n_classes), np.uint32),
        "occupied": (CUT_SLOTS, np.uint8),
        "left_tallies": ((2, CUT_SLOTS), np.int64),
        "lefts": (CUT_SLOTS, np.int64),
        "rights": (CUT_SLOTS, np.int64),
        "gains": ((2, CUT_SLOTS), np.float64),
        "class_totals": (n_classes, np.int64),
        "class_lefts": (n_classes, np.int64),
        "present": (n_classes + 1, np.uint32),
        "listed": (LISTED + 1, np.int64),
        "drawn": (DRAWN, np.int32),
        "few_bins": ((FEW_ROWS, LISTED), np.int64),
        "few_tallies": ((min(n_classes, FEW_ROWS), FEW_ROWS * LISTED), np.int64),
        "output_sums": ((n_runs, GROUP, BIN_SLOTS * OUTPUT_LANES), np.int64),
        "output_lefts": ((n_runs, BIN_SLOTS * OUTPUT_LANES), np.int64),
        "output_totals": (n_runs * OUTPUT_LANES, np.int64),
        "squares": (CUT_SLOTS * OUTPUT_LANES, np.float64),
    }


def work_arrays(
    n_rows: int, n_features: int, max_depth: int, packed_rows: int, n_shelves: int
) -> Arrays:
    """Sized for the worst case. Pages that a tree never reaches cost nothing."""
    n_leaves = min(n_rows, 1 << min(max_depth, 31))
    return {
        "rows": ((2, n_rows + 1), np.uint32),
        "tags": ((2, n_rows + 1), np.int64),
        "frames": ((min(n_rows, max_depth) + 2, FRAME_FIELDS), np.int64),
        "constant_until": (n_features, np.int64),
        "packed_cells": (packed_rows * n_features // (REPACK_BELOW - 1) + 1, np.uint8),
        "kept": ((n_shelves, n_features, 2 * BIN_SLOTS), np.int64),
        "nodes": ((2 * n_leaves, 2), np.uint32),
        "ranks": (n_leaves, np.uint32),
        "mixed": ((n_leaves, 2), np.uint32),
    }


def allocate(arrays: Arrays, make: Callable[..., HostArray]) -> dict[str, HostArray]:
    """Each array begins on a cache line, so that a vector at a round place lies in one."""
    made = {}
    for name, (size, dtype) in arrays.items():
        n_bytes = int(np.prod(size)) * np.dtype(dtype).itemsize
        memory = make(n_bytes + LINE_BYTES, np.uint8)
        start = -memory.ctypes.data % LINE_BYTES
        made[name] = memory[start : start + n_bytes].view(dtype).reshape(size)
    return made


def scratch_type(kind: type, arrays: Arrays) -> Any:
    return record(kind, map(numba.typeof, kind(**allocate(arrays, np.empty))))


SCAN_SPACE = scratch_type(ScanSpace, scan_arrays(2, 2, 2))
WORK = scratch_type(Work, work_arrays(2, 2, 2, 2, 2))
DATA = record(
    Data,
    [
        reads(types.uint8),
        reads(types.int32, 2),
        reads(types.int64),
        reads(types.int32),
        reads(types.int64),
        *[reads(types.float64)] * 3,
        reads(types.int8),
    ],
)
_SCALARS = {"int": types.int64, "float": types.float64, "bool": types.boolean}
LIMIT_FIELDS = [_SCALARS[hint.__forward_arg__] for hint in Limits.__annotations__.values()]
LIMITS = record(Limits, LIMIT_FIELDS)
