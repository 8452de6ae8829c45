"""What workers run on their shares. A share stays in `plugin.sites`, under its opener's key."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from distrf.cluster import dask_internals, plugin, tasks, worker_memory
from distrf.cluster.plugin import Site, TableLostError
from distrf.cluster.reading_tasks import Allowance
from distrf.engines import devices
from distrf.engines.arena import Arena, forget_frames, kept_rows
from distrf.engines.counting import NodeRows, Root, Route
from distrf.engines.engine import Engine
from distrf.engines.opening import new_arena, open_engine
from distrf.engines.stop import Stop
from distrf.errors import DeviceError, FitCancelledError, MemoryLimitError
from distrf.forest.trees import Tree
from distrf.host import memory_limit
from distrf.table.binned import Table
from distrf.training.bundle import Bundle
from distrf.training.passes import Expected
from distrf.training.plan import Plan
from distrf.training.settings import Resources
from distrf.training.streaming import actions
from distrf.training.streaming.actions import Action, Gathered
from distrf.training.streaming.share import Group, Piece, Share
from distrf.training.streaming.sizes import Sizes

FAULTS = DeviceError, MemoryLimitError, TableLostError


class HolderError(Exception):
    """A worker has lost its share or cannot go on. Its arguments are its address and the cause."""


class TooManyRowsError(Exception):
    """A worker has more of a round's rows than it may send, as where the table is sorted."""


@dataclass(frozen=True)
class Access:
    """How a task reaches its worker's share."""

    key: Hashable
    resources: Resources
    lots: tuple[int, ...] = ()
    seconds_left: float | None = None  # lets a task end by itself if its client has frozen


class Opened(NamedTuple):
    device: str
    unused_gpu: str | None
    sizes: Sizes


class Held(NamedTuple):
    """A lot that a worker has taken."""

    worker: str
    n_rows: int
    placement: str  # of all that the worker holds


class Done(NamedTuple):
    result: Any
    seconds: float
    peak_bytes: int


def add_plugin() -> None:
    dask_internals.add_plugin(get_worker(), plugin.FitPlugin())


def open_share(resources: Resources, _after_plugin: None) -> None:
    """Make room for a share, which lasts until this task's key goes."""
    worker = get_worker()
    tasks.require_same_release(resources)
    worker_memory.trim_heap()
    # What Dask can spill counts as free, and so do the rows that are kept until they are binned.
    limit = memory_limit() + max(0, dask_internals.spillable_bytes(worker) - kept_rows.own_bytes)
    with _blaming_this_worker():
        arena = new_arena(devices.choose(resources.device), resources.max_memory, limit)
        site = plugin.sites[worker.get_current_task()] = Site(arena)
        with site.held():
            host = arena if arena.place == "host" else Arena(None, limit)
            site.share = Share(arena, host, Path(worker.local_directory), on_worker=True)


def prepare(access: Access, n_bytes: int, n_neighbours: int, plan: Plan, _opened: None) -> Opened:
    """Begin a fit, in which each of the workers of this host expects `n_bytes` more of pieces."""
    with _using(access, is_new=True) as (share, engine):
        assert engine.arena is not None
        engine.arena.peak = engine.arena._used_bytes()
        sizes = share.prepare(engine, plan)
        share.require_disk(n_bytes, n_neighbours)
        return Opened(engine.name, devices.unused_gpu(access.resources.device), sizes)


def bin_lot(
    bundle: Bundle,
    allowance: Allowance,
    expected: Mapping[int, Expected],
    plan: Plan,
    accesses: Mapping[str, Access],
) -> Held | HolderError | None:
    """Bin a bundle into the share of the worker that Dask chose, or return None if it has none."""
    if (access := accesses.get(get_worker().address)) is None:
        return None
    try:
        with _using(access) as (share, engine):
            pieces = share.bin(engine, bundle, allowance.threads(), plan, expected)
            return _take(share, min(expected), pieces)
    except HolderError as error:  # which must not stop the other workers' lots
        forget_frames(error)
        return error


