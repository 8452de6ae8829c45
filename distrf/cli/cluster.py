"""The options that say where a command runs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer
from distributed import Client

from distrf.cluster.local import local_cluster
from distrf.errors import ClusterError
from distrf.service.security import for_every_role, read_security, with_protocol

SCHEDULER_VARIABLE = "DISTRF_SCHEDULER"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


_PANEL = "Where to run"
DeviceOption = Annotated[
    Device, typer.Option(help="auto uses a GPU where there is one.", rich_help_panel=_PANEL)
]


@dataclass(frozen=True)
class Place:
    device: DeviceOption = Device.AUTO
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Start a local cluster of N workers: one for each GPU, where there are GPUs.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help=f"Use a running cluster, which can read DATA. Or set {SCHEDULER_VARIABLE}.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise ValueError("Give --workers or --scheduler, not both.")

    @property
    def address(self) -> str | None:
        return (
            None if self.workers else self.scheduler or os.environ.get(SCHEDULER_VARIABLE) or None
        )

    @contextlib.contextmanager
    def connect(self) -> Iterator[Client | None]:
        """Yield a client, or None to run in this process."""
        if self.address:
            with connect(self.address) as client:
                yield client
        elif self.workers:
            security = (own := read_security("client")) and for_every_role(own)
            with local_cluster(self.workers, self.device, security) as cluster:  # noqa: SIM117
                with Client(cluster) as client:
                    yield client
        else:
            yield None


def connect(address: str) -> Client:
    security = read_security("client")
    address = with_protocol(address, security)
    try:
        return Client(address, security=security)
    except OSError as error:
        other = "does not accept this client's certificate" if security else "asks for TLS"
        raise ClusterError(f"No scheduler answers at {address}, or it {other}. {error}") from error
