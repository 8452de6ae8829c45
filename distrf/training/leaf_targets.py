"""The targets of the rows that fell in each leaf, which quantiles are read from."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import LoadedTable
from distrf.forest.trees import LeafTargets, starts_of
from distrf.table.arrays import Array, namespace, on_device
from distrf.training.plan import Plan

# For each row, that finishing one tree holds at its peak if every row has a leaf of its own.
FINISHING_BYTES, VALUE_BYTES = 96, 16  # the second for each of a leaf's values
GROUP_ROWS = 1 << 24  # of all the trees that a GPU takes together; enough to keep it busy


def finishing_bytes(table: LoadedTable, width: int) -> int:
    return (FINISHING_BYTES + VALUE_BYTES * width) * len(table.bins)


def in_groups(trees: Shard, engine: Engine, table: LoadedTable) -> Iterator[Shard]:
    """A GPU's operations cost more to launch than to do, unless they serve several trees."""
    size, listed = 1, list(trees.items())
    if engine.arena and on_device(table.targets):
        fitting = engine.arena.room() // 2 // finishing_bytes(table, 0)
        size = max(1, min(fitting, GROUP_ROWS // len(table.bins)))
    return (dict(listed[start : start + size]) for start in range(0, len(listed), size))


def drawn_targets(
    trees: Shard, engine: Engine, table: LoadedTable, plan: Plan
) -> tuple[Array, Array]:
    """As `Engine.drawn_targets`."""
    keys = plan.rules.draw_keys(list(trees), [tree.redraws for tree in trees.values()])
    return engine.drawn_targets(table, list(trees.values()), keys)


def running_counts(keys: Array, counts: Array) -> tuple[Array, Array]:
    """Return the distinct keys, ascending, and the total count up to and including each."""
    xp, (keys, counts) = namespace(keys), _by_key(keys, counts)
    lasts = xp.flatnonzero(xp.append(keys[1:] != keys[:-1], True)[: len(keys)])
    return keys.take(lasts), xp.cumsum(counts, dtype=np.int64).take(lasts)


def _by_key(keys: Array, counts: Array) -> tuple[Array, Array]:
    """Counts mostly fit in their keys' spare bits, and `sort` is much quicker than `argsort`."""
    if not len(keys):
        return keys, counts
    bits = int(counts.max()).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        order = namespace(keys).argsort(keys)
        return keys[order], counts[order]
    packed = keys << bits
    packed |= counts
    packed.sort()
    counts = packed & (1 << bits) - 1
    packed >>= bits
    return packed, counts


def with_leaf_targets(trees: Shard, keys: Array, counts: Array, engine: Engine) -> Shard:
    """Take what `drawn_targets` gives for the whole table."""
    xp, (keys, running) = namespace(keys), running_counts(keys, counts)
    firsts = starts_of([tree.nodes for tree in trees.values()]).tolist()
    leaves, starts = keys >> 32, xp.zeros(firsts[-1] + 1, np.int64)
    starts[1:] = xp.cumsum(xp.bincount(leaves, minlength=firsts[-1]))
    in_earlier_nodes = xp.where(starts > 0, running.take(xp.maximum(starts - 1, 0)), 0)
    running -= in_earlier_nodes.take(leaves)
    steps = xp.empty((len(keys), 2), np.uint32)
    steps[:, 0], steps[:, 1] = keys.astype(np.uint32), running.astype(np.uint32)
    starts, steps, found = engine.export(starts.astype(np.uint32)), engine.export(steps), {}
    for (number, tree), (first, end) in zip(trees.items(), itertools.pairwise(firsts), strict=True):
        own = starts[first : end + 1]
        found[number] = tree._replace(
            leaf_targets=LeafTargets(own - own[0], steps[own[0] : own[-1]])
        )
    return found