def hold_lot(access: Access, lot: int, tables: Sequence[tuple[int, Table]]) -> Held:
    """Keep pieces that the client has binned, each with its row group."""
    with _using(access) as (share, _):
        return _take(share, lot, [share.keep(group, table) for group, table in tables])


def _take(share: Share, lot: int, pieces: list[Piece]) -> Held:
    share.lots[lot] = pieces
    return Held(get_worker().address, sum(len(own.rows) for own in pieces), share.placement)


def act(
    access: Access,
    action: Action,
    group: Group,
    arguments: tuple[Any, ...],
    plan: Plan,
    *large: Any,
) -> Done:
    started = time.perf_counter()
    with _using(access) as (share, engine), _stopping(access) as stop:
        found = action(share.pieces(engine, plan, group, access.lots, stop), *large, *arguments)
        return _done(found, started, engine)


def gather(
    access: Access, group: Group, routes: Sequence[Route], plan: Plan
) -> list[list[NodeRows]]:
    """Return the parts of each slot's rows, for one route after another."""
    firsts = [0, *itertools.accumulate(route.n_slots for route in routes)]
    by_slot: list[list[NodeRows]] = [[] for _ in range(firsts[-1])]
    with _using(access) as (share, engine), _stopping(access) as stop:
        pieces, n_bytes = share.pieces(engine, plan, group, access.lots, stop), 0
        for index, found in actions.gather(pieces, routes):
            for slot, rows in enumerate(found, firsts[index]):
                by_slot[slot] += [rows] * (len(rows.counts) > 0)
                n_bytes += sum(array.nbytes for array in rows)
            if n_bytes > share.sizes.moved_bytes:
                by_slot.clear()
                raise TooManyRowsError
    return by_slot


def pick(slots: Sequence[int], by_slot: list[list[NodeRows]]) -> list[list[NodeRows]]:
    """Return what one worker is to fetch of another's gathered rows."""
    return [by_slot[slot] for slot in slots]


def finish(
    access: Access, nodes: Sequence[tuple[Root, int]], plan: Plan, *picked: list[list[NodeRows]]
) -> Done:
    """Grow subtrees from their roots, their numbers of rows, and each holder's parts of them."""
    started, gathered = time.perf_counter(), []
    for (root, n_rows), *by_holder in zip(nodes, *picked, strict=True):
        gathered.append(Gathered(root, n_rows, itertools.chain(*by_holder)))
    with _using(access) as (share, engine), _stopping(access) as stop:
        with share.host.holding(2 * share.sizes.moved_bytes):
            trees: list[Tree] = actions.finish(engine, plan, share.sizes, gathered, stop)
        return _done(trees, started, engine)


def _done(result: Any, started: float, engine: Engine) -> Done:
    assert engine.arena is not None
    return Done(result, time.perf_counter() - started, engine.arena.peak)


@contextlib.contextmanager
def _using(access: Access, is_new: bool = False) -> Iterator[tuple[Share, Engine]]:
    """A share has one task at a time, so by default that has as many threads as its worker."""
    resources = access.resources
    resources = replace(resources, n_jobs=resources.n_jobs or get_worker().state.nthreads)
    with _blaming_this_worker():
        if (site := plugin.sites.get(access.key)) is None:
            raise TableLostError
        with site.held(), open_engine(resources.handle(on_worker=True), site.arena) as engine:
            share = site.share  # which Dask has opened again, empty, if the worker has come back
            if not (
                share and (share.is_prepared or is_new) and share.lots.keys() >= {*access.lots}
            ):
                raise TableLostError
            yield share, engine


@contextlib.contextmanager
def _stopping(access: Access) -> Iterator[Stop]:
    if (stop := plugin.stops.get(get_worker().get_current_task())) is None:
        raise FitCancelledError("The task was cancelled.")
    with stop.after(access.seconds_left):
        yield stop


@contextlib.contextmanager
def _blaming_this_worker() -> Iterator[None]:
    """Dask passes a task's error on to the tasks that wait for it, which are on other workers."""
    try:
        yield
    except FAULTS as error:
        raise HolderError(get_worker().address, error) from None
