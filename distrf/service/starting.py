"""The command lines of Dask and dask-cuda that start our hosts."""

from __future__ import annotations

import importlib.util
import sys
import warnings
from collections.abc import Sequence

import dask
from distributed.comm import get_address_host

from distrf.engines import devices
from distrf.host import LOOPBACK
from distrf.service import preload
from distrf.service.security import is_loopback, read_security, with_protocol

_PLACING = ("--interface", "--listen-address")  # Dask's other ways to say where to listen


def scheduler_command(
    host: str | None, port: int, dashboard: str, more: Sequence[str]
) -> list[str]:
    protocol = "tls" if read_security("scheduler") else "tcp"
    dashboard_host, _, dashboard_port = dashboard.rpartition(":")
    dashboard_host = dashboard_host or LOOPBACK  # where Dask would take every interface
    if not is_loopback(dashboard_host):
        warnings.warn(
            f"The dashboard and the metrics at {dashboard} ask for no certificate or password.",
            stacklevel=2,
        )
    return [
        *_dask("distributed.cli.dask_scheduler", "scheduler", more),
        *_listen_at(host, more),
        *("--protocol", protocol, "--port", str(port)),
        *("--dashboard-address", f"{dashboard_host}:{dashboard_port}"),
        *more,
    ]


def worker_command(address: str, host: str | None, device: str, more: Sequence[str]) -> list[str]:
    """Return the command line that starts a worker for each GPU, or one for all of the CPU."""
    address = with_protocol(address, read_security("worker"))
    if host is None and not _is_placed(more) and not is_loopback(get_address_host(address)):
        raise ValueError(
            f"A worker listens on loopback unless told otherwise, and {address} could not reach "
            "it there. Add --host auto, or --host with an address of this machine."
        )
    module = "dask_cuda.cli" if _uses_dask_cuda(device) else "distributed.cli.dask_worker"
    return [
        *_dask(module, "worker", more),
        address,
        *([] if host == "auto" else _listen_at(host, more)),
        *("--dashboard-address", f"{LOOPBACK}:0"),
        *more,
    ]


def _uses_dask_cuda(device: str) -> bool:
    if device == "cpu":
        return False
    if devices.count_gpus() == 0:
        devices.choose(device)  # refuses "cuda"
        return False
    if importlib.util.find_spec("dask_cuda") is None:
        raise ImportError(
            "This host has a GPU, but dask-cuda is not installed. Install distrf with its cuda12 "
            "or cuda13 extra, or pass --device cpu."
        )
    return True


def _dask(module: str, role: str, more: Sequence[str]) -> list[str]:
    if flags := [word for word in more if word.startswith("--tls-")]:
        raise ValueError(
            f"{flags[0]} is not taken, because Dask can ignore it silently. Give TLS in Dask's "
            "configuration, under distributed.comm.tls."
        )
    # Dask drops the configured preloads when it is given one.
    preloads = [*dask.config.get(f"distributed.{role}.preload"), preload.__name__]
    return [sys.executable, "-m", module, *(f"--preload={name}" for name in preloads)]


def _is_placed(more: Sequence[str]) -> bool:
    return any(word.startswith(_PLACING) for word in more)


def _listen_at(host: str | None, more: Sequence[str]) -> list[str]:
    return [] if host is None and _is_placed(more) else ["--host", host or LOOPBACK]
