"""`distrf scheduler` and `distrf worker`, which become Dask's or dask-cuda's own processes."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from distrf.cli.cluster_flags import Device
from distrf.host import LOOPBACK, SCHEDULER_VARIABLE

MoreArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[-- OPTION...]", help="Passed on to Dask.")
]
PASSES_ON = {"ignore_unknown_options": True}


def scheduler(
    more: MoreArgument = None,
    host: Annotated[
        str | None, typer.Option(help=f"Where to listen; {LOOPBACK} by default.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8786,
    dashboard_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Of the dashboard and of /metrics.")
    ] = f"{LOOPBACK}:8787",
    state_dir: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Keep jobs here, so that they outlive a restart."),
    ] = None,
) -> None:
    """Run a Dask scheduler that queues jobs and keeps track of them."""
    from distrf.service.starting import scheduler_command, scheduler_variables

    command = scheduler_command(host, port, dashboard_address, more or [])
    os.execve(command[0], command, os.environ | scheduler_variables(state_dir))


def worker(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", envvar=SCHEDULER_VARIABLE, help="The scheduler's.")
    ],
    more: MoreArgument = None,
    host: Annotated[
        str | None,
        typer.Option(help=f"Where to listen: {LOOPBACK}, or auto for the way to the scheduler."),
    ] = None,
    device: Annotated[Device, typer.Option(help="auto uses GPUs if there are any.")] = Device.AUTO,
) -> None:
    """Run a worker for each GPU, or one for the CPU's cores. It joins when kernels are ready."""
    from distrf.service.starting import worker_command

    if address.startswith("-"):
        raise ValueError("Give the scheduler's address first, and then the options for Dask.")
    command = worker_command(address, host, device.value, more or [])
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == Device.CPU else {}
    os.execve(command[0], command, os.environ | hidden)
