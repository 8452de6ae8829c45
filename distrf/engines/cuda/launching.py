"""Compile kernels on first use, and launch them on the current stream."""

from __future__ import annotations

import functools
import threading
from typing import Any

import cupy
import numpy as np

from distrf.engines import cache
from distrf.engines.cuda import sources
from distrf.engines.cuda.sources import Variant
from distrf.errors import DeviceError
from distrf.table.weights import Rates

STATIC_SHARED_BYTES = 1024  # left to a growth kernel's own variables
NULL = np.uint64(0)

_lock = threading.Lock()


class Kernels:
    """One variant's kernels on one GPU."""

    def __init__(self, variant: Variant) -> None:
        self._module = cupy.RawModule(code=variant.source(), options=sources.OPTIONS)
        self._loaded: dict[str, Any] = {}
        self._takes_histograms = variant.file == "grow"
        try:
            with cache.compiling(cache.writable_folder("cuda"), variant.name):
                self._module.compile()
        except cupy.cuda.compiler.CompileException as error:
            raise DeviceError(f"The CUDA kernels do not compile for this GPU: {error}") from error

    def launch(
        self, name: str, grid: int | tuple[int, int], threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        """Plain ints are passed as 32 bits; give other scalars their NumPy type."""
        typed = tuple(np.uint32(value) if isinstance(value, int) else value for value in arguments)
        blocks = grid if isinstance(grid, tuple) else (grid,)
        self._kernel(name)(blocks, (threads,), typed, shared_mem=shared)

    def resident_blocks(self, name: str, threads: int, shared: int = 0) -> int:
        """How many blocks the whole GPU runs at once."""
        occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return int(occupancy(self._kernel(name).kernel.ptr, threads, shared)) * multiprocessors()

    def _kernel(self, name: str) -> Any:
        if name not in self._loaded:
            kernel = self._module.get_function(name)
            if self._takes_histograms:  # set once, since fits in other threads share the kernel
                kernel.max_dynamic_shared_size_bytes = (
                    shared_limit() - kernel.shared_size_bytes // 1024 * 1024
                )
            self._loaded[name] = kernel
        return self._loaded[name]


def kernels(variant: Variant) -> Kernels:
    with _lock:
        return _kernels(variant, cupy.cuda.runtime.getDevice())


@functools.cache
def _kernels(variant: Variant, _device: int) -> Kernels:
    return Kernels(variant)


@functools.cache
def _properties(device: int) -> dict[str, Any]:
    return dict(cupy.cuda.runtime.getDeviceProperties(device))


def _property(name: str) -> Any:
    return _properties(cupy.cuda.runtime.getDevice())[name]


def gpu_name() -> str:
    return str(_property("name").decode())


def multiprocessors() -> int:
    return int(_property("multiProcessorCount"))


def l2_bytes() -> int:
    return int(_property("l2CacheSize"))


def shared_limit() -> int:
    """The most shared memory that a block can be given for histograms."""
    return int(_property("sharedMemPerBlockOptin")) - STATIC_SHARED_BYTES


def blocks_for(n_items: int, per_block: int = sources.BLOCK_THREADS) -> int:
    return -(-n_items // per_block)


def rates_struct(rates: Rates) -> Any:
    stride = int(len(rates.values) > 1)
    return sources.struct("Rates", values=rates.values, stride=stride, poisson=rates.poisson)


def wait() -> None:
    cupy.cuda.get_current_stream().synchronize()
