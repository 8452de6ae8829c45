"""Compile every kernel ahead of the first fit."""

from __future__ import annotations

import concurrent.futures
import importlib

from distrf.host import cpu_count

MOST_COMPILERS = 8  # each takes a few hundred megabytes


def warm_cpu() -> int:
    """Return how many kernels are now in the cache."""
    from distrf.engines.cpu.compiling import KERNELS

    importlib.import_module("distrf.engines.cpu.engine")  # which declares them all
    for kernel in KERNELS:
        kernel.compile()
    return len(KERNELS)


def warm_cuda() -> int:
    """Return how many variants are now in the cache, for the current GPU."""
    from distrf.engines.cuda import launching, sources

    device = launching.current_device()
    with concurrent.futures.ThreadPoolExecutor(min(cpu_count(), MOST_COMPILERS)) as pool:
        return len(list(pool.map(lambda v: launching.kernels(v, device), sources.VARIANTS)))
