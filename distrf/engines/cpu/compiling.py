"""How the CPU engine's functions are compiled.

Kernels allocate nothing, so reference counting is off; their callers own all scratch space. An
unsigned index spares Numba's test for a negative one, hence `at(...)` in hot loops.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

from distrf.engines import cache
from distrf.engines.cpu.caching import FunctionCache
from distrf.engines.cpu.linking import OPTIONS, Compiler, declare_helper
from distrf.engines.forking import delaying_forks
from distrf.table.arrays import HostArray

Function = TypeVar("Function", bound=Callable[..., Any])

at: Any = np.uint64
u64: Any = np.uint64
i64: Any = np.int64


def inline(function: Function) -> Function:
    """A helper that becomes part of its callers."""
    declare_helper(function, apart=False)
    return function


def helper(function: Function) -> Function:
    """A helper that is called, because it is seldom needed or its loop needs every register."""
    declare_helper(function, apart=True)
    return function


def reads(dtype: Any, ndim: int = 1, layout: str = "C") -> Any:
    """The type of an array that a kernel only reads. Layout "A" takes any strides."""
    return types.Array(dtype, ndim, layout, readonly=True)


def writes(dtype: Any, ndim: int = 1, layout: str = "C") -> Any:
    return types.Array(dtype, ndim, layout)


def frozen(*arrays: HostArray) -> list[HostArray]:
    """Return read-only views. Numba makes them itself for a kernel's arguments, not in a tuple."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return views


class Kernel:
    """A function that Python calls. Its signatures are fixed, so no input compiles it again."""

    def __init__(self, function: Callable[..., Any], signatures: tuple[Any, ...]) -> None:
        self._function = function
        self._signatures = signatures
        self._compiled: Any = None
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.compile())(*arguments)

    def compile(self) -> Any:
        """Compile the kernel, or load it from the cache."""
        with delaying_forks(), self._lock:
            if self._compiled is None:
                self._compiled = self._build()
        return self._compiled

    def is_cached(self) -> bool:
        stored, context = FunctionCache(self._function), cpu_target.target_context
        return all(stored.read(signature, context) for signature in self._signatures)

    def _build(self) -> Any:
        dispatcher = numba.njit(pipeline_class=Compiler, **OPTIONS)(self._function)
        stored = dispatcher._cache = FunctionCache(self._function)
        lock = cache.compiling(stored.folder, self._function.__name__)
        # Loading takes no lock, which a frozen process would keep from all others on its host.
        with contextlib.nullcontext() if self.is_cached() else lock:
            for signature in self._signatures:
                dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher


KERNELS: list[Kernel] = []


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Kernel]:
    def declare(function: Callable[..., Any]) -> Kernel:
        KERNELS.append(Kernel(function, signatures))
        return KERNELS[-1]

    return declare
