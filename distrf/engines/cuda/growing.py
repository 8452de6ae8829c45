"""Size batches to the memory that there is, and deal them to the handle's streams."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Generator, Iterator, Sequence

import cupy

from distrf.engines.arena import Spaces, forget_frames
from distrf.engines.cuda import launching
from distrf.engines.cuda.arena import DeviceArena
from distrf.engines.cuda.batch import AT_ONCE, Grower, config_here
from distrf.engines.cuda.geometry import KernelConfig
from distrf.engines.cuda.table import transposed
from distrf.engines.cuda.workspace import Sizes, Workspace
from distrf.engines.engine import TREE_ADVICE, Shard
from distrf.engines.handle import Handle
from distrf.engines.rules import LoadedTable, Rules, Shape
from distrf.engines.stop import Stop
from distrf.errors import MemoryLimitError
from distrf.table.arrays import DeviceArray
from distrf.table.tiles import runs
from distrf.table.weights import BALANCING_BYTES

BATCH_POSITIONS = 1 << 25  # more gains little, and takes memory from others on the GPU
# On a table that outgrows L2, the trees of a batch share each window of it, so more pay.
ORDERED_POSITIONS = 1 << 27
BATCH_GATHERS = 1 << 30  # of one level, so that the first trees come soon
LEAST_POSITIONS = 1 << 22  # a smaller batch costs more in launches than another stream gains
BATCH_TREES = 4096
LAST_BATCH_SHARE = 0.4  # of another's trees; the one before must have time to come down
POLL_SECONDS = 0.02
MEMORY_SHARE = 0.9  # the rest is for the pool's rounding and for what the caller does with trees
MIXED_SHARE = 0.25  # of leaves that are expected to need a row of class shares


def grow(
    grower: Grower, trees: Sequence[int], stop: Stop, handle: Handle, arena: DeviceArena
) -> Generator[Shard, None, None]:
    n_done, room = 0, math.inf
    while n_done < len(trees):
        batch_size, at_once = _fit_batches(grower, len(trees) - n_done, handle.width, arena, room)
        shards = _deal(grower, trees[n_done:], batch_size, at_once, stop, handle, arena)
        try:
            with contextlib.closing(shards):
                for shard in shards:
                    n_done += len(shard)
                    yield shard
        except MemoryLimitError as error:  # leaves took more than planned, or another process did
            if batch_size == at_once == 1:
                raise
            forget_frames(error)
            room = at_once * _bytes_for(grower, batch_size) // 2


def columns(table: LoadedTable, rules: Rules, arena: DeviceArena) -> DeviceArray | None:
    """Return a column-major copy of the table, or None if it is unneeded or room is short."""
    if not config_here(table.shape, rules, True).reads_columns:
        return None
    if arena.room() >= 2 * (table.bins.size + batch_bytes(table.shape, rules, 1, True)):
        return transposed(table)
    return None


def _deal(
    grower: Grower,
    trees: Sequence[int],
    batch_size: int,
    at_once: int,
    stop: Stop,
    handle: Handle,
    arena: DeviceArena,
) -> Generator[Shard, None, None]:
    def new_space(n_trees: int) -> Workspace:
        return Workspace(Sizes(grower.config, grower.rules, n_trees))

    spaces = Spaces(lambda: new_space(batch_size), at_once)
    is_one_round = len(trees) <= batch_size * at_once
    batches = (
        _tapered(trees, at_once)
        if is_one_round
        else [trees[run] for run in runs(len(trees), batch_size)]
    )
    turns = Turns()

    def grow_batch(lane: int, number: int, stop: Stop) -> Shard:
        own, turn = batches[number], turns.take(number, stop) if is_one_round else AT_ONCE
        with cupy.cuda.using_allocator(arena.allocate), contextlib.ExitStack() as held:
            space = new_space(len(own)) if is_one_round else held.enter_context(spaces.borrow())
            held.callback(launching.wait)  # another stream may get the workspace's memory next
            return grower.grow(own, space, handle.stagings[lane], stop, turn)

    launching.wait()
    try:
        if len(batches) == 1:
            yield from handle.map(lambda lane, number: grow_batch(lane, number, stop), [0])
        else:
            yield from handle.deal(grow_batch, range(len(batches)), stop)
    finally:
        spaces.clear()
        arena.trim()


def _tapered(trees: Sequence[int], n_batches: int) -> list[Sequence[int]]:
    """The GPU has nothing to do while the last batch comes down, so that one is smaller."""
    size = len(trees) / (n_batches - 1 + LAST_BATCH_SHARE)
    starts = sorted({*(int(size * number) for number in range(n_batches)), len(trees)})
    return [trees[start:stop] for start, stop in itertools.pairwise(starts)]


class Turns:
    """Batches finish in order, so that each comes down while the next has the GPU."""

    def __init__(self) -> None:
        self._n_done, self._changed = 0, threading.Condition()
        self._ended = cupy.cuda.Event(disable_timing=True)  # the last turn's kernels

    @contextlib.contextmanager
    def take(self, number: int, stop: Stop) -> Iterator[None]:
        """The block's kernels follow the last turn's. If an earlier batch fails, `stop` is set."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._n_done == number, POLL_SECONDS):
                stop.check()
        stream = cupy.cuda.get_current_stream()
        stream.wait_event(self._ended)
        yield
        self._ended.record(stream)
        with self._changed:
            self._n_done += 1
            self._changed.notify_all()


def batch_bytes(shape: Shape, rules: Rules, n_trees: int, has_columns: bool = False) -> int:
    return _batch_bytes(config_here(shape, rules, has_columns), shape, rules, n_trees)


def _batch_bytes(config: KernelConfig, shape: Shape, rules: Rules, n_trees: int) -> int:
    sizes = Sizes(config, rules, n_trees)
    n_mixed = sizes.n_leaves * (1 if rules.n_outputs > 1 else MIXED_SHARE)
    balancing = (4 * n_trees + BALANCING_BYTES) * shape.n_rows * rules.balance_draws
    return int((sizes.total + n_mixed * 4 * rules.width + balancing) / MEMORY_SHARE)


def _bytes_for(grower: Grower, n_trees: int) -> int:
    return _batch_bytes(grower.config, grower.table.shape, grower.rules, n_trees)


def _fit_batches(
    grower: Grower, n_trees: int, n_streams: int, arena: DeviceArena, most_bytes: float
) -> tuple[int, int]:
    """Return the trees in a batch, and how many batches may be in memory at once."""
    need = functools.cache(functools.partial(_bytes_for, grower))
    arena.trim()
    arena.require(need(1), "one tree's workspace", TREE_ADVICE)
    room = int(min(arena.room(), most_bytes))
    geometry = grower.config.geometry
    worthwhile = n_trees * geometry.span // LEAST_POSITIONS
    at_once = max(1, min(n_streams, n_trees, worthwhile, room // need(1)))

    positions = ORDERED_POSITIONS if geometry.order_chunks else BATCH_POSITIONS
    if not grower.is_sparse:  # whose trees each keep only a few blocks busy
        positions = min(positions, BATCH_GATHERS // grower.rules.max_features)
    most = max(1, min(BATCH_TREES, positions // geometry.span, -(-n_trees // at_once)))
    if need(most) > room // at_once:
        most = max(1, bisect.bisect(range(1, most), room // at_once, key=need))
    n_rounds = -(-n_trees // (most * at_once))
    return -(-n_trees // (n_rounds * at_once)), at_once
