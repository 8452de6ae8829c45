"""A client of a running cluster or of a new local one, under the configured TLS settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from distributed import Client

from distrf.cluster.local import local_cluster
from distrf.service.link import Link
from distrf.service.security import for_every_role, read_security


@contextlib.contextmanager
def start_cluster(n_workers: int, device: str) -> Iterator[Client]:
    security = (own := read_security("client")) and for_every_role(own)
    with local_cluster(n_workers, device, security) as cluster, Client(cluster) as client:
        yield client


def connect(address: str) -> Client:
    return Link.to(address).connect(as_default=True)
