"""Grow subtrees from their gathered rows, one at a time on each stream."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace

import cupy
import numpy as np

from distrf.engines.arena import Spaces
from distrf.engines.counting import Bench, NodeRows, Subtree
from distrf.engines.cuda import launching
from distrf.engines.cuda.arena import DeviceArena
from distrf.engines.cuda.batch import Grower
from distrf.engines.cuda.geometry import padded_row_bytes
from distrf.engines.cuda.growing import batch_bytes
from distrf.engines.cuda.staging import Staging, Upload
from distrf.engines.cuda.table import new_bins
from distrf.engines.cuda.workspace import Sizes, Workspace
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Rules, Shape
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.table.rates import Rates
from distrf.table.weights import RATE_ONE


class SubtreeSpace:
    """A table and a workspace for the largest subtree. A smaller one's spare rows count 0."""

    def __init__(self, bench: Bench, rules: Rules, upload: Upload) -> None:
        n_rows, n_features = bench.shape.n_rows, bench.shape.n_features
        self._columns = cupy.empty(n_rows * n_features, np.uint8)
        self._counts = cupy.empty(n_rows, np.uint32)
        most = cupy.asarray(np.array([bench.shape.most_count * RATE_ONE], np.uint64))
        targets = cupy.empty((n_rows, rules.n_outputs), np.int32)
        rates = Rates(most, poisson=False, most_rows=n_rows)  # which only sizes the entries
        self._table = LoadedTable(new_bins(n_rows, n_features), targets, rates, bench.feature_bins)
        self._grower = Grower(self._table, rules, None, upload)
        self._workspace = Workspace(Sizes(self._grower.config, rules, 1))

    def grow(self, subtree: Subtree, staging: Staging, stop: Stop) -> Tree:
        rows, table = subtree.fetch(), self._table
        n_rows = len(rows.counts)
        columns = self._columns[: rows.bins.size].reshape(-1, n_rows)
        self._counts.data.memset_async(0, self._counts.nbytes)
        staging.upload([rows.counts], self._counts[:n_rows])
        staging.upload([rows.targets], table.targets[:n_rows])
        staging.upload([rows.bins.T], columns)
        table.bins[:n_rows] = columns.T
        root, space = subtree.root, self._workspace
        return self._grower.grow_from(root, self._counts, n_rows, space, staging, stop)


def subtree_bytes(shape: Shape, rules: Rules) -> int:
    row_bytes = NodeRows.row_bytes(shape.n_features, rules.n_outputs)
    rows = shape.n_rows * (row_bytes + padded_row_bytes(shape.n_features))
    workspace = batch_bytes(shape, replace(rules, balance_draws=False), 1)
    return rows + Grower.own_bytes(shape) + workspace


def grow_from(
    subtrees: Sequence[Subtree],
    bench: Bench,
    rules: Rules,
    stop: Stop,
    handle: Handle,
    arena: DeviceArena,
    upload: Upload,
) -> Generator[Tree, None, None]:
    rules = replace(rules, balance_draws=False)  # the rows come with their counts
    arena.trim()
    # Made here, because an upload takes a stream of the handle's.
    made = [SubtreeSpace(bench, rules, upload) for _ in range(bench.at_once)]
    spaces = Spaces(made.pop, bench.at_once)

    def grow_one(lane: int, subtree: Subtree, stop: Stop) -> Tree:
        with cupy.cuda.using_allocator(arena.allocate), spaces.borrow() as space:
            try:
                return space.grow(subtree, handle.stagings[lane], stop)
            finally:
                launching.wait()  # another stream may borrow the space next

    launching.wait()
    try:
        yield from handle.deal(grow_one, subtrees, stop)
    finally:
        made.clear()
        spaces.clear()
        arena.trim()
