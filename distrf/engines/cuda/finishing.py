"""Grow subtrees from their gathered rows, one at a time on each stream."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace

import cupy
import numpy as np

from distrf.engines.arena import Spaces
from distrf.engines.counting import Bench, NodeRows, Subtree
from distrf.engines.cuda import launching, pinning
from distrf.engines.cuda.arena import DeviceArena
from distrf.engines.cuda.batch import Grower
from distrf.engines.cuda.geometry import padded_row_bytes
from distrf.engines.cuda.growing import batch_bytes
from distrf.engines.cuda.numbering import Bounds
from distrf.engines.cuda.staging import Staging, Upload
from distrf.engines.cuda.table import new_bins
from distrf.engines.cuda.workspace import Sizes, Workspace
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Rules, Shape
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.table.arrays import Each
from distrf.table.rates import Rates
from distrf.table.tiles import runs
from distrf.table.weights import RATE_ONE


class SubtreeSpace:
    """A table and a workspace for the largest subtree. A smaller one's spare rows count 0."""

    def __init__(self, bench: Bench, rules: Rules, upload: Upload) -> None:
        n_rows, n_features = bench.shape.n_rows, bench.shape.n_features
        self._counts = cupy.empty(n_rows, np.uint32)
        most = cupy.asarray(np.array([bench.shape.most_count * RATE_ONE], np.uint64))
        targets = cupy.empty((n_rows, rules.n_outputs), np.int32)
        rates = Rates(most, poisson=False, most_rows=n_rows)  # which only sizes the entries
        self._table = LoadedTable(new_bins(n_rows, n_features), targets, rates, bench.feature_bins)
        self._grower = Grower(
            self._table, rules, None, Bounds.of(bench.feature_bins, False, upload)
        )
        self._workspace = Workspace(Sizes(self._grower.config, rules, 1))

    def grow(self, subtree: Subtree, staging: Staging, stop: Stop) -> Tree:
        rows = subtree.fetch()
        n_rows = len(rows.counts)
        self._counts.data.memset_async(0, self._counts.nbytes)
        places = NodeRows(
            self._table.bins[:n_rows], self._table.targets[:n_rows], self._counts[:n_rows]
        )
        if pinning.is_pinned(rows.bins):
            for own, place in zip(rows, places, strict=True):
                pinning.upload(own, place)
        else:
            self._upload_columns(rows, places, staging)
        root, space = subtree.root, self._workspace
        return self._grower.grow_from(root, self._counts, n_rows, space, staging, stop)

    def _upload_columns(self, rows: NodeRows, places: NodeRows, staging: Staging) -> None:
        staging.upload([rows.counts], places.counts)
        staging.upload([rows.targets], places.targets)
        idle, (n_rows, n_features) = self._workspace.arrays["slots"], rows.bins.shape
        for features in runs(n_features, len(idle) // n_rows):
            own = rows.bins[:, features].T
            staging.upload([own], columns := idle[: own.size].reshape(own.shape))
            places.bins[:, features] = columns.T


def new_room(n_rows: int, n_features: int, n_outputs: int, each: Each) -> NodeRows | None:
    """Return pinned rows that are laid out as a `SubtreeSpace` has them."""
    ends = n_rows * np.cumsum([padded_row_bytes(n_features), 4 * n_outputs, 4])
    if (memory := pinning.empty(int(ends[-1]), each)) is None:
        return None
    bins, targets, counts = np.split(memory, ends[:-1])
    return NodeRows(
        bins.reshape(n_rows, -1)[:, :n_features],
        targets.view(np.int32).reshape(n_rows, -1),
        counts.view(np.uint32),
    )


def subtree_bytes(shape: Shape, rules: Rules) -> int:
    rows = shape.n_rows * NodeRows.row_bytes(padded_row_bytes(shape.n_features), rules.n_outputs)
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
