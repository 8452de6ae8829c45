"""Everything that relies on more than Dask's documented interface.

A new release of Dask can break only this package. tests/cluster/test_dask_internals.py says how.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import re
import warnings
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from typing import Any

import distributed.client
from distributed import Client, Future, LocalCluster, Worker, WorkerPlugin, rejoin, secede
from distributed.client import ClosedClientError
from distributed.utils import set_thread_state, thread_state
from distributed.worker import get_data_from_worker

# What a client raises when it has lost its scheduler.
CONNECTION_ERRORS = OSError, RuntimeError, ClosedClientError


_REORDERING = re.compile(r"shuffle|hashjoin|(^|-)sample-")
_is_submitting = contextvars.ContextVar("is_submitting", default=False)


def start_on_loop(
    node: Client | Worker, coroutine: Coroutine[Any, Any, Any]
) -> concurrent.futures.Future[Any]:
    """Start a coroutine on a client's or a worker's event loop, from another thread.

    It gets an empty context. In a task's context, `scatter` ignores the worker that it is given.
    """
    loop = node.loop.asyncio_loop
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, coroutine, loop)


@contextlib.contextmanager
def outside_worker_pool() -> Iterator[None]:
    """In a task, let the worker run other tasks during the block. Elsewhere, do nothing."""
    has_left = False
    if getattr(thread_state, "key", None) and not getattr(thread_state, "actor", False):
        # KeyError: it has left already. AttributeError: the pool is not Dask's own.
        with contextlib.suppress(KeyError, AttributeError):
            secede()
            has_left = True
    try:
        yield
    finally:
        if has_left:
            with contextlib.suppress(RuntimeError):  # the worker has shut its pool down
                rejoin()


@contextlib.contextmanager
def submitting() -> Iterator[None]:
    """Change two things about the graphs that this thread submits in the block.

    They take their turn like any client's. Dask would rank what a task submits with that task and
    run it last in, first out, so that one fit starves another.

    Dask does not warn that they are large. A sample or a forest belongs in the graph, since
    scattered data is lost with its worker.
    """
    distributed.client.warnings = _CLIENT_WARNINGS
    token = _is_submitting.set(True)
    try:
        with set_thread_state(key=None):
            yield
    finally:
        _is_submitting.reset(token)


class _ClientWarnings:
    """`warnings` as Dask's client sees it: the same, less one warning within `submitting`.

    A filter, or Dask's own threshold, would change every thread of the process.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)

    def warn(self, message: Any, category: Any = None, stacklevel: int = 1, **more: Any) -> None:
        if not (_is_submitting.get() and str(message).startswith("Sending large graph")):
            warnings.warn(message, category, stacklevel + 1, **more)


_CLIENT_WARNINGS = _ClientWarnings()


async def last_heartbeats(client: Client) -> dict[str, float]:
    """Return when the scheduler last heard from each worker, by the scheduler's clock."""
    workers = (await client.scheduler.identity(n_workers=-1))["workers"]
    return {address: worker["last_seen"] for address, worker in workers.items()}


async def fetch_alone(future: Future) -> Any:
    """Fetch a result in a request of its own, so that no frozen worker's result holds it up."""
    await future.exception()
    if future.status == "finished":
        found = await _fetch_directly(future) or await _fetch_through_scheduler(future)
        if future.key in found:
            return found[future.key]
    return await future  # raises the task's error, or waits for a lost result


async def _fetch_directly(future: Future) -> dict[Any, Any]:
    """Fetch from the worker, which is twice as fast, if the client is known to reach workers."""
    client = future.client
    if client.direct_to_workers or isinstance(client.cluster, LocalCluster):
        holders = await client.scheduler.who_has(keys=[future.key])
        for worker in holders.get(future.key, ())[:1]:
            with contextlib.suppress(OSError):
                answer = await get_data_from_worker(client.rpc, [future.key], worker)
                return answer.get("data", {})
    return {}


async def _fetch_through_scheduler(future: Future) -> dict[Any, Any]:
    return (await future.client.scheduler.gather(keys=[future.key])).get("data", {})


async def scatter(client: Client, key: str, value: object, worker: str) -> Future:
    """Send a value to a worker. Raises KeyError or OSError if that worker has left."""
    try:
        return (await client.scatter({key: value}, [worker]))[key]
    except KeyError:
        # If it left just after taking the value, the scheduler keeps a key that no client wants,
        # and so none can release. Submitting a task under that key makes this client want it.
        client.submit(int, key=key).release()
        raise


async def call_handler(client: Client, name: str, /, **arguments: Any) -> Any:
    """Call a handler that a plugin has added to the scheduler."""
    return await getattr(client.scheduler, name)(**arguments)


def add_plugin(worker: Worker, plugin: WorkerPlugin) -> None:
    """From a task, add a plugin unless it is there. `register_plugin` waits for frozen workers."""

    async def add() -> None:
        if plugin.name not in worker.plugins:
            await worker.plugin_add(plugin, plugin.name)

    start_on_loop(worker, add()).result()


def spillable_bytes(worker: Worker) -> int:
    """Return the size of the results in a worker's memory that it is able to move to disk."""
    return int(getattr(getattr(worker.data, "fast", None), "total_weight", 0))


def spill(worker: Worker, is_enough: Callable[[], bool]) -> None:
    """From a task, move results to disk, the least recently used first, until `is_enough()`."""

    async def spill_one() -> bool:
        return bool(spillable_bytes(worker)) and worker.data.evict() != -1

    while not is_enough() and start_on_loop(worker, spill_one()).result():
        pass


def empty_like(collection: Any) -> Any:
    """Return a frame or an array with no rows, of the type of a collection's partitions."""
    return collection._meta


def common_frame(collections: list[Any]) -> Any:
    """Return the Dask frame of which all these are plain selections of columns, or None."""
    import dask.dataframe as dd

    parents = [_selected_from(getattr(collection, "expr", None)) for collection in collections]
    if any(parent is None for parent in parents) or len({own._name for own in parents}) > 1:
        return None
    return dd.dask_expr.new_collection(parents[0])


def _selected_from(expression: Any) -> Any:
    import dask.dataframe as dd

    if not isinstance(expression, dd.dask_expr._expr.Expr):
        return None
    while type(expression).__name__ in ("Projection", "Drop") and expression.frame.ndim == 2:
        expression = expression.frame
    return expression if expression.ndim == 2 else None


def reordering_tasks(array: Any) -> set[str]:
    """Return the names of the shuffles, joins and samples of a frame that an array comes from."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in array.__dask_graph__()}
    from_a_frame = any(re.search(r"(^|-)values-", name) for name in names)
    return {name for name in names if from_a_frame and _REORDERING.search(name)}


def is_cancelled(worker: Worker, key: Hashable) -> bool:
    """Whether Dask has let go of a task that is still running."""
    return getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled"


def task_context() -> Callable[[], None]:
    """Return a function that joins another thread to this task, so `get_worker` works there."""
    state = dict(vars(thread_state))
    return lambda: vars(thread_state).update(state)


def futures_of(client: Client, keys: Iterable[Hashable]) -> dict[Hashable, Future]:
    """Return a future for each of these keys that the client holds."""
    return {key: Future(key, client) for key in keys if key in client.futures}
