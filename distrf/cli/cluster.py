"""The options that say where a command runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer
from distributed import Client

from distrf.cluster.local import local_cluster
from distrf.errors import ClusterError


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


_PANEL = "Where to run"
DeviceOption = Annotated[
    Device, typer.Option(help="auto uses a GPU where there is one.", rich_help_panel=_PANEL)
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Start a local cluster of N workers: one for each GPU, where there are GPUs.",
        rich_help_panel=_PANEL,
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Use a running cluster, whose workers must be able to read DATA.",
        rich_help_panel=_PANEL,
    ),
]


@contextlib.contextmanager
def connect(workers: int | None, scheduler: str | None, device: Device) -> Iterator[Client | None]:
    """Yield a client, or None to run in this process."""
    if workers is not None and scheduler is not None:
        raise ValueError("Give --workers or --scheduler, not both.")
    if workers is not None:
        with local_cluster(workers, device) as cluster, Client(cluster) as client:
            yield client
    elif scheduler is not None:
        try:
            client = Client(scheduler)
        except OSError as error:
            raise ClusterError(f"No scheduler answers at {scheduler}: {error}") from error
        with client:
            yield client
    else:
        yield None
