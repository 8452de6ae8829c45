"""Refuse, before it allocates, a fit that cannot fit in memory."""

from __future__ import annotations

import bisect
from collections.abc import Callable

from distrf.engines.arena import Arena, free_host_bytes
from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import Shape
from distrf.errors import MemoryLimitError
from distrf.host import format_bytes
from distrf.training.plan import Plan

# A forest is copied once more when it is first laid end to end, to be saved or to predict.
MODEL_COPIES = 2
FIRST_TREES = 8  # that a forest is judged by before it has reached its limit,
FIRST_TREES_MARGIN = 2  # and by how much they must point past that
ONE_TREE = "the table and one tree"


def require_table(plan: Plan, need: Callable[[Shape], int], arena: Arena, purpose: str) -> None:
    """Raise MemoryLimitError, naming the `row_groups` that fits, if `need` is over the room."""
    room, needed = arena.room(), need(plan.shape(plan.n_groups))
    if needed <= room:
        return
    choices = range(plan.n_groups + 1, min(plan.n_trees, plan.n_rows) + 1)
    first = bisect.bisect_left(choices, True, key=lambda k: need(plan.shape(k)) <= room)
    advice = "Allow more memory, or use fewer rows or columns."
    if first < len(choices):
        advice = f"Allow more memory, or set row_groups={choices[first]}, which fits."
    raise arena.refusal(needed, purpose, advice)


def start_again(plan: Plan, engine: Engine) -> None:
    """Begin another fit in an arena that holds its table already: check it, and reset the peak."""
    arena = engine.arena
    assert arena is not None
    held = arena.peak = arena._used_bytes()
    require_table(plan, lambda shape: engine.least_bytes(shape, plan.rules) - held, arena, ONE_TREE)


def pieces_bytes(plan: Plan, shape: Shape) -> int:
    """The host memory of a table's pieces, before an engine has joined them."""
    return shape.n_rows * (shape.n_features + 4 * plan.rules.n_outputs + 8 * shape.weighted)


def require_forest(trees: Shard, held_bytes: int, n_trees: int, limit: int) -> None:
    """Refuse a forest over `limit`. The verdict does not depend on the order that trees come in."""
    first = [trees[number].nbytes for number in range(FIRST_TREES) if number in trees]
    projected = sum(first) * n_trees // FIRST_TREES if len(first) == FIRST_TREES else 0
    if held_bytes > limit or projected > FIRST_TREES_MARGIN * limit:
        raise MemoryLimitError(
            f"A forest of {n_trees} such trees takes about "
            f"{format_bytes(held_bytes * n_trees // len(trees))}, but max_memory is "
            f"{format_bytes(limit)}. Raise min_samples_leaf, set max_depth, or grow fewer trees."
        )


def require_model(held_bytes: int, n_held: int, n_expected: int) -> None:
    """Project the forest's size from the trees so far, and refuse it if the client lacks room."""
    projected = held_bytes * n_expected // n_held
    available = free_host_bytes() + held_bytes
    if MODEL_COPIES * projected > available:
        raise MemoryLimitError(
            f"Going by its first {n_held} trees, a forest of {n_expected} will take "
            f"{format_bytes(projected)} and need {format_bytes(MODEL_COPIES * projected)} to be "
            f"used, but the client has {format_bytes(available)}. Raise min_samples_leaf, set "
            "max_depth, or grow fewer trees."
        )
