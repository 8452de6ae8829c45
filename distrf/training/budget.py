"""Refuse, before it allocates, a fit that cannot fit in memory."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distrf.engines.arena import Arena, free_host_bytes
from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import Shape
from distrf.errors import MemoryLimitError
from distrf.host import format_bytes, memory_holder
from distrf.table.weights import BALANCING_BYTES
from distrf.training.plan import Plan

# A forest is copied once more when it is first laid end to end, to be saved or to predict.
MODEL_COPIES = 2
FIRST_TREES = 8  # that a forest is judged by before it has reached its limit,
FIRST_TREES_MARGIN = 2  # and by how much they must point past that
ONE_TREE = "the table and one tree"
# Free memory will differ when advice is followed, so advice leaves this much and an eighth unused.
SPARE_BYTES = 128 << 20
RATE_BYTES = 8  # of the one rate that all rows of an unweighted table share


class Need(NamedTuple):
    """Memory that a fit will take from an arena."""

    arena: Arena
    n_bytes: Callable[[int], int]  # given the number of row groups
    purpose: str


def require_table(plan: Plan, need: Callable[[Shape], int], arena: Arena, purpose: str) -> None:
    """Check a fit in one process, before it bins. `need` sizes one group's table in `arena`.

    With row groups, the host keeps every group's pieces beside the table that is in use.
    """
    in_arena = table_need(plan, need, arena, purpose)

    def on_host(n_groups: int) -> int:
        if n_groups == 1:
            return 0
        return pieces_bytes(plan, 1) + in_arena.n_bytes(n_groups) * (arena.place == "host")

    require(plan, [in_arena, Need(Arena(), on_host, "the pieces of all row groups")])


def table_need(plan: Plan, need: Callable[[Shape], int], arena: Arena, purpose: str) -> Need:
    """Return the Need of a group's table, which `need` sizes from its shape."""
    rate_bytes = 0 if plan.weighted else RATE_BYTES
    return Need(arena, lambda n_groups: need(plan.shape(n_groups)) + rate_bytes, purpose)


def require(plan: Plan, needs: Sequence[Need]) -> None:
    """Raise MemoryLimitError if a need is over its room, naming a `row_groups` that meets all."""
    unmet = [need for need in needs if need.n_bytes(plan.n_groups) > need.arena.room()]
    if not unmet:
        return
    rooms = [(need, _dependable_room(need.arena)) for need in needs]
    choices = range(plan.n_groups + 1, min(plan.n_trees, plan.n_rows) + 1)
    first = bisect.bisect_left(
        choices, True, key=lambda k: all(need.n_bytes(k) <= room for need, room in rooms)
    )
    advice = "Allow more memory, or use fewer rows or columns."
    if first < len(choices):
        advice = f"Allow more memory, or set row_groups={choices[first]}, which fits."
    arena, n_bytes, purpose = unmet[0]
    raise arena.refusal(n_bytes(plan.n_groups), purpose, advice)


def _dependable_room(arena: Arena) -> int:
    """Return the room that another fit can count on: all of `max_memory`, most of what is free."""
    free = arena._free_bytes()
    return min(arena.room(), free - min(free // 2, SPARE_BYTES + free // 8))


def start_again(plan: Plan, engine: Engine) -> None:
    """Begin another fit in an arena that holds its table already: check it, and reset the peak."""
    arena = engine.arena
    assert arena is not None
    held = arena.peak = arena._used_bytes()

    def beyond_held(shape: Shape) -> int:
        return engine.least_bytes(shape, plan.rules) - held

    require(plan, [table_need(plan, beyond_held, arena, ONE_TREE)])


def pieces_bytes(plan: Plan, n_groups: int) -> int:
    """Return the host memory of one group's pieces, if there were `n_groups`."""
    shape = plan.shape(n_groups)
    return shape.n_rows * (shape.n_features + 4 * plan.rules.n_outputs + 8 * shape.weighted)


def weighing_bytes(plan: Plan, n_groups: int) -> int:
    """Return the memory that is held for a moment while one group's weights become rates."""
    return plan.shape(n_groups).n_rows * BALANCING_BYTES * plan.weighted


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
    """Project the forest's size from the trees so far, and refuse it if its driver lacks room."""
    projected = held_bytes * n_expected // n_held
    available = free_host_bytes() + held_bytes
    if MODEL_COPIES * projected > available:
        raise MemoryLimitError(
            f"Going by its first {n_held} trees, a forest of {n_expected} will take "
            f"{format_bytes(projected)} and need {format_bytes(MODEL_COPIES * projected)} to be "
            f"used, but {memory_holder()} has {format_bytes(available)}. Raise min_samples_leaf, "
            "set max_depth, or grow fewer trees."
        )
