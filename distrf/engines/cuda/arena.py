"""One fit's GPU memory: a pool of its own, which is emptied when the fit ends."""

from __future__ import annotations

import functools
import sys
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import cupy

from distrf.engines.arena import Arena
from distrf.engines.cuda import gpus
from distrf.engines.engine import TREE_ADVICE

DRIVER_MARGIN = 256 << 20  # left free for modules and local memory, which the driver allocates
# Each call to the driver takes about as long as a kernel of the survey. So where memory is ample, a
# fit's small arrays are cut from one block.
FIRST_BLOCK_BYTES = 192 << 20
AMPLE_BYTES = 32 * FIRST_BLOCK_BYTES


@dataclass(eq=False)
class _Block:
    """Owns memory that the pool only borrows, so that the arena can take it back."""

    pointer: Any


class Spare(NamedTuple):
    """Arrays that are kept only to save time, and are dropped when their memory is needed."""

    key: object
    arrays: Any
    n_bytes: int


def _obtain(allocator: Any, blocks: weakref.WeakSet[_Block], n_bytes: int) -> Any:
    pointer = (
        allocator(n_bytes) if allocator else cupy.cuda.MemoryPointer(cupy.cuda.Memory(n_bytes), 0)
    )
    blocks.add(block := _Block(pointer))
    borrowed = cupy.cuda.UnownedMemory(pointer.ptr, n_bytes, block, pointer.device_id)
    return cupy.cuda.MemoryPointer(borrowed, 0)


class DeviceArena(Arena):
    place = "GPU"

    def __init__(self, limit: int | None = None) -> None:
        super().__init__(limit)
        self.spare: Spare | None = None
        self._gpu = gpus.current()
        self._rmm_bytes = _rmm_pool_bytes()
        self._blocks: weakref.WeakSet[_Block] = weakref.WeakSet()
        self._pool = cupy.cuda.MemoryPool(functools.partial(_obtain, rmm_allocator(), self._blocks))
        if limit is not None:
            self._pool.set_limit(min(limit, sys.maxsize))
        is_ample = limit is None and not self._rmm_bytes and self._free_bytes() >= AMPLE_BYTES
        self._first_bytes = FIRST_BLOCK_BYTES * is_ample

    def allocate(self, n_bytes: int) -> Any:
        """A CuPy allocator."""
        try:
            if n_bytes < self._first_bytes and not self._pool.total_bytes():
                self._pool.malloc(self._first_bytes)  # which goes back to the pool at once
            pointer = self._pool.malloc(n_bytes)
        except MemoryError:
            if self.spare is not None:
                self.spare = None
                return self.allocate(n_bytes)
            raise self.refusal(n_bytes, "its next array", TREE_ADVICE) from None
        idle = min(self._first_bytes, self._pool.free_bytes())
        self.peak = max(self.peak, self._pool.total_bytes() - idle)
        return pointer

    def trim(self) -> None:
        """Give the driver back what is spare or not in use."""
        with gpus.using(self._gpu):
            self.spare = None
            self._pool.free_all_blocks()

    def close(self) -> None:
        """Free every block, even one that an array in a kept traceback still points into."""
        with gpus.using(self._gpu):
            self.trim()
            for block in list(self._blocks):
                block.pointer = None

    def _used_bytes(self) -> int:
        return int(self._pool.used_bytes()) - self._spare_bytes()

    def _free_bytes(self) -> int:
        outside = max(0, cupy.cuda.Device(self._gpu).mem_info[0] - DRIVER_MARGIN)
        in_rmm = max(0, self._rmm_bytes - self._pool.total_bytes())
        return int(outside + in_rmm + self._pool.free_bytes()) + self._spare_bytes()

    def _spare_bytes(self) -> int:
        spare = self.spare
        return spare.n_bytes if spare else 0


def _rmm_pool_bytes() -> int:
    """The size of the RMM pool that dask-cuda has set up, or 0."""
    rmm = sys.modules.get("rmm")
    resource = rmm and rmm.mr.get_current_device_resource()
    while resource is not None and not hasattr(resource, "pool_size"):
        resource = getattr(resource, "upstream_mr", None)  # through logging and tracking adaptors
    return 0 if resource is None else int(resource.pool_size())


def rmm_allocator() -> Any:
    """Draws on RMM's pool if there is one, since that has taken the memory already; or None."""
    if not _rmm_pool_bytes():
        return None
    from rmm.allocators.cupy import rmm_cupy_allocator

    return rmm_cupy_allocator
