"""Where compiled kernels are kept, and the lock under which they are compiled."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

_PACKAGE = Path(__file__).parents[1]
_DIGEST_LENGTH = 16


def root() -> Path:
    if folder := os.environ.get("DISTRF_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "distrf")


def writable_folder(name: str) -> Path | None:
    """Return a folder of the cache, or None if it cannot be written and kernels go uncached."""
    folder = root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def clear() -> int:
    """Remove our own folders, and nothing else that is kept beside them. Returns the files."""
    ours = [*root().glob("cpu-" + "[0-9a-f]" * _DIGEST_LENGTH), *root().glob("cuda-kernels")]
    n_files = sum(path.is_file() for folder in ours for path in folder.rglob("*"))
    for folder in ours:
        shutil.rmtree(folder)
    return n_files


@contextlib.contextmanager
def compiling(folder: Path | None, name: str) -> Iterator[None]:
    """Let one process at a time compile `name`; the others then find it in the cache."""
    with filelock.FileLock(folder / f"{name}.lock") if folder else contextlib.nullcontext():
        yield


@functools.cache
def source_digest(*patterns: str) -> str:
    """Hash the package's files that match, so that a changed kernel gets a folder of its own."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:_DIGEST_LENGTH]
