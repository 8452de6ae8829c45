"""Compile every kernel ahead of the first fit."""

from __future__ import annotations

import importlib

from distrf.engines import cache
from distrf.engines.forking import delaying_forks
from distrf.host import cpu_count

MOST_COMPILERS = 8  # each takes a few hundred megabytes


@delaying_forks()
def warm_cpu() -> int:
    """Return how many kernels are now in the cache."""
    from distrf.engines.cpu.compiling import KERNELS

    importlib.import_module("distrf.engines.cpu.engine")  # which declares them all
    for kernel in KERNELS:
        kernel.compile()
    return sum(kernel.is_cached() for kernel in KERNELS)


@delaying_forks()
def warm_cuda() -> int:
    """Return how many variants are now in the cache, for the current GPU."""
    from distrf.engines.cuda import compiling, gpus, launching, sources

    with gpus.thread_pool(min(cpu_count(), MOST_COMPILERS), "distrf-compile") as pool:
        list(pool.map(launching.kernels, sources.VARIANTS))
    return sum(bool(cache.read(compiling.cached_path(variant))) for variant in sources.VARIANTS)
