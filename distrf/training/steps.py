"""The steps on a loaded table. A worker and a fit in one process call the same functions."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from distrf.engines.engine import Engine, Shard
from distrf.engines.handle import Handle
from distrf.engines.opening import open_engine
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import LONGEST_WAIT, Stop
from distrf.forest.trees import ExactSums, LeafTargets, Tree
from distrf.host import on_worker
from distrf.table.arrays import Array, namespace
from distrf.training.leaf_sums import sum_leaves
from distrf.training.plan import Plan

# For each row, that finishing one tree holds at its peak if every row has a leaf of its own.
FINISHING_BYTES, VALUE_BYTES = 96, 16  # the second for each of a leaf's values


def grow(
    engine: Engine, table: LoadedTable, plan: Plan, trees: Sequence[int], stop: Stop
) -> Iterator[Shard]:
    """Yield finished trees, in order."""
    with contextlib.closing(engine.grow(table, plan.rules, trees, stop)) as batches:
        # Threads finish a tree only after those that wait to be grown, which a time limit may cut.
        has_threads = engine.handle.device == "cpu" and min(engine.handle.width, len(trees)) > 1
        if (plan.pruning or plan.quantiles) and has_threads and stop.seconds_left >= LONGEST_WAIT:
            yield from _finish_on_threads(engine, table, plan, batches, stop)
        else:
            yield from (_finish(engine, table, plan, batch, stop) for batch in batches)


def _finish_on_threads(
    engine: Engine, table: LoadedTable, plan: Plan, batches: Iterator[Shard], stop: Stop
) -> Generator[Shard, None, None]:
    """Finish trees on the threads that grow them, as many at once as there is room for."""
    first = next(batches)  # growing has now taken its memory
    arena, each = engine.arena, (FINISHING_BYTES + VALUE_BYTES * plan.rules.width) * len(table.bins)
    assert arena is not None
    is_spoken_for = arena.limit is not None and on_worker()  # by the worker's other tasks
    n_more = 0 if is_spoken_for else max(0, min(engine.handle.width, arena.room() // each) - 1)
    turns = threading.Semaphore(1 + n_more)

    def finish(_lane: int, batch: Shard, stop: Stop) -> Shard:
        # One of a handle's threads must not wait for the others, so it gets an engine to itself.
        with turns, open_engine(Handle("cpu", 1), arena) as alone:
            return _finish(alone, table, plan, batch, stop)

    with arena.holding(n_more * each):
        yield from engine.handle.deal(finish, itertools.chain([first], batches), stop)


def _finish(engine: Engine, table: LoadedTable, plan: Plan, batch: Shard, stop: Stop) -> Shard:
    """Whatever reads the table runs in this thread, whose stream and arena a GPU's work needs."""
    exact: dict[int, ExactSums | None] = {}

    def cut_back(number: int) -> Tree:
        stop.check()
        return prune_and_clip(batch[number], number, engine, plan, exact.get(number))

    for number, tree in batch.items() if plan.pruning else ():
        stop.check()
        exact[number] = sum_leaves(tree, number, engine, table, plan, None)
    if plan.pruning or plan.rules.directions:
        batch = dict(zip(batch, engine.each(cut_back, batch), strict=True))
    for number, tree in batch.items() if plan.quantiles else ():
        stop.check()
        keys, counts = count_leaf_targets(tree, number, engine, table, plan)
        batch[number] = with_leaf_targets(tree, keys, counts, engine)
    return batch


def prune_and_clip(
    tree: Tree, number: int, engine: Engine, plan: Plan, exact: ExactSums | None
) -> Tree:
    """Do whichever of the two the plan asks for. `exact` is what `sum_leaves` gives."""
    if plan.pruning:
        tree = engine.prune(tree, number, plan.pruning, plan.rules, exact)
    return engine.clip(tree, plan.rules) if plan.rules.directions else tree


def count_leaf_targets(
    tree: Tree, number: int, engine: Engine, table: LoadedTable, plan: Plan
) -> tuple[Array, Array]:
    """Return `leaf << 32 | target` for each of the table's in-bag rows, and their counts."""
    counts = engine.draw_counts(table, plan.rules.draw_keys(number, tree.redraws)[0])
    drawn = namespace(counts).flatnonzero(counts > 0)
    keys = engine.leaves(table.bins, tree)[:, 0].take(drawn).astype(np.int64)
    keys <<= 32
    keys |= table.targets[:, 0].take(drawn)
    return keys, counts.take(drawn)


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


def with_leaf_targets(tree: Tree, keys: Array, counts: Array, engine: Engine) -> Tree:
    """Take what `count_leaf_targets` gives for the whole table."""
    xp, (keys, running) = namespace(keys), running_counts(keys, counts)
    leaves, starts = keys >> 32, xp.zeros(len(tree.nodes) + 1, np.int64)
    starts[1:] = xp.cumsum(xp.bincount(leaves, minlength=len(tree.nodes)))
    in_earlier_nodes = xp.where(starts > 0, running.take(xp.maximum(starts - 1, 0)), 0)
    running -= in_earlier_nodes.take(leaves)
    steps = xp.empty((len(keys), 2), np.uint32)
    steps[:, 0], steps[:, 1] = keys.astype(np.uint32), running.astype(np.uint32)
    kept = LeafTargets(engine.export(starts.astype(np.uint32)), engine.export(steps))
    return tree._replace(leaf_targets=kept)
