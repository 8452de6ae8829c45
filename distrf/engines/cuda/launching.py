"""Load kernels on first use, and launch them on the current stream."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from distrf.engines.cuda import gpus, sources
from distrf.engines.cuda.compiling import binary
from distrf.engines.cuda.sources import Variant
from distrf.errors import DeviceError
from distrf.table.arrays import DeviceArray
from distrf.table.rates import Rates

STATIC_SHARED_BYTES = 1024  # left to a growth kernel's own variables
# Kernels that may take more shared memory than one gets unasked.
_HISTOGRAM_KERNELS = "sum_chunks", "grow_blocks", "grow_warps", "grow_chains"
_WALKING_KERNELS = "find_leaves", "add_payloads", "add_leaves", "list_targets"
WALKING_SHARED_PERCENT = 55  # the rest is the L1 cache, which holds their trees
NULL = np.uint64(0)

_kernels: dict[tuple[Variant, int], Kernels] = {}


class Kernels:
    """One variant's kernels on one GPU."""

    def __init__(self, variant: Variant) -> None:
        self._loaded: dict[str, Any] = {}
        self._module = cupy.cuda.Module()
        self._module.load(binary(variant))

    def launch(
        self, name: str, grid: int | tuple[int, int], threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        """Plain ints are passed as 32 bits; give other scalars their NumPy type."""
        blocks = grid if isinstance(grid, tuple) else (grid,)
        self._kernel(name)(blocks, (threads,), tuple(map(_typed, arguments)), shared)

    def resident_blocks(self, name: str, threads: int, shared: int = 0) -> int:
        """How many blocks the whole GPU runs at once."""
        occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return int(occupancy(self._kernel(name).ptr, threads, shared)) * multiprocessors()

    def _kernel(self, name: str) -> Any:
        if name not in self._loaded:
            # Attributes are set once, since fits in other threads share the kernel.
            kernel, driver = self._module.get_function(name), cupy.cuda.driver
            if name in _HISTOGRAM_KERNELS + _WALKING_KERNELS:
                most_shared = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(kernel.ptr, most_shared, shared_limit())
            if name in _WALKING_KERNELS:
                share = driver.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
                driver.funcSetAttribute(kernel.ptr, share, WALKING_SHARED_PERCENT)
            self._loaded[name] = kernel
        return self._loaded[name]


def _typed(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # CuPy would take 50 µs to list a struct's fields
        return value.view(f"V{value.itemsize}")
    return np.uint32(value) if isinstance(value, int) else value


def kernels(variant: Variant) -> Kernels:
    """Return a variant's kernels on the current GPU."""
    key = variant, gpus.current()
    if key not in _kernels:
        with gpus.using(key[1]):  # loading needs its context, which this thread may not have yet
            _kernels.setdefault(key, Kernels(variant))
    return _kernels[key]


@functools.cache
def _properties(device: int) -> dict[str, Any]:
    return dict(cupy.cuda.runtime.getDeviceProperties(device))


def _property(name: str) -> Any:
    return _properties(gpus.current())[name]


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
    return sources.struct(
        "Rates",
        values=rates.values,
        stride=int(len(rates.values) > 1),
        poisson=rates.poisson,
        first_row=rates.first_row,
    )


def first_planes(n_classes: tuple[int, ...]) -> DeviceArray:
    """Return where each output's classes start, and where the last one's end."""
    return cupy.asarray(np.cumsum([0, *n_classes], dtype=np.uint32))


@contextlib.contextmanager
def reporting_failure() -> Iterator[None]:
    try:
        yield
    except gpus.CUDA_ERRORS as error:
        raise DeviceError(f"The GPU failed: {error}") from error


def wait() -> None:
    cupy.cuda.get_current_stream().synchronize()
