"""The command lines of Dask and dask-cuda that start our hosts."""

from __future__ import annotations

import importlib.util
import sys
import warnings
from collections.abc import Sequence

import dask
from distributed.comm import get_address_host

from distrf import locations
from distrf.engines import devices
from distrf.host import LOOPBACK
from distrf.service import preload
from distrf.service.plugin import STATE_FOLDER
from distrf.service.queueing import Limits
from distrf.service.security import is_loopback, read_security, with_protocol
from distrf.service.store import Store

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
        *(sys.executable, "-m", "distributed.cli.dask_scheduler"),
        *_preloads("scheduler", more),
        *_listen_at(host, more),
        *("--protocol", protocol, "--port", str(port)),
        *("--dashboard-address", f"{dashboard_host}:{dashboard_port}"),
        *more,
    ]


def scheduler_variables(state_folder: str | None) -> dict[str, str]:
    """Return what to add to the scheduler's environment. Refuse settings that would stop it."""
    Limits.configured()
    if state_folder == "":
        raise ValueError("--state-dir needs the name of a folder.")
    if not (folder := state_folder or dask.config.get(*STATE_FOLDER)):
        return {}
    if locations.is_url(str(folder)):
        raise ValueError(f"Jobs are kept on a disk, not at {locations.shown(folder)}.")
    Store(folder := locations.absolute(str(folder))).close()
    return {"DASK_DISTRF__STATE_DIR": folder}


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
        *(sys.executable, "-m", "distrf.service.rejoining", address, module),
        *_preloads("worker", more),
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


def _preloads(role: str, more: Sequence[str]) -> list[str]:
    if flags := [word for word in more if word.startswith("--tls-")]:
        raise ValueError(
            f"{flags[0]} is not taken, because Dask can ignore it silently. Give TLS in Dask's "
            "configuration, under distributed.comm.tls."
        )
    # Dask drops the configured preloads when it is given one.
    preloads = [*dask.config.get(f"distributed.{role}.preload"), preload.__name__]
    return [f"--preload={name}" for name in preloads]


def _is_placed(more: Sequence[str]) -> bool:
    return any(word.startswith(_PLACING) for word in more)


def _listen_at(host: str | None, more: Sequence[str]) -> list[str]:
    return [] if host is None and _is_placed(more) else ["--host", host or LOOPBACK]
