"""Host arrays that the GPU reaches without a thread's help, and at the bus's full speed.

CUDA's own pinned memory is cleared by one thread, at a tenth of the rate at which several can fault
an ordinary array in and have it pinned.
"""

from __future__ import annotations

import contextlib
import functools
import mmap

import cupy
import numpy as np

from distrf.engines.cuda import gpus
from distrf.table.arrays import Array, DeviceArray, Each, HostArray
from distrf.table.tiles import runs

FAULTED_BYTES = 8 << 20  # by a thread at a time
PORTABLE_AND_MAPPED = 3  # the flags of cudaHostRegister
HOST_MEMORY = 1  # cudaMemoryTypeHost


def empty(n_bytes: int, each: Each) -> HostArray | None:
    """Return bytes that stay pinned until their last view goes, or None if the system refuses."""
    n_pinned = (n_bytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE  # no page may be pinned twice
    owner = np.empty(n_pinned + mmap.PAGESIZE, np.uint8)
    pages = owner[-owner.ctypes.data % mmap.PAGESIZE :][:n_pinned]
    each(lambda run: pages[run][:: mmap.PAGESIZE].fill(0), runs(n_pinned, FAULTED_BYTES))
    try:
        cupy.cuda.runtime.hostRegister(pages.ctypes.data, n_pinned, PORTABLE_AND_MAPPED)
    except cupy.cuda.runtime.CUDARuntimeError:
        return None
    gpus.when_dropped(owner, functools.partial(_release, pages.ctypes.data))
    return pages[:n_bytes]


def copy(array: HostArray, each: Each) -> HostArray:
    """Return a contiguous array's pinned copy, in the same order, or the array itself."""
    if (pinned := empty(array.nbytes, each)) is None:
        return array
    source = array.ravel("K").view(np.uint8)
    each(lambda run: np.copyto(pinned[run], source[run]), runs(array.nbytes, FAULTED_BYTES))
    return np.ndarray(array.shape, array.dtype, pinned, strides=array.strides)


def _release(address: int) -> None:
    with contextlib.suppress(*gpus.CUDA_ERRORS):  # a GPU that has failed holds nothing
        cupy.cuda.runtime.hostUnregister(address)


def is_pinned(array: Array) -> bool:
    if not isinstance(array, np.ndarray) or array.size == 0:
        return False
    return bool(cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == HOST_MEMORY)


def device_address(array: HostArray) -> int:
    """Return where kernels find a pinned array."""
    return int(cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).devicePointer)


def upload(source: HostArray, target: DeviceArray) -> DeviceArray:
    """Begin to copy a pinned array's rows, padding and all, to a target that is laid out alike."""
    n_bytes = max(source.nbytes, len(target) * target.strides[0])
    target.data.copy_from_host_async(source.ctypes.data, n_bytes)
    return target
