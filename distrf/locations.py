"""Paths and fsspec URLs. Each process opens them with its own credentials."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import fsspec

Location: TypeAlias = str | os.PathLike[str]

_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:\S*(?=@)")
_TOKEN = re.compile(r"(https?://)[^/\s@]+(?=@)")
_QUERY = re.compile(r"(https?://[^\s?]*\?|://[^\s?]*\?(?=[^/\s]+=))[^\s'\"]*")


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def absolute(location: Location) -> str:
    """Spell a location so that it means the same in a process with another working directory."""
    text = os.fspath(location)
    if is_url(text):
        return text
    return os.path.abspath(os.path.expanduser(text)) + ("/" if text.endswith("/") else "")


def resolve(location: Location) -> tuple[Any, str]:
    """Return a file system that remembers no earlier listing, and the path within it."""
    if not is_url(location):
        return fsspec.filesystem("file"), absolute(location).rstrip("/") or "/"
    files, path = fsspec.url_to_fs(os.fspath(location))
    files.invalidate_cache()
    return files, path.rstrip("/")


def redact(text: str) -> str:
    """Blank the passwords and signed queries of the URLs in a text."""
    return _QUERY.sub(r"\1***", _TOKEN.sub(r"\1***", _PASSWORD.sub("***", text)))


def shown(location: Location) -> str:
    return redact(os.fspath(location))


@contextlib.contextmanager
def replacing(location: Location) -> Iterator[Path]:
    """Yield a local path to write to. It takes the place of `location` only once it is whole."""
    if not is_url(location):
        with _replacing_on_disk(Path(absolute(location))) as partial:
            yield partial
        return
    files, path = resolve(location)
    folder, _, name = path.rpartition("/")
    uploaded = f"{folder}/{_partial_name(name)}"
    with tempfile.TemporaryDirectory(prefix="distrf-") as scratch:
        yield Path(scratch, name)
        try:
            files.put_file(str(Path(scratch, name)), uploaded)
            move(files, uploaded, path)
        except BaseException:
            with contextlib.suppress(OSError):
                files.rm_file(uploaded)
            raise


def move(files: Any, source: str, target: str) -> None:
    """Rename a file. On object stores `mv` would take brackets in its name for a pattern."""
    if type(files).mv is fsspec.AbstractFileSystem.mv:
        files.cp_file(source, target)
        files.rm_file(source)
    else:
        files.mv(source, target)


@contextlib.contextmanager
def _replacing_on_disk(final: Path) -> Iterator[Path]:
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {final}: there is no folder {final.parent}.")
    partial = final.with_name(_partial_name(final.name))
    try:
        partial.touch()
        mode = partial.stat().st_mode  # as the umask has it; some writers are stricter
        yield partial
        partial.chmod(mode)
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def _partial_name(name: str) -> str:
    return f".{name}.{uuid.uuid4().hex[:8]}.partial"
