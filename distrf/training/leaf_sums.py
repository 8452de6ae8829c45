"""The exact sums of a tree's leaves, by which pruning ranks and values its nodes."""

from __future__ import annotations

import numpy as np

from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.forest.trees import LEAF, ExactSums, Tree, starts_of
from distrf.table.arrays import Array, HostArray, namespace, to_host
from distrf.table.rates import Balance, balance_counts
from distrf.table.targets import SHARE_ONE
from distrf.table.tiles import runs
from distrf.training.leaf_targets import drawn_targets, in_groups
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
    trees: Shard, engine: Engine, table: LoadedTable, plan: Plan, stop: Stop
) -> dict[int, ExactSums]:
    """Return the sums of the trees that need any, over a whole table."""
    found: dict[int, ExactSums] = {}
    rounded = {at: tree for at, tree in trees.items() if len(rounded_leaves(tree, plan))}
    is_one_value = not plan.rules.n_classes and plan.rules.n_outputs == 1
    for some in in_groups(rounded, engine, table):
        stop.check()
        if is_one_value and len(some) > 1:
            found |= _sum_values(some, engine, table, plan)
            continue
        for number, tree in some.items():
            if exact := sum_tree(tree, number, engine, table, plan, None):
                found[number] = exact
    return found


def _sum_values(
    trees: Shard, engine: Engine, table: LoadedTable, plan: Plan
) -> dict[int, ExactSums]:
    keys, counts = drawn_targets(trees, engine, table, plan)
    firsts = starts_of([tree.nodes for tree in trees.values()]).tolist()
    sums = _weighted_sums(keys >> 32, counts.astype(np.float64), keys & 0xFFFFFFFF, firsts[-1])
    leaves = [rounded_leaves(tree, plan) for tree in trees.values()]
    return {
        number: ExactSums(own, sums[first + own, None])
        for number, own, first in zip(trees, leaves, firsts, strict=False)
    }


def _weighted_sums(slots: Array, drawn: Array, targets: Array, n_slots: int) -> HostArray:
    xp, sums = namespace(slots), np.zeros(n_slots, np.int64)
    for shift in (0, HALF_BITS):
        halves = drawn * (targets >> shift & (1 << HALF_BITS) - 1)
        sums += to_host(xp.bincount(slots, halves, n_slots)).astype(np.int64) << shift
    return sums


def sum_tree(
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
            else:
                sums[:, output] += _weighted_sums(found, drawn, targets, len(sums))
    return ExactSums(leaves, sums[:-1])
