"""The exact sums of a tree's leaves, by which pruning ranks and values its nodes."""

from __future__ import annotations

import numpy as np

from distrf.engines.engine import Engine
from distrf.engines.rules import LoadedTable
from distrf.forest.trees import LEAF, ExactSums, Tree
from distrf.table.arrays import HostArray, namespace, to_host
from distrf.table.rates import Balance, balance_counts
from distrf.table.targets import SHARE_ONE
from distrf.table.tiles import runs
from distrf.training.plan import Plan

SUMMED_ROWS = 1 << 21  # routed at a time
HALF_BITS = 16  # a tree's counts times half of a target add up exactly in float64


def rounded_leaves(tree: Tree, plan: Plan) -> HostArray:
    """Return the leaves whose sums pruning needs, and cannot rebuild from what they hold.

    Class shares give back whole counts in any leaf that weighs less than their unit. Forest version
    1 makes do with the rounded leaves.
    """
    if plan.schema.forest_version == 1 or not plan.pruning.may_cut(len(tree.nodes)):
        return np.empty(0, np.int64)
    least_weight = SHARE_ONE if plan.rules.n_classes else 2
    return np.flatnonzero((tree.nodes[:, 1] >= LEAF) & (tree.nodes[:, 0] >= least_weight))


def sum_leaves(
    tree: Tree, number: int, engine: Engine, table: LoadedTable, plan: Plan, balance: Balance | None
) -> ExactSums | None:
    """Add up a table's in-bag rows. For a piece of one, `balance` is that of the whole draw."""
    if not len(leaves := rounded_leaves(tree, plan)):
        return None
    rules, slots = plan.rules, np.full(len(tree.nodes), len(leaves))
    slots[leaves] = np.arange(len(leaves))
    counts = engine.draw_counts(table, rules.draw_keys(number, tree.redraws)[0])
    if balance is not None:
        counts = balance.counts(counts, table.targets)
    elif rules.balance_draws:
        counts = balance_counts(counts, table.targets, rules.n_classes)
    planes = (2,) if rules.n_classes == (1,) else rules.n_classes
    sums = np.zeros((len(leaves) + 1, sum(planes) or rules.n_outputs), np.int64)
    xp, firsts = namespace(counts), np.cumsum([0, *planes]).tolist()
    slots = xp.asarray(slots)
    for rows in runs(len(counts), max(SUMMED_ROWS, len(leaves))):
        found = slots[engine.leaves(table.bins[rows], tree)[:, 0]]
        drawn = counts[rows].astype(np.float64)
        for output, targets in enumerate(table.targets[rows].T):
            if planes:
                n = planes[output]
                own = to_host(xp.bincount(found * n + targets, drawn, len(sums) * n))
                sums[:, firsts[output] : firsts[output] + n] += own.reshape(-1, n).astype(np.int64)
                continue
            for shift in (0, HALF_BITS):
                halves = drawn * (targets >> shift & (1 << HALF_BITS) - 1)
                own = to_host(xp.bincount(found, halves, len(sums)))
                sums[:, output] += own.astype(np.int64) << shift
    return ExactSums(leaves, sums[:-1])
