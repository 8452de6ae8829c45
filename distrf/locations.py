"""Paths and fsspec URLs. Each process opens them with its own credentials.

A *location* is a path or a URL as the user gave it. `resolve` turns one into `files`, an fsspec
file system, and a *path* within it, whose separator is "/" on every host.
"""

from __future__ import annotations

import contextlib
import contextvars
import errno
import os
import re
import shutil
import socket
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
import psutil
from fsspec.implementations.local import LocalFileSystem

Location: TypeAlias = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# These have no folders, and show an upload only once it is whole. There `makedirs` and `rmdir`
# look up, make or delete the bucket, which is not ours.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss", "oci"}
_NAME_LENGTH = 50  # of a name within its partial's: at four bytes each, that stays under 255

_DRIVE = re.compile(r"[A-Za-z]:/")
_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:\S*(?=@)")
_TOKEN = re.compile(r"(https?://)[^/\s@]+(?=@)")
_QUERY = re.compile(r"(https?://[^\s?]*\?|://[^\s?]*\?(?=[^/\s]+=))[^\s'\"]*")


class Fence:
    """Says whether this thread may still write. Only a job's driver has one that can refuse."""

    def check(self) -> None:
        """Raise if another process has taken over the writing."""

    def staging(self, location: Location) -> contextlib.AbstractContextManager[Location]:
        """Yield where to write a file that is to be at `location` after the block."""
        return contextlib.nullcontext(location)


current_fence: contextvars.ContextVar[Fence] = contextvars.ContextVar("fence")


def fence() -> Fence:
    return current_fence.get(Fence())


def is_url(location: Location) -> bool:
    text = os.fspath(location)
    return "://" in text and not _DRIVE.match(text)


def absolute(location: Location) -> str:
    """Return a URL as it is, and a path in full, with "/" as its separator and any last one kept.

    On Windows "/data" gets no drive, so that it still names the folder of workers on Linux.
    """
    text = os.fspath(location)
    if is_url(text):
        return text
    in_full = os.path.normpath if text.startswith("/") else os.path.abspath
    path = in_full(os.path.expanduser(text)).replace(os.sep, "/")
    return f"{path.rstrip('/')}/" if text.endswith(("/", os.sep)) else path


def resolve(location: Location) -> tuple[Any, str]:
    """Return a file system that remembers no earlier listing, and the path within it."""
    if not is_url(location):
        path = absolute(location).rstrip("/")
        is_root = path == "" or _DRIVE.fullmatch(f"{path}/")
        return fsspec.filesystem("file"), f"{path}/" if is_root else path
    files, path = fsspec.url_to_fs(os.fspath(location))
    files.invalidate_cache()
    return files, path.rstrip("/")


def redact(text: str) -> str:
    """Blank the passwords and signed queries of the URLs in a text."""
    return _QUERY.sub(r"\1***", _TOKEN.sub(r"\1***", _PASSWORD.sub("***", text)))


def shown(location: Location) -> str:
    """Return a location without its credentials, for a message."""
    return redact(os.fspath(location))


def is_on_disk(files: Any) -> bool:
    return isinstance(files, LocalFileSystem)


def is_object_store(files: Any) -> bool:
    protocols = getattr(files, "protocol", ())
    if _OBJECT_STORES.intersection([protocols] if isinstance(protocols, str) else protocols):
        return True
    return hasattr(files, "fs") and is_object_store(files.fs)  # behind a cache


def names_in(files: Any, folder: str) -> list[str]:
    """Return the sorted names of a folder's files and subfolders; none if it is no folder."""
    files.invalidate_cache()
    found = files.ls(folder, detail=False) if files.isdir(folder) else []
    paths = (path.rstrip("/") for path in found)
    return sorted(path.rpartition("/")[2] for path in paths if path != folder)


def make_folder(files: Any, folder: str) -> None:
    """Make a folder and its parents, where there are folders. No bucket is made or looked up."""
    if not is_object_store(files):
        files.makedirs(folder, exist_ok=True)


def remove_if_empty(files: Any, folder: str) -> None:
    """Remove a folder if it is there, is empty and may be removed."""
    if not is_object_store(files):
        with contextlib.suppress(OSError):
            files.rmdir(folder)


