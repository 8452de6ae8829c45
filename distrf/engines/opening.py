"""Make the engine and the arena that go with a handle. Each engine is imported on first use."""

from __future__ import annotations

from distrf.engines.arena import Arena
from distrf.engines.engine import Engine
from distrf.engines.forking import delaying_forks
from distrf.engines.handle import Handle


@delaying_forks()
def new_arena(device: str, limit: int | None, process_limit: int | None = None) -> Arena:
    if device == "cpu":
        return Arena(limit, process_limit)
    from distrf.engines.cuda.arena import DeviceArena

    return DeviceArena(limit)


@delaying_forks()
def open_engine(handle: Handle, arena: Arena | None = None) -> Engine:
    """Without an arena, as in prediction, arrays come from the caller's own allocator."""
    if handle.device == "cpu":
        from distrf.engines.cpu.engine import CpuEngine

        return CpuEngine(handle, arena or Arena())
    from distrf.engines.cuda.engine import CudaEngine

    return CudaEngine(handle, arena)
