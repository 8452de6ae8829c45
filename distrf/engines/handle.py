"""Handles: a thread's execution resources on one device, built once and cached."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import numbers
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from distrf.engines import devices
from distrf.engines.arena import forget_frames
from distrf.engines.forking import at_fork, delaying_forks
from distrf.engines.stop import Stop

if TYPE_CHECKING:
    from distrf.engines.cuda.staging import Staging

MOST_WIDTH = 1024
CACHED_HANDLES = 32  # in a process; more than the threads of a large worker

Item = TypeVar("Item")
Result = TypeVar("Result")


class Handle:
    """`width` threads and, on a GPU, a stream and a pinned staging buffer for each of them.

    Get one from `get_handle`. Its resources are freed when the last reference to it goes, so
    eviction from the cache cannot close one that is in use.

    Attributes
    ----------
    device : "cpu" or "cuda"
    width : the number of threads, and of streams
    streams : the CuPy streams; empty on the CPU
    """

    def __init__(self, device: str, width: int) -> None:
        self.device = device
        self.width = width
        self.stagings: tuple[Staging, ...] = ()
        make_threads: Callable[[int, str], concurrent.futures.Executor]
        make_threads = concurrent.futures.ThreadPoolExecutor
        if device == "cuda":
            with delaying_forks():
                from distrf.engines.cuda import gpus, staging

            self.stagings, make_threads = staging.make_stagings(width), gpus.thread_pool
        self._threads = make_threads(width, f"distrf-{device}")
        self._free_lanes: queue.LifoQueue[int] = queue.LifoQueue()
        for lane in reversed(range(width)):
            self._free_lanes.put(lane)

    @property
    def streams(self) -> tuple[Any, ...]:
        return tuple(staging.stream for staging in self.stagings)

    def deal(
        self, work: Callable[[int, Item, Stop], Result], items: Iterable[Item], stop: Stop
    ) -> Generator[Result, None, None]:
        """Yield `work(lane, item, stop)` for each item, in order, from the handle's threads.

        A lane is a number below `width` that no other running call has; on a GPU its stream is
        current. However this generator ends, no call is still running afterwards.
        """
        running: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        with stop.child() as own_stop:
            try:
                for item in items:
                    running.append(self._threads.submit(self._run, work, item, own_stop))
                    if len(running) > 2 * self.width:
                        yield running[0].result()
                        running.popleft()
                while running:
                    yield running[0].result()
                    running.popleft()
            finally:
                own_stop.set()
                concurrent.futures.wait(running)
                while running:  # a failed call's frames would hold its arrays in a cycle
                    forget_frames(running.pop().exception())

    def map(self, work: Callable[[int, Item], Result], items: Iterable[Item]) -> list[Result]:
        """As `deal`, for short work. What one thread would do runs in this one."""
        items = list(items)
        if len(items) == 1 or self.width == 1:
            with self._lane() as lane:
                return [work(lane, item) for item in items]
        return list(self.deal(lambda lane, item, _: work(lane, item), items, Stop()))

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """As `map`, for work on the host. A GPU's handle has more threads for it than streams."""
        items = list(items)
        if len(items) == 1:
            return [work(items[0])]
        threads = self.stagings[0].copiers if self.stagings else self._threads
        return list(threads.map(work, items))

    def _run(self, work: Callable[[int, Item, Stop], Result], item: Item, stop: Stop) -> Result:
        stop.check()
        with self._lane() as lane:
            return work(lane, item, stop)

    @contextlib.contextmanager
    def _lane(self) -> Iterator[int]:
        lane = self._free_lanes.get()
        try:
            with self.stagings[lane].current() if self.stagings else contextlib.nullcontext():
                yield lane
        finally:
            self._free_lanes.put(lane)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Handle cannot be pickled or copied: its streams and threads belong to this "
            "process. Send n_streams, and call get_handle() where the work runs."
        )

    def __repr__(self) -> str:
        return f"Handle(device={self.device!r}, width={self.width})"


_cache: collections.OrderedDict[tuple[threading.Thread, str, int, int], Handle]
_cache = collections.OrderedDict()
_cache_lock = threading.Lock()


def get_handle(device: str, width: int) -> Handle:
    """Return this thread's handle for a device, building it on first use.

    Parameters
    ----------
    device : "cpu", "cuda" or "auto"
        "cuda" is CuPy's current GPU, and raises DeviceError if that cannot be used.
    width : int
        The number of CUDA streams, or of CPU threads.
    """
    if (
        isinstance(width, bool)
        or not isinstance(width, numbers.Integral)
        or not 1 <= width <= MOST_WIDTH
    ):
        raise ValueError(f"A handle's width must be from 1 to {MOST_WIDTH}, not {width!r}.")
    device = devices.choose(device)
    key = threading.current_thread(), device, devices.ordinal(device), int(width)
    with _cache_lock:
        handle = _cache.pop(key, None)
    handle = handle or Handle(device, int(width))
    with _cache_lock:
        _cache[key] = handle
        for ended in [other for other in _cache if not other[0].is_alive()]:
            del _cache[ended]
        while len(_cache) > CACHED_HANDLES:
            _cache.popitem(last=False)
    return handle


def _forget_handles() -> None:
    """A forked child has its parent's handles but none of their threads."""
    global _cache_lock
    _cache_lock = threading.Lock()
    _cache.clear()


at_fork(after_in_child=_forget_handles)
