"""The folder of compiled kernels, which processes share.

It only saves time, so no fault in it fails a fit: an entry that is damaged is compiled and written
again, and one that cannot be written is left out.
"""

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

from distrf.locations import replacing

LOCK_SECONDS = 180  # longer than any kernel takes to compile; the lock's holder must be frozen

_CHECKSUM_BYTES = hashlib.sha256().digest_size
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


def read(path: Path) -> bytes:
    """Return what `write` stored, or nothing if the file is absent, unreadable or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return b""
    checksum, entry = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return entry if checksum == _checksum(path, entry) else b""


def write(path: Path, entry: bytes) -> None:
    """Store an entry atomically, or leave the cache as it is if the disk refuses."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(_checksum(path, entry) + entry)


def _checksum(path: Path, entry: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + entry).digest()


@contextlib.contextmanager
def compiling(folder: Path, name: str) -> Iterator[None]:
    """Let one process at a time compile `name`; the others then find it in the cache.

    A process that cannot get the lock goes on without it.
    """
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # which a timeout is too
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(folder / f"{name}.lock", LOCK_SECONDS))
        yield


def key_digest(*key: object) -> str:
    """Hash all that an entry depends on, for its file's name."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def source_digest(*patterns: str) -> str:
    """Hash the package's files that match, so that a changed kernel gets a folder of its own."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:_DIGEST_LENGTH]
