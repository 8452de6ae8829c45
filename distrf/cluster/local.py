"""A cluster on this host."""

from __future__ import annotations

import importlib.util
import logging
import warnings
from typing import Any

from distributed import LocalCluster, Security

from distrf.engines import devices
from distrf.host import cpu_count


def local_cluster(n_workers: int, device: str, security: Security | None = None) -> Any:
    """Start a worker for each GPU, `n_workers` at most; or that many on the CPU's cores."""
    options: dict[str, Any] = {
        "host": "127.0.0.1",
        "silence_logs": logging.ERROR,
        "security": security,
    }
    # Dask serves HTTP even with no dashboard, and would take the port of a real scheduler's.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    n_gpus = 0 if device == "cpu" else devices.count_gpus()
    if n_gpus == 0:
        devices.choose(device)  # refuses "cuda" before any process is started
        threads = max(1, cpu_count() // n_workers)
        return LocalCluster(n_workers=n_workers, threads_per_worker=threads, **options)
    if n_workers > n_gpus:
        warnings.warn(
            f"This host has {n_gpus} GPU(s), so it starts {n_gpus} worker(s), not {n_workers}.",
            stacklevel=2,
        )
    if importlib.util.find_spec("dask_cuda") is None:
        warnings.warn(
            "dask-cuda is not installed, so one worker is started, for the first GPU. Install "
            "distrf with its cuda12 or cuda13 extra.",
            stacklevel=2,
        )
        return LocalCluster(n_workers=1, threads_per_worker=1, **options)
    from dask_cuda import LocalCUDACluster

    return LocalCUDACluster(n_workers=min(n_workers, n_gpus), **options)
