"""In a task: check a table against the worker's memory, and spill Dask's results to make room.

A worker holds pieces of every row group, up to the share of its limit at which Dask spills. So
what it can spill counts as free, and is spilled when the table or a tree needs the room.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys

from distributed import get_worker

from distrf.cluster import dask_internals
from distrf.engines.arena import Arena, free_host_bytes
from distrf.engines.engine import Engine
from distrf.training import budget
from distrf.training.plan import Plan

ADVICE = "Allow it more memory."


def require_table(plan: Plan, engine: Engine, process_limit: int) -> None:
    """Raise MemoryLimitError unless a group's table fits both the device and the worker's limit."""
    assert engine.arena is not None
    worker = get_worker()
    trim_heap()
    host_limit = process_limit + dask_internals.spillable_bytes(worker)
    device = Arena(engine.arena.limit, host_limit) if _on_host(engine) else engine.arena
    device.require(budget.whole_bytes(plan, engine), budget.ONE_TREE, ADVICE)
    loading = budget.table_bytes(plan, plan.n_groups) + _host_bytes(plan, engine, plan.n_groups)
    purpose = f"the table's pieces on worker {worker.address}"
    Arena(None, host_limit).require(loading, purpose, ADVICE)


def estimate(plan: Plan, engine: Engine) -> tuple[int, int, int]:
    """Return the least of a worker's host and GPU that a fit takes, and what each thread adds."""
    on_host = budget.table_bytes(plan, plan.n_groups) + _host_bytes(plan, engine, plan.n_groups)
    if _on_host(engine):
        return on_host, 0, _scratch_bytes(plan, engine, plan.n_groups)
    return (
        on_host,
        engine.least_bytes(budget.table_shape(plan, plan.n_groups), plan.rules),
        0,
    )


def make_room_to_load(plan: Plan, engine: Engine, process_limit: int) -> None:
    """Spill until the host has room to join pieces that it holds, and to grow a tree on them."""
    _make_room(_host_bytes(plan, engine, plan.n_groups), process_limit)


def make_room_to_grow(plan: Plan, engine: Engine, process_limit: int) -> None:
    """Spill until the host has room to grow a tree on a table that is loaded."""
    if _on_host(engine):
        _make_room(_scratch_bytes(plan, engine, plan.n_groups), process_limit)


def _on_host(engine: Engine) -> bool:
    return engine.handle.device == "cpu"


def _host_bytes(plan: Plan, engine: Engine, n_groups: int) -> int:
    """Return the host memory that a group's table and one tree take, beside the table's pieces."""
    if not _on_host(engine):  # whose host joins sparse pieces, and lists them again by column
        return 0 if plan.n_stored is None else 2 * budget.table_bytes(plan, n_groups)
    working = max(_scratch_bytes(plan, engine, n_groups), budget.weighing_bytes(plan, n_groups))
    return budget.table_bytes(plan, n_groups) + working


def _scratch_bytes(plan: Plan, engine: Engine, n_groups: int) -> int:
    table_and_tree = engine.least_bytes(budget.table_shape(plan, n_groups), plan.rules)
    return table_and_tree - budget.table_bytes(plan, n_groups)


def _make_room(n_bytes: int, process_limit: int) -> None:
    def is_enough() -> bool:
        if free_host_bytes(process_limit) < n_bytes:
            trim_heap()
        return free_host_bytes(process_limit) >= n_bytes

    dask_internals.spill(get_worker(), is_enough)


def trim_heap() -> None:
    """Have glibc return freed memory, which would otherwise count as the process's."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)
