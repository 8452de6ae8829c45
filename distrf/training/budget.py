"""Tell, before it allocates, whether a fit's table and its forest fit in memory."""

from __future__ import annotations

import math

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
# Free memory changes during a fit, so one that divides it leaves this much and an eighth unused.
SPARE_BYTES = 128 << 20
RATE_BYTES = 8  # of the one rate that all rows of an unweighted table share
UNEVEN_GROUPS = 10  # a group gets more stored values than its estimate once in e**10, at most


def fits_whole(plan: Plan, engine: Engine) -> bool:
    """Whether a fit in one process has room for a group's table and one tree.

    With row groups or a sparse table, the host keeps every piece beside the table that is in use.
    """
    arena, n_bytes = engine.arena, whole_bytes(plan, engine)
    assert arena is not None
    on_host = table_bytes(plan, 1) + n_bytes * (arena.place == "host")
    has_no_pieces = plan.n_groups == 1 and plan.n_stored is None
    return n_bytes <= arena.room() and (has_no_pieces or on_host <= Arena().room())


def whole_bytes(plan: Plan, engine: Engine) -> int:
    """Return what a group's table and one tree take of the engine's memory."""
    rate_bytes = 0 if plan.weighted else RATE_BYTES
    return engine.least_bytes(table_shape(plan, plan.n_groups), plan.rules) + rate_bytes


def refusal(engine: Engine, plan: Plan, n_bytes: int, purpose: str) -> MemoryLimitError:
    """Name the least memory that would do: `n_bytes`, unless the whole table takes less."""
    arena, whole = engine.arena, whole_bytes(plan, engine)
    assert arena is not None
    if whole <= n_bytes:
        n_bytes, purpose = whole, ONE_TREE
    least = arena._used_bytes() + n_bytes
    is_limited = arena.limit is not None and arena.limit < least
    advice = f"Set max_memory={least} or more" if is_limited else "Allow more memory"
    return arena.refusal(n_bytes, purpose, f"{advice}, or lower max_features.")


def dependable_room(arena: Arena) -> int:
    """Return the room that a fit can count on: all of `max_memory`, and most of what is free."""
    free = arena._free_bytes()
    return min(arena.room(), free - min(free // 2, SPARE_BYTES + free // 8))


def start_again(plan: Plan, engine: Engine) -> None:
    """Begin another fit in an arena that holds its table already: check it, and reset the peak."""
    arena = engine.arena
    assert arena is not None
    held = arena.peak = arena._used_bytes()
    arena.require(whole_bytes(plan, engine) - held, ONE_TREE, "Allow more memory.")


def table_shape(plan: Plan, n_groups: int) -> Shape:
    """Return the shape of a group's whole table, if there were `n_groups`."""
    shape = plan.shape(n_groups)
    if plan.n_stored is None:
        return shape
    return shape.sparse(_most_stored(plan.n_stored, n_groups, plan.longest_row), plan.schema.bins)


def _most_stored(n_stored: int, n_groups: int, longest_row: int) -> int:
    """Rows are dealt to groups by a hash, so Bernstein's inequality bounds what one group gets."""
    mean, scale = n_stored / n_groups, UNEVEN_GROUPS * longest_row
    return min(n_stored, math.ceil(mean + math.sqrt(2 * scale * mean) + 2 / 3 * scale))


def table_bytes(plan: Plan, n_groups: int) -> int:
    """Return the host memory of the pieces that are loaded as one group's table."""
    return table_shape(plan, n_groups).host_bytes(plan.rules.n_outputs)


def pieces_bytes(plan: Plan, n_groups: int) -> int:
    """Return the host memory of one group's pieces if they are dense, as streamed ones are."""
    return plan.shape(n_groups).host_bytes(plan.rules.n_outputs)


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
