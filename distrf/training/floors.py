"""`max_leaf_nodes`, without growing the many nodes that could never be chosen.

Best-first pruning keeps a split only if it, and every split above it, lowers the impurity by at
least as much as the weakest that is kept. So trees are grown with a *floor* under their splits,
which is guessed from a trial tree. A tree whose weakest kept split is clear of the floor is what
pruning the whole tree would give. Any other is grown again, in a round with a lower floor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import TypeAlias

from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import CLEARANCE, Pruning, Rules
from distrf.engines.stop import LONGEST_WAIT, Stop
from distrf.training.plan import Plan

ROWS_TO_A_LEAF = 8  # with fewer, most of a whole tree is kept anyway
TRIAL_LEVELS = 2  # of a shallow trial, beyond those that an even tree of that many leaves has
REFINED_TREES = 4  # from which a second trial, at any depth, saves more than it takes
# Of the trial's weakest split, in each round. A last round has no floor.
FLOOR_SHARES = 0.7, 0.3, 0.02
LEAST_FLOOR = 1e-9  # under which rounding could pass the clearance

# Yields finished trees, and leaves out those whose floor was too high.
Grow: TypeAlias = Callable[[Plan, Sequence[int]], Generator[Shard, None, None]]


def grow_in_rounds(
    grow: Grow, engine: Engine, plan: Plan, trees: Sequence[int], stop: Stop
) -> Generator[Shard, None, None]:
    """Under a time limit trees are taken a few at a time, so that none waits for a late round."""
    if not (weakest := _weakest_of_trial(grow, engine, plan, trees)):
        yield from grow(plan, trees)
        return
    size = 1 if stop.seconds_left < LONGEST_WAIT else len(trees)
    while trees:
        waiting, trees, size = list(trees[:size]), trees[size:], 2 * size
        for share in (*FLOOR_SHARES, 0):
            done: set[int] = set()
            with contextlib.closing(grow(_with_floor(plan, share * weakest), waiting)) as shards:
                for shard in filter(None, shards):
                    done.update(shard)
                    yield shard
            if not (waiting := [tree for tree in waiting if tree not in done]):
                break


def _weakest_of_trial(grow: Grow, engine: Engine, plan: Plan, trees: Sequence[int]) -> float:
    """Return 0 where a floor would save little, or would round as forest version 1 does not."""
    max_leaves, most_rows = plan.pruning.max_leaves, plan.shape(plan.n_groups).most_rows
    if (
        not (max_leaves and trees)
        or plan.schema.forest_version == 1
        or most_rows < ROWS_TO_A_LEAF * max_leaves
    ):
        return 0

    def attempt(rules: Rules) -> tuple[float, int]:
        (shard,) = grow(replace(plan, rules=rules, pruning=Pruning(), quantiles=False), trees[:1])
        (tree,) = shard.values()
        return engine.weakest_split(tree, max_leaves, rules), len(tree.nodes)

    depth, weakest, sizes = (max_leaves - 1).bit_length() + TRIAL_LEVELS, 0.0, [-1, 0]
    while not weakest and depth < plan.rules.max_depth and sizes[-1] > sizes[-2]:
        weakest, n_nodes = attempt(replace(plan.rules, max_depth=depth))
        depth, sizes = 2 * depth, [*sizes, n_nodes]
    if weakest and len(trees) >= REFINED_TREES:
        return max(weakest, attempt(_with_floor(plan, weakest / CLEARANCE).rules)[0])
    return weakest


def _with_floor(plan: Plan, floor: float) -> Plan:
    min_gain = floor / 2 if plan.rules.two_class_gini else floor
    if floor < LEAST_FLOOR or min_gain <= plan.rules.min_gain:
        return plan
    rules, pruning = replace(plan.rules, min_gain=min_gain), replace(plan.pruning, floor=floor)
    return replace(plan, rules=rules, pruning=pruning)
