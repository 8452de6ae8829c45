"""The steps on a loaded table. A worker and a fit in one process call the same functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.forest.trees import LeafTargets, Tree
from distrf.table.arrays import Array, namespace
from distrf.training.leaf_sums import sum_leaves
from distrf.training.plan import Plan


def grow(
    engine: Engine, table: LoadedTable, plan: Plan, trees: Sequence[int], stop: Stop
) -> Iterator[Shard]:
    """Yield finished trees, in order."""
    with contextlib.closing(engine.grow(table, plan.rules, trees, stop)) as batches:
        for batch in batches:
            for number, tree in batch.items():
                if plan.pruning:
                    stop.check()
                    exact = sum_leaves(tree, number, engine, table, plan, None)
                    tree = engine.prune(tree, number, plan.pruning, plan.rules, exact)
                if plan.rules.directions:
                    tree = engine.clip(tree, plan.rules)
                if plan.quantiles:
                    stop.check()
                    keys, counts = count_leaf_targets(tree, number, engine, table, plan)
                    tree = with_leaf_targets(tree, keys, counts, engine)
                batch[number] = tree
            yield batch


def count_leaf_targets(
    tree: Tree, number: int, engine: Engine, table: LoadedTable, plan: Plan
) -> tuple[Array, Array]:
    """Return `leaf << 32 | target` for each of the table's in-bag rows, and their counts."""
    counts = engine.draw_counts(table, plan.rules.draw_keys(number, tree.redraws)[0])
    drawn = namespace(counts).flatnonzero(counts)
    leaves = engine.leaves(table.bins, tree)[drawn, 0]
    return leaves.astype(np.int64) << 32 | table.targets[drawn, 0], counts[drawn]


def running_counts(keys: Array, counts: Array) -> tuple[Array, Array]:
    """Return the distinct keys, ascending, and the total count up to and including each."""
    xp = namespace(keys)
    order = xp.argsort(keys)
    keys, running = keys[order], xp.cumsum(counts[order], dtype=np.int64)
    is_last = xp.append(keys[1:] != keys[:-1], True)[: len(keys)]
    return keys[is_last], running[is_last]


def with_leaf_targets(tree: Tree, keys: Array, counts: Array, engine: Engine) -> Tree:
    """Take what `count_leaf_targets` gives for the whole table."""
    xp, (keys, running) = namespace(keys), running_counts(keys, counts)
    starts = xp.searchsorted(keys, xp.arange(len(tree.nodes) + 1) << 32)
    in_earlier_leaves = xp.concatenate([xp.zeros(1, np.int64), running])[starts[keys >> 32]]
    steps = xp.stack([keys & 0xFFFFFFFF, running - in_earlier_leaves], axis=1)
    kept = LeafTargets(*(engine.export(array.astype(np.uint32)) for array in (starts, steps)))
    return tree._replace(leaf_targets=kept)
