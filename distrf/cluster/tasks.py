"""What workers run. Arguments and results are partitions and plain values, never a handle."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from dask.sizeof import sizeof
from distributed import get_worker

from distrf.cluster import dask_internals, plugin, worker_memory
from distrf.cluster.plugin import Site, TableLostError
from distrf.engines import devices
from distrf.engines.engine import Engine, Shard
from distrf.engines.opening import new_arena, open_engine
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.errors import ClusterError, FitCancelledError, MemoryLimitError
from distrf.forest.forest import Forest
from distrf.host import memory_limit
from distrf.table.binned import Table
from distrf.training import budget, steps
from distrf.training.blocks import Block, BlockWork, Work
from distrf.training.importance import Losses
from distrf.training.plan import Plan
from distrf.training.reusable_table import ReusableTable
from distrf.training.settings import Resources, release
from distrf.training.source import Result

# Does something to each of some items of a table, and returns the results by item.
Action: TypeAlias = Callable[[Engine, LoadedTable, Any, Sequence[Any], Stop], dict[Any, Any]]


class Probe(NamedTuple):
    """A worker's answer that it can take part in a fit."""

    device: str
    width: int  # the trees that one task grows at once
    unused_gpu: str | None  # why "auto" passes over its GPU


class Receipt(NamedTuple):
    """The result of loading a table. The table itself stays in `plugin.sites`, under `key`."""

    key: Hashable
    checksum: int
    tasks_at_once: int
    peak_bytes: int
    n_rows: int


@dataclass(frozen=True)
class Outcome:
    """The result of `work`: each item's result, and what they cost."""

    results: dict[Any, Any]
    seconds: float
    n_bytes: int
    peak_bytes: int


sizeof.register(Table)(lambda table: table.nbytes)
sizeof.register(Plan)(lambda plan: plan.schema.bins.nbytes + sizeof([*plan.row_bins.values()]))
sizeof.register(BlockWork)(lambda work: sizeof([*vars(work).values()]))
sizeof.register(Losses)(lambda losses: losses.totals.errors.nbytes)
sizeof.register(Outcome)(lambda outcome: outcome.n_bytes)
sizeof.register(Forest)(lambda forest: sum(tree.nbytes for tree in forest.trees))


def require_same_release(resources: Resources) -> None:
    if resources.release != release():
        raise ClusterError(
            f"Worker {get_worker().address} has distrf {release()} and the client has "
            f"{resources.release}, so it could grow other trees. Install the same on both."
        )


@contextlib.contextmanager
def worker_engine(resources: Resources) -> Iterator[Engine]:
    """Open an engine for one task. Raises ClusterError if the client has another version."""
    require_same_release(resources)
    handle = resources.handle(on_worker=True)
    arena = new_arena(handle.device, resources.max_memory, memory_limit())
    with arena, open_engine(handle, arena) as engine:
        yield engine


def probe(resources: Resources, plan: Plan) -> Probe | MemoryLimitError:
    """Say what this worker trains on, or raise DeviceError.

    A lack of room is returned, as the table may yet be spread and Dask would log a failure.
    """
    dask_internals.add_plugin(get_worker(), plugin.FitPlugin())
    with worker_engine(resources) as engine:
        try:
            worker_memory.require_table(plan, engine, memory_limit())
        except MemoryLimitError as error:
            return error.with_traceback(None)
        return Probe(engine.name, engine.handle.width, devices.unused_gpu(resources.device))


def load_table(resources: Resources, plan: Plan, *pieces: list[Table]) -> Receipt:
    """Join a row group's pieces into a table, which this worker keeps until the task's key goes."""
    key, handle = get_worker().get_current_task(), resources.handle(on_worker=True)
    site = plugin.sites[key] = Site(new_arena(handle.device, resources.max_memory, memory_limit()))
    with site.held(), open_engine(handle, site.arena) as engine:
        worker_memory.make_room_to_load(plan, engine, memory_limit())
        site.table = ReusableTable([piece for own in pieces for piece in own])
        return _receipt(key, site, engine, plan)


def reuse_table(resources: Resources, plan: Plan, receipt: Receipt) -> Receipt:
    """Prepare an earlier fit's table for `plan`. The table stays under its first key."""
    if (site := plugin.sites.get(receipt.key)) is None:
        raise TableLostError
    with site.held(), open_engine(resources.handle(on_worker=True), site.arena) as engine:
        site.wait_until_alone()
        worker_memory.make_room_to_grow(plan, engine, memory_limit())
        budget.start_again(plan, engine)
        return _receipt(receipt.key, site, engine, plan)


def _receipt(key: Hashable, site: Site, engine: Engine, plan: Plan) -> Receipt:
    assert site.table is not None
    table = site.table.load(engine, plan)
    at_once = engine.tasks_at_once(table, plan.rules)
    return Receipt(key, site.table.checksum(engine), at_once, site.arena.peak, len(table.bins))


def keep(value: Result) -> Result:
    """Return `value` under this task's key: a copy that Dask will not drop as a spare replica."""
    return value


@dataclass(frozen=True)
class Order:
    """One task's share of the work on a table."""

    action: Action
    items: tuple[Any, ...]
    resources: Resources
    seconds_left: float  # lets a task end by itself if its client has frozen


def work(order: Order, receipt: Receipt, common: Any) -> Outcome:
    """Do the order's action to its items, on the receipt's table."""
    site, stop = plugin.sites.get(receipt.key), plugin.stops.get(get_worker().get_current_task())
    if stop is None:
        raise FitCancelledError("The task was cancelled.")
    if site is None:
        raise TableLostError
    started, handle = time.perf_counter(), order.resources.handle(on_worker=True)
    with site.held(), stop.after(order.seconds_left), open_engine(handle, site.arena) as engine:
        assert site.table is not None
        assert site.table.loaded is not None
        results = order.action(engine, site.table.loaded, common, order.items, stop)
    return Outcome(results, time.perf_counter() - started, sizeof(results), site.arena.peak)


def grow(engine: Engine, table: LoadedTable, plan: Plan, trees: Sequence[int], stop: Stop) -> Shard:
    worker_memory.make_room_to_grow(plan, engine, memory_limit())
    shard: Shard = {}
    for batch in steps.grow(engine, table, plan, trees, stop):
        shard |= batch
    return shard


def out_of_bag(
    engine: Engine,
    table: LoadedTable,
    work: Work,
    blocks: Sequence[Block],
    stop: Stop,
) -> dict[Block, Any]:
    found = {}
    for block in blocks:
        stop.check()
        found[block] = work(engine, table, block, stop)
    return found


def acknowledge(
    _engine: Engine, _table: LoadedTable, _common: Any, groups: Sequence[int], _stop: Stop
) -> dict[int, None]:
    """Do nothing. Running this on a group makes some worker load and checksum its table."""
    return dict.fromkeys(groups)
