"""Whether work runs in this process or on a cluster. Dask is imported only for a cluster."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from distrf.engines.forking import delaying_forks
from distrf.engines.stop import Stop
from distrf.errors import ClusterError
from distrf.training.mapping import Mapper
from distrf.training.runner import LocalRunner, Runner
from distrf.training.settings import Resources
from distrf.training.source import Source

if TYPE_CHECKING:
    from distributed import Client


def default_client() -> Client | None:
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return distributed.default_client()
    return None


def choose_client(
    is_lazy: bool, client: Client | None, workers: list[Any] | None = None
) -> Client | None:
    """Return the given client or, for lazy input, Dask's default one if there is one."""
    if client is None and is_lazy:
        client = default_client()
    if client is None and workers is not None:
        raise ValueError("The parameter workers needs a cluster: set client, or pass Dask data.")
    if client is not None and client.asynchronous:
        raise ValueError("fit blocks, so it needs a Client that is not asynchronous.")
    if client is not None and client.status != "running":
        raise ClusterError(f"The client is {client.status}, not connected to a scheduler.")
    return client


def open_runner(
    client: Client | None, workers: list[Any] | None, source: Source, resources: Resources
) -> contextlib.AbstractContextManager[Runner]:
    if client is None:
        return LocalRunner.open(source, resources, Stop())
    with delaying_forks():
        from distrf.cluster import runner

    return runner.open_runner(client, workers, source, resources)


@contextlib.contextmanager
def open_mapper(
    client: Client | None,
    stop: Stop | None = None,
    workers: list[Any] | None = None,
    resources: Resources | None = None,
) -> Iterator[Mapper]:
    if client is None:
        yield Mapper(stop, resources)
        return
    with delaying_forks():
        from distrf.cluster.mapping import ClusterMapper
        from distrf.cluster.session import Session

    with Session(client, workers, stop or Stop()) as session:
        yield ClusterMapper(session, resources)
