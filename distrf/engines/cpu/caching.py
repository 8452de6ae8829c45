"""Keep a Numba function's machine code in the kernel cache.

Numba's own cache trusts its files, so that a damaged one raises or crashes, and processes that
share its index can mix up their entries. Here a signature has one checksummed file and no index.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize

from distrf.engines import cache

# The folder is named after every file that a kernel takes code or constants from.
_SOURCES = (
    "engines/cpu/*.py",
    "engines/counting.py",
    "engines/rules.py",
    "forest/trees.py",
    "table/bins.py",
    "table/rows.py",
    "table/targets.py",
    "table/weights.py",
)
_COMPILERS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__


class FunctionCache(caching.NullCache):
    """Takes the place of a dispatcher's cache. Numba calls the two `_overload` methods."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.folder = cache.root() / f"cpu-{cache.source_digest(*_SOURCES)}"
        self._function = function

    def read(self, signature: Any, context: Any) -> bytes:
        return cache.read(self._path(signature, context.codegen()))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own would first load all that it needs to compile, which takes 0.3 s.
        stored = self.read(signature, context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored)) if stored else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            path = self._path(signature, compiled.codegen)
            cache.write(path, serialize.dumps(compiled._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path:
        processor = codegen.magic_tuple()
        key = cache.key_digest(self._function.__module__, signature, processor, _COMPILERS)
        return self.folder / f"{self._function.__name__}-{key}.nbc"