def remove_folder(files: Any, folder: str) -> None:
    """Remove a folder of files, if it is there. `rm` would take brackets for a pattern."""
    for name in names_in(files, folder):
        with contextlib.suppress(FileNotFoundError):
            files.rm_file(f"{folder}/{name}")
    remove_if_empty(files, folder)


def move(files: Any, source: str, target: str) -> None:
    """Rename a file. On object stores `mv` would take brackets in its name for a pattern."""
    if is_on_disk(files):
        os.replace(source, target)
    elif type(files).mv is fsspec.AbstractFileSystem.mv:
        files.cp_file(source, target)
        files.rm_file(source)
    else:
        files.mv(source, target)


def try_writing(files: Any, folder: str) -> None:
    """Write an empty file in a folder and remove it, or raise what prevents that."""
    trial = f"{folder.rstrip('/')}/{partial_name('distrf')}"
    with _removed_on_failure(files, trial):
        files.pipe_file(trial, b"")
        files.rm_file(trial)


def write_whole(files: Any, path: str, data: bytes) -> None:
    """Write bytes to a file that appears only once it is whole."""
    with _uploading(files, path) as target:
        files.pipe_file(target, data)


@contextlib.contextmanager
def replacing(location: Location, tidy: bool = True) -> Iterator[Path]:
    """Yield a local path to write to. It takes the place of `location` only once it is whole.

    With `tidy`, what killed processes left of the same file is removed first.
    """
    with fence().staging(location) as staged, _replacing(staged, tidy) as partial:
        yield partial


@contextlib.contextmanager
def _replacing(location: Location, tidy: bool) -> Iterator[Path]:
    files, path = resolve(location)
    if is_on_disk(files):
        if tidy:
            remove_abandoned(path)
        with _naming_a_full_disk(path), _replacing_on_disk(Path(path)) as partial:
            yield partial
        return
    with tempfile.TemporaryDirectory(prefix="distrf-") as scratch:
        local = Path(scratch, path.rpartition("/")[2])
        with _naming_a_full_disk(str(local)):
            yield local
        with _uploading(files, path) as target:
            files.put_file(str(local), target)


def partial_name(name: str) -> str:
    """Return a new name, which readers skip, for what this process has yet to finish writing."""
    return f"{_partial_prefix(name)}{os.getpid()}-{uuid.uuid4().hex[:8]}.partial"


def remove_abandoned(path: str) -> None:
    """Remove the partials of a path on disk whose writers, on this host, are no longer running."""
    final = Path(path)
    pattern = re.compile(rf"{re.escape(_partial_prefix(final.name))}(\d+)-\w+\.partial")
    with contextlib.suppress(OSError):
        for name in os.listdir(final.parent):
            if (match := pattern.fullmatch(name)) and not psutil.pid_exists(int(match[1])):
                partial = final.with_name(name)
                (shutil.rmtree if partial.is_dir() else os.remove)(partial)


def _partial_prefix(name: str) -> str:
    return f".{name[:_NAME_LENGTH]}.{zlib.crc32(socket.gethostname().encode()):08x}-"


@contextlib.contextmanager
def _replacing_on_disk(final: Path) -> Iterator[Path]:
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {final}: there is no folder {final.parent}.")
    partial = final.with_name(partial_name(final.name))
    try:
        partial.touch()
        mode = partial.stat().st_mode  # as the umask has it; some writers are stricter
        yield partial
        with partial.open("r+b") as written:  # Windows syncs only what is open for writing
            os.fsync(written.fileno())
        partial.chmod(mode)
        partial.replace(final)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


@contextlib.contextmanager
def _uploading(files: Any, path: str) -> Iterator[str]:
    """Yield the path to write to, so that `path` is never seen in part."""
    if is_object_store(files):
        yield path
        return
    folder, _, name = path.rpartition("/")
    partial = f"{folder}/{partial_name(name)}"
    with _removed_on_failure(files, partial):
        yield partial
        move(files, partial, path)


@contextlib.contextmanager
def _removed_on_failure(files: Any, path: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):
            files.rm_file(path)
        raise


@contextlib.contextmanager
def _naming_a_full_disk(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None or error.errno not in NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), path) from error
