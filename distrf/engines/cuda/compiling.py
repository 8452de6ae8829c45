"""Compile a variant for the current GPU, once for all the processes that share a cache.

`cupy.RawModule` is not used: it adds flush-to-zero, takes no lock, and keeps binaries where
`distrf cache clear` could not tell them from others'.
"""

from __future__ import annotations

from pathlib import Path

import cupy

from distrf.engines import cache
from distrf.engines.cuda.sources import FOLDER, OPTIONS, Variant
from distrf.engines.forking import delaying_forks
from distrf.errors import DeviceError


def binary(variant: Variant) -> bytes:
    path = cached_path(variant)
    if compiled := cache.read(path):
        return compiled
    with delaying_forks(), cache.compiling(path.parent, path.name):
        if not (compiled := cache.read(path)):
            compiled = _compile(variant.source())
            cache.write(path, compiled)
    return compiled


def cached_path(variant: Variant) -> Path:
    target = cupy.cuda.Device().compute_capability, cupy.cuda.nvrtc.getVersion(), OPTIONS
    key = cache.key_digest(variant.source(), target)
    return cache.root() / "cuda-kernels" / f"{variant.name}-{key}"


def _compile(source: str) -> bytes:
    try:
        return bytes(cupy.cuda.compiler.compile_using_nvrtc(source, (*OPTIONS, f"-I{FOLDER}"))[0])
    except cupy.cuda.compiler.CompileException as error:
        raise DeviceError(f"The CUDA kernels do not compile for this GPU: {error}") from None
