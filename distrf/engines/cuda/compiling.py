"""Compile a variant for the current GPU, once for all the processes that share a cache.

`cupy.RawModule` is not used: it adds flush-to-zero, takes no lock, and keeps binaries where
`distrf cache clear` could not tell them from others'.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

import cupy

from distrf.engines import cache
from distrf.engines.cuda.sources import FOLDER, OPTIONS, Variant
from distrf.errors import DeviceError
from distrf.locations import replacing

_DIGEST_BYTES = hashlib.sha256().digest_size


def binary(variant: Variant) -> bytes:
    source, folder = variant.source(), cache.writable_folder("cuda-kernels")
    target = cupy.cuda.Device().compute_capability, cupy.cuda.nvrtc.getVersion(), OPTIONS
    name = f"{variant.name}-{hashlib.sha256(repr((source, target)).encode()).hexdigest()[:16]}"
    path = cache.root() / "cuda-kernels" / name
    if compiled := _stored(path):
        return compiled
    with cache.compiling(folder, name):
        if not (compiled := _stored(path)):
            compiled = _compile(source)
            if folder is not None:
                with replacing(path) as partial:
                    partial.write_bytes(hashlib.sha256(compiled).digest() + compiled)
    return compiled


def _stored(path: Path) -> bytes:
    """Return nothing if the file is absent or damaged."""
    stored = path.read_bytes() if path.is_file() else b""
    digest, compiled = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return compiled if digest == hashlib.sha256(compiled).digest() else b""


def _compile(source: str) -> bytes:
    try:
        return bytes(cupy.cuda.compiler.compile_using_nvrtc(source, (*OPTIONS, f"-I{FOLDER}"))[0])
    except cupy.cuda.compiler.CompileException as error:
        raise DeviceError(f"The CUDA kernels do not compile for this GPU: {error}") from None
