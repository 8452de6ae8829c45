"""Everything that relies on more than Dask's documented interface.

A new release of Dask can break only this module, and tests/cluster/test_dask_internals.py says how.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import re
from collections.abc import Coroutine, Hashable
from typing import Any

from distributed import Client, Future, LocalCluster, Worker, WorkerPlugin
from distributed.client import ClosedClientError
from distributed.worker import get_data_from_worker

# What a client raises when it has lost its scheduler.
CONNECTION_ERRORS = OSError, RuntimeError, ClosedClientError

_REORDERING = re.compile(r"shuffle|hashjoin|(^|-)sample-")


def start_on_loop(
    node: Client | Worker, coroutine: Coroutine[Any, Any, Any]
) -> concurrent.futures.Future[Any]:
    """Start a coroutine on a client's or a worker's event loop, from another thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, node.loop.asyncio_loop)


async def fetch_alone(future: Future) -> Any:
    """Fetch a result in a request of its own, so that no frozen worker's result holds it up."""
    await future.exception()
    if future.status == "finished":
        found = await _fetch_directly(future) or await _fetch_through_scheduler(future)
        if future.key in found:
            return found[future.key]
    return await future  # raises the task's error, or waits for a lost result


async def _fetch_directly(future: Future) -> dict[Any, Any]:
    """Twice as fast, but in general a client cannot reach the workers."""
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


async def call_handler(client: Client, name: str, /, **arguments: Any) -> Any:
    """Call a handler that a plugin has added to the scheduler."""
    return await getattr(client.scheduler, name)(**arguments)


def add_plugin(worker: Worker, plugin: WorkerPlugin) -> None:
    """From a task, add a plugin unless it is there. `register_plugin` waits for frozen workers."""

    async def add() -> None:
        if plugin.name not in worker.plugins:
            await worker.plugin_add(plugin, plugin.name)

    start_on_loop(worker, add()).result()


def memory_limit(worker: Worker) -> int | None:
    return worker.memory_manager.memory_limit or None


def worker_running(scheduler: Any, key: Hashable) -> str:
    """Return the address of the worker that has been given a task."""
    return scheduler.tasks[key].processing_on.address


def drop_detached_task(scheduler: Any, key: Hashable) -> None:
    """Cancel a task that `fire_and_forget` keeps."""
    scheduler.client_releases_keys([key], "fire-and-forget")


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
