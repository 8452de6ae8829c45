"""What a scheduler plugin needs of the scheduler that it runs in, and how a client reaches it."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, NamedTuple

from dask._expr import LLGExpr
from dask._task_spec import Task
from distributed.comm import connect
from distributed.core import send_recv
from distributed.protocol.serialize import Serialized, serialize, to_serialize

_NO_CLIENT = "fire-and-forget"  # wants a task until it has ended


class Load(NamedTuple):
    limit: int  # of its memory; 0 for none
    n_bytes: int  # that its process holds
    is_busy: bool
    takes_tasks: bool  # it is neither paused nor retiring


def worker_loads(scheduler: Any) -> dict[str, Load]:
    return {
        address: Load(
            own.memory_limit,
            own.memory.process,
            len(own.processing) - len(own.long_running) >= own.nthreads,
            own in scheduler.running,
        )
        for address, own in scheduler.workers.items()
    }


async def start_detached_task(
    scheduler: Any,
    key: Hashable,
    function: Callable[[], object],
    worker: str | None = None,
    priority: int = 0,
) -> bool:
    """Submit a task that no client keeps, in the scheduler. Returns whether that took it."""
    graph = LLGExpr({key: Task(key, function)}, _determ_token=uuid.uuid4().hex)
    await scheduler.update_graph(
        client=_NO_CLIENT,
        expr_ser=Serialized(*serialize(to_serialize(graph), on_error="raise")),
        keys={key},
        span_metadata={"collections": []},
        internal_priority={key: 0},
        submitting_task=None,
        annotations={"priority": priority} | ({"workers": [worker]} if worker else {}),
    )
    return key in scheduler.tasks


def drop_detached_task(scheduler: Any, key: Hashable) -> None:
    """Cancel such a task, if it is still there."""
    scheduler.client_releases_keys([key], _NO_CLIENT)


def comm_of(scheduler: Any, client: str) -> Any:
    return getattr(scheduler.client_comms.get(client), "comm", None)


def name_in_certificate(comm: Any) -> str | None:
    """Return the common name of a connection's other end, or None without TLS."""
    certificate = comm.extra_info.get("peercert") if comm else None
    subject = (certificate or {}).get("subject", ())
    return next((value for part in subject for name, value in part if name == "commonName"), None)


@contextlib.asynccontextmanager
async def asking(
    address: str, options: dict[str, Any], seconds: float
) -> AsyncIterator[Callable[[str, dict[str, Any]], Awaitable[Any]]]:
    """Connect, and yield a function that calls a handler. One that is not there answers None."""
    comm = await connect(address, seconds, **options)
    try:
        yield lambda name, arguments: send_recv(comm, op=name, **arguments)
    finally:
        comm.abort()
