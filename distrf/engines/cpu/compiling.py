"""How the CPU engine's functions are compiled and cached.

Kernels allocate nothing, so reference counting is off; their callers own all scratch space. An
unsigned index spares Numba's test for a negative one, hence `at(...)` in hot loops.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core import event

from distrf.engines import cache
from distrf.table.arrays import HostArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba notices a change in a kernel's own file only, so the folder is named after every file that
# a kernel takes code or constants from.
_SOURCES = (
    "engines/cpu/*.py",
    "engines/rules.py",
    "forest/trees.py",
    "table/bins.py",
    "table/rows.py",
    "table/targets.py",
    "table/weights.py",
)
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_config_lock = threading.Lock()

at: Any = np.uint64
u64: Any = np.uint64
i64: Any = np.int64


def inline(function: Function) -> Function:
    """A helper that becomes part of its callers."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def helper(function: Function) -> Function:
    """A helper that is called, because it is large and seldom needed."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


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
        with self._lock:
            if self._compiled is None:
                self._compiled = self._build()
        return self._compiled

    def _build(self) -> Any:
        dispatcher = numba.njit(**_OPTIONS)(self._function)
        folder = cache.writable_folder(f"cpu-{cache.source_digest(*_SOURCES)}")
        if folder is not None:
            with _config_lock:  # the setting is global, and is read only in this call
                users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
                try:
                    dispatcher.enable_caching()
                finally:
                    numba.config.CACHE_DIR = users_folder
        try:  # without the lock, which a frozen process would keep from all others on its host
            with event.install_listener("numba:compile", _OnlyLoad(dispatcher)):
                self._prepare(dispatcher)
        except _NotCachedError:
            with cache.compiling(folder, self._function.__name__):
                self._prepare(dispatcher)
        return dispatcher

    def _prepare(self, dispatcher: Any) -> None:
        for signature in self._signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()


class _NotCachedError(Exception):
    pass


class _OnlyLoad(event.Listener):
    """Ends a dispatcher's `compile` where it has not found the signature in the cache."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is self._dispatcher:
            raise _NotCachedError

    def on_end(self, _ended: Any) -> None:
        pass


KERNELS: list[Kernel] = []


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Kernel]:
    def declare(function: Callable[..., Any]) -> Kernel:
        KERNELS.append(Kernel(function, signatures))
        return KERNELS[-1]

    return declare
