"""The steps on a loaded table. A worker and a fit in one process call the same functions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence

from distrf.engines.engine import Engine, Shard
from distrf.engines.handle import Handle
from distrf.engines.opening import open_engine
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import LONGEST_WAIT, Stop
from distrf.forest.trees import ExactSums, Tree
from distrf.host import on_worker
from distrf.table.arrays import in_turn
from distrf.training import floors
from distrf.training.leaf_sums import sum_leaves
from distrf.training.leaf_targets import (
    drawn_targets,
    finishing_bytes,
    in_groups,
    with_leaf_targets,
)
from distrf.training.plan import Plan

THREAD_NODES = 8192


def grow(
    engine: Engine, table: LoadedTable, plan: Plan, trees: Sequence[int], stop: Stop
) -> Iterator[Shard]:
    """Yield finished trees, each once."""
    return floors.grow_in_rounds(
        functools.partial(_grow, engine, table, stop), engine, plan, trees, stop
    )


def _grow(
    engine: Engine, table: LoadedTable, stop: Stop, plan: Plan, trees: Sequence[int]
) -> Generator[Shard, None, None]:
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
    arena, each = engine.arena, finishing_bytes(table, plan.rules.width)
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
    exact = sum_leaves(batch, engine, table, plan, stop) if plan.pruning else {}
    batch = cut_back(batch, engine, plan, exact, stop)
    for some in in_groups(batch, engine, table) if plan.quantiles else ():
        stop.check()
        batch |= with_leaf_targets(some, *drawn_targets(some, engine, table, plan), engine)
    return batch


def cut_back(
    trees: Shard, engine: Engine, plan: Plan, exact: Mapping[int, ExactSums], stop: Stop
) -> Shard:
    """Prune and clip, as the plan asks. Trees that were grown with too high a floor are dropped."""
    if not (plan.pruning or plan.rules.directions):
        return trees

    root_keys = dict(zip(trees, plan.rules.root_keys(list(trees)).tolist(), strict=True))

    def cut(number: int) -> Tree | None:
        stop.check()
        tree: Tree | None = trees[number]
        if plan.pruning:
            how = plan.pruning, plan.rules, exact.get(number)
            tree = engine.prune(trees[number], root_keys[number], *how)
        return engine.clip(tree, plan.rules) if tree and plan.rules.directions else tree

    # Threads would only pass the GIL around among small trees.
    is_large = sum(len(tree.nodes) for tree in trees.values()) > THREAD_NODES * len(trees)
    found = (engine.each if is_large else in_turn)(cut, trees)
    return {number: tree for number, tree in zip(trees, found, strict=True) if tree is not None}
