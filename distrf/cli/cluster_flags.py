"""The flags that say where a command runs."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from distrf.host import SCHEDULER_VARIABLE

if TYPE_CHECKING:
    from distributed import Client


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


_PANEL = "Where to run"
DeviceOption = Annotated[
    Device, typer.Option(help="auto uses a GPU where there is one.", rich_help_panel=_PANEL)
]


@dataclass(frozen=True)
class ClusterFlags:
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

    @property
    def uses_cluster(self) -> bool:
        return bool(self.workers or self.address)

    def connect(self) -> contextlib.AbstractContextManager[Client | None]:
        """Yield a client, or None to run in this process."""
        if not self.uses_cluster:
            return contextlib.nullcontext()
        from distrf.service.connecting import connect, start_cluster

        return (
            connect(self.address) if self.address else start_cluster(self.workers or 1, self.device)
        )
