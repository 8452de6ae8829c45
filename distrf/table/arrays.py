"""Host and device arrays, told apart without importing CuPy."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    import cupy

HostArray: TypeAlias = npt.NDArray[Any]
DeviceArray: TypeAlias = "cupy.ndarray"
Array: TypeAlias = "HostArray | DeviceArray"
Each: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]  # `map`, on threads


def in_turn(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """An `Each` with no threads."""
    return [work(item) for item in items]


def on_device(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def namespace(array: object) -> ModuleType:
    """Return CuPy for a device array, and NumPy for anything else."""
    return sys.modules["cupy"] if on_device(array) else np


def to_host(array: Any) -> HostArray:
    return array.get() if on_device(array) else array


def as_float64(array: Any) -> Array:
    """Widen exactly. CuPy's own cast flushes float32 denormals to zero."""
    if on_device(array) and array.dtype == np.float32:
        return _widening_kernel()(array)
    return array.astype(np.float64, copy=False)


@functools.cache
def _widening_kernel() -> Any:
    operation = 'double wide; asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x)); y = wide'
    return sys.modules["cupy"].ElementwiseKernel("float32 x", "float64 y", operation, "widen")
