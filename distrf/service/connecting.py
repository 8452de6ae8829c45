"""A client of a running cluster or of a new local one, under the configured TLS settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from distributed import Client

from distrf.cluster.local import local_cluster
from distrf.errors import ClusterError
from distrf.service.security import for_every_role, read_security, with_protocol


@contextlib.contextmanager
def start_cluster(n_workers: int, device: str) -> Iterator[Client]:
    security = (own := read_security("client")) and for_every_role(own)
    with local_cluster(n_workers, device, security) as cluster, Client(cluster) as client:
        yield client


def connect(address: str) -> Client:
    security = read_security("client")
    address = with_protocol(address, security)
    try:
        return Client(address, security=security)
    except OSError as error:
        other = "does not accept this client's certificate" if security else "asks for TLS"
        raise ClusterError(f"No scheduler answers at {address}, or it {other}. {error}") from error
