"""What a scheduler or a worker does as it starts: `--preload distrf.service.preload`."""

from __future__ import annotations

import asyncio
import importlib
import logging
import subprocess
import sys
from typing import Any

from distributed import Scheduler
from distributed.comm import get_address_host, parse_address

from distrf.engines import devices, warming
from distrf.service.plugin import JobsPlugin
from distrf.service.security import is_loopback

logger = logging.getLogger("distributed.distrf")  # under Dask's, so that it is shown as they are


async def dask_setup(server: Any) -> None:
    if isinstance(server, Scheduler):
        server.add_plugin(JobsPlugin(), idempotent=True)  # which the scheduler then starts
    else:
        await asyncio.to_thread(_warm)
    _warn_if_exposed(server)


def _warm() -> None:
    """Compile or load the kernels before the worker joins, so that no fit waits for a compiler."""
    logger.info("Compiling or loading distrf's kernels")
    if devices.count_gpus():
        # In another process, because dask-cuda must make this one's CUDA context.
        subprocess.run([sys.executable, "-m", "distrf", "cache", "warm"], check=False)
    logger.info("%d CPU kernels are ready", warming.warm_cpu())
    # The queue then knows what the libraries take of a worker's memory, before the first job.
    importlib.import_module("distrf.workflows.train")


def _warn_if_exposed(server: Any) -> None:
    for address in (listener.listen_address for listener in server.listeners):
        if parse_address(address)[0] not in ("tls", "inproc") and not is_loopback(
            get_address_host(address)
        ):
            logger.warning(
                "Listening at %s without TLS: whoever can reach that port can run code here. Set "
                "up TLS, or make sure that the network is private.",
                address,
            )
