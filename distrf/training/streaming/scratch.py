"""Folders for pieces on disk. Each has a lock beside it, which tells whether its owner lives."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from distrf.errors import MemoryLimitError
from distrf.host import format_bytes

PREFIX = "distrf-pieces-"
ADVICE = "Set Dask's temporary-directory to a larger disk, or allow more memory."


def temporary_directory() -> Path:
    import dask.config

    return Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


def remove_abandoned(root: Path) -> None:
    """Remove the folders of processes that were killed."""
    for folder in root.glob(PREFIX + "[0-9a-f]" * 32):
        with contextlib.suppress(OSError):  # which a lock that is held raises too
            _lock_of(folder).acquire(timeout=0).lock.release()
            _remove(folder)


def require_room(root: Path, n_bytes: int) -> None:
    with writing_under(root):
        root.mkdir(parents=True, exist_ok=True)
    if n_bytes > (free := shutil.disk_usage(root).free):
        raise MemoryLimitError(
            f"The table does not fit in memory, and needs {format_bytes(n_bytes)} of disk under "
            f"{root}, where only {format_bytes(free)} is free. {ADVICE}"
        )


@contextlib.contextmanager
def new_folder(root: Path) -> Iterator[Path]:
    folder = root / f"{PREFIX}{uuid.uuid4().hex}"
    root.mkdir(parents=True, exist_ok=True)
    lock = _lock_of(folder)
    try:
        lock.acquire()  # first, so that no folder is ever seen without it
        folder.mkdir(0o700)
        yield folder
    finally:
        lock.release()
        _remove(folder)


@contextlib.contextmanager
def writing_under(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MemoryLimitError(
            f"The table does not fit in memory, and cannot be written under {root}: "
            f"{error.strerror or error}. {ADVICE}"
        ) from error


def _lock_of(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder.with_suffix(".lock"), thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        folder.with_suffix(".lock").unlink()
