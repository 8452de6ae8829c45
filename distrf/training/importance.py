"""`oob_importance`: what each tree's out-of-bag score loses when a column's values are swapped.

A row takes the values of a *donor*. The donors are a sample of the table that every worker gets,
so no row is fetched from elsewhere.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distrf.engines.engine import Engine
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.engines.swaps import HALF_BITS, Swaps, SwapTotals
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray, namespace
from distrf.table.rows import group_size, mix, rows_by_strata
from distrf.table.sparse import SparseBins
from distrf.table.tiles import runs
from distrf.training.blocks import Block, BlockWork, Work
from distrf.training.out_of_bag import ForestWork
from distrf.training.plan import Plan

DONOR_CELLS = 1 << 22
DONOR_ROWS = (256, 1 << 16)  # the fewest and the most
DONOR_SALT = 1 << 32  # under a root's key; its children and its random cuts take smaller ones
BLOCK_ROWS = 1 << 16  # about a second of one thread, for a hundred trees
WALKED_CELLS = 1 << 22  # of a host's dense table, that stay in cache for all the trees


class Importances(NamedTuple):
    """By column, over the trees that left some row out; NaN if none did."""

    means: HostArray
    deviations: HostArray


def find_importances(
    do: Callable[[Work], Iterator[tuple[Block, Any]]], plan: Plan, forest: Forest
) -> Importances:
    """`do` does work on the table that the forest grew on."""
    table = plan.rules, plan.n_rows, plan.n_groups
    parts = dict(do(Donors(*table, plan.schema.n_features)))
    donors = np.concatenate([parts[block] for block in sorted(parts)])
    found = (losses for _, losses in do(Swapping(*table, forest, np.ascontiguousarray(donors))))
    by_tree = functools.reduce(operator.add, found).of_score(plan.n_rows)
    if not len(by_tree):
        return Importances(*np.full((2, by_tree.shape[1]), np.nan))
    means = _mean(by_tree)
    return Importances(means, np.sqrt(_mean((by_tree - means) ** 2)))


@dataclass(frozen=True, eq=False)
class Donors(BlockWork[HostArray]):
    """Gives the bins of a block's donors. They all come from the first row group."""

    n_features: int

    @property
    def block_rows(self) -> int:
        return self.n_rows

    @property
    def result_bytes(self) -> int:
        return DONOR_CELLS

    def blocks(self) -> dict[int, list[Block]]:
        return {0: [Block(0, 0, group_size(self.n_rows, self.n_groups, 0))]}

    def __call__(self, engine: Engine, table: LoadedTable, block: Block, stop: Stop) -> HostArray:
        n_rows, (fewest, most) = group_size(self.n_rows, self.n_groups, 0), DONOR_ROWS
        size = min(n_rows, max(fewest, min(most, DONOR_CELLS // self.n_features)))
        rows = rows_by_strata(range(block.start, block.stop), n_rows, size)
        if not len(rows):
            return np.empty((0, self.n_features), np.uint8)
        bins = table.bins[block.rows_in(table)]
        if isinstance(bins, SparseBins):
            return bins[rows].dense()
        return engine.export(bins[namespace(bins).asarray(rows)])


@dataclass(frozen=True, eq=False)
class Losses:
    """Exact sums over some rows."""

    totals: SwapTotals
    moments: HostArray  # (2, n_outputs) Python integers: of a regressor's targets and their squares

    def __add__(self, other: Losses) -> Losses:
        totals = SwapTotals(*map(np.add, self.totals, other.totals))
        return Losses(totals, self.moments + other.moments)

    def of_score(self, n_rows: int) -> HostArray:
        """Return (n_trees, n_columns): the fall in accuracy or R², for trees that left rows out."""
        scored = self.totals.n_rows > 0
        halves, counts = self.totals.errors[scored], self.totals.n_rows[scored]
        rises = (halves[..., 0] * 2.0**HALF_BITS + halves[..., 1]) / counts[:, None, None]
        variances = [(n_rows * square - total**2) / n_rows**2 for total, square in self.moments.T]
        if variances:
            rises /= [variance or np.inf for variance in variances]
        return _mean(np.moveaxis(rises, 2, 0))


@dataclass(frozen=True, eq=False)
class Swapping(ForestWork[Losses]):
    donors: HostArray

    adds_up = True

    @property
    def block_rows(self) -> int:
        return BLOCK_ROWS

    @property
    def result_bytes(self) -> int:
        return 16 * self.forest.n_trees * self.donors.shape[1] * self.rules.n_outputs

    def __call__(self, engine: Engine, table: LoadedTable, block: Block, stop: Stop) -> Losses:
        schema, own = self.forest.schema, block.rows_in(table)
        keys = mix(self.rules.root_keys(np.arange(self.forest.n_trees)), DONOR_SALT)
        swaps = Swaps(self.donors, keys, schema.views.readers(len(schema.layout.columns)))
        totals = SwapTotals.zeros(self.forest)
        moments = np.zeros((2, 0 if self.rules.n_classes else self.rules.n_outputs), object)
        is_cached = isinstance(table.bins, np.ndarray)
        step = WALKED_CELLS // schema.n_features if is_cached else BLOCK_ROWS
        for run in runs(len(table.targets[own]), step):
            rows = slice(own.start + run.start, own.start + run.stop)
            targets, bag = engine.export(table.targets[rows]), self.bag(table, block.group, rows)
            engine.add_swapped(table.bins[rows], targets, self.forest, bag, swaps, totals, stop)
            moments += _moments(targets[:, : moments.shape[1]].astype(np.int64))
        return Losses(totals, moments)


def _moments(targets: HostArray) -> HostArray:
    halves = np.divmod(targets * targets, 1 << HALF_BITS)
    totals, upper, lower = (own.sum(axis=0).astype(object) for own in (targets, *halves))
    return np.stack([totals, (upper << HALF_BITS) + lower])


def _mean(values: HostArray) -> HostArray:
    """Add from first to last, so that all hosts round alike."""
    return np.cumsum(values, axis=0)[-1] / len(values)
