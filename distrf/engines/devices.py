"""Which device this process can use, and why not."""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings

from distrf.engines.forking import delaying_forks
from distrf.errors import DeviceError
from distrf.host import cpu_count, on_worker

DEVICES = ("auto", "cpu", "cuda")
LEAST_CAPABILITY = 70  # the kernels rely on the independent threads of Volta and later
MOST_HOST_THREADS = 16
NO_GPU_STATUSES = (34, 100)  # CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE


class NoGpuError(DeviceError):
    """There is no GPU at all, which on some workers of a cluster is no fault."""


def choose(device: str) -> str:
    """Resolve "auto", and refuse a GPU that cannot be used."""
    if device not in DEVICES:
        raise ValueError(f"device must be one of {DEVICES}, not {device!r}.")
    if device == "cpu":
        return device
    problem = gpu_problem()
    if problem is None:
        return "cuda"
    if device == "cuda":
        kind = DeviceError if count_gpus() else NoGpuError
        raise kind(f'device="cuda" needs a usable GPU, but {problem}')
    return "cpu"


def unused_gpu(device: str) -> str | None:
    """Say why "auto" passes over a GPU that this host has, if it does."""
    return gpu_problem() if device == "auto" and count_gpus() else None


def warn_of_unused_gpu(problem: str, where: str) -> None:
    warnings.warn(
        f'{where} has a GPU, but trains on the CPU because {problem} Set device="cpu" if that is '
        "what you want.",
        stacklevel=2,
    )


def gpu_problem() -> str | None:
    """Return why CUDA cannot be used here, as the end of a sentence, or None if it can."""
    if count_gpus() == 0:
        return "no driver shows one to this process. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    try:
        with delaying_forks():
            import cupy
    except (ImportError, OSError) as error:
        cause = f"CuPy cannot be imported ({error})"
        return f"{cause}. Install distrf with its cuda12 or cuda13 extra."
    try:
        capability = int(cupy.cuda.Device().compute_capability)
        cupy.cuda.runtime.memGetInfo()
        cuda_version = cupy.cuda.nvrtc.getVersion()[0]
        least_compiled = min(cupy.cuda.nvrtc.getSupportedArchs())
    except Exception as error:  # CuPy has a type of its own for each library that it loads
        return f"CUDA does not start ({type(error).__name__}: {error})."
    if capability < LEAST_CAPABILITY:
        return f"its compute capability, {capability / 10}, is below {LEAST_CAPABILITY / 10}."
    if capability < least_compiled:
        return (
            f"CUDA {cuda_version} cannot compile for its compute capability, {capability / 10}. "
            "Install distrf with its cuda12 extra, in place of cuda13."
        )
    return None


@functools.cache
def count_gpus() -> int:
    """How many GPUs the driver shows this process, usable or not. It makes no CUDA context."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    if (status := driver.cuInit(0)) != 0:
        return int(status not in NO_GPU_STATUSES)  # there is one, but its driver is at fault
    driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def host_threads() -> int:
    """How many threads may feed one GPU. A worker leaves the other GPUs' workers their share."""
    if not on_worker():
        return min(MOST_HOST_THREADS, cpu_count())
    from dask.system import CPU_COUNT  # as it was before dask-cuda tied this worker to some cores

    return max(1, min(MOST_HOST_THREADS, cpu_count(), CPU_COUNT // max(1, count_gpus())))


def ordinal(device: str) -> int:
    if device == "cpu":
        return 0
    import cupy

    return int(cupy.cuda.runtime.getDevice())
