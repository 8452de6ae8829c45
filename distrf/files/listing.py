"""The files of a location, in the one order in which they are read."""

from __future__ import annotations

import concurrent.futures
import glob
import io
import math
import os
import re
import urllib.parse
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fsspec.utils import infer_compression

from distrf import locations

NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
PARQUET = (".parquet", ".parq", ".pq")
DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_FOREIGN = (".xls", ".xlsx", ".xlsm", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".orc")
OPENING_THREADS = 16  # which mostly wait for a disk or a store

Result = TypeVar("Result")


@dataclass(frozen=True)
class File:
    location: str = field(repr=False)  # as the user gave it, which says how to reach `path`
    path: str
    size: int

    def __str__(self) -> str:
        protocol = self.location.partition("://")[0] + "://"
        whole = not self.is_remote or "://" in self.path
        return locations.redact(self.path if whole else protocol + self.path)

    @property
    def is_remote(self) -> bool:
        return locations.is_url(self.location)

    @property
    def compression(self) -> str | None:
        return infer_compression(self.path.lower())

    @property
    def keys(self) -> dict[str, str | None]:
        return keys_of(self.path.rpartition("/")[0])

    def open(self, reads_ahead: bool = True) -> Any:
        """Return a stream of the stored bytes, with a position that no other thread shares."""
        if not self.is_remote:
            return open(self.path, "rb")
        how = {} if reads_ahead else {"cache_type": "none"}
        stream = locations.resolve(self.location)[0].open(self.path, "rb", **how)
        return io.BytesIO(stream.getvalue()) if isinstance(stream, io.BytesIO) else stream

    def details(self) -> dict[str, Any]:
        """Return what the file system says of the file now."""
        return dict(locations.resolve(self.location)[0].info(self.path))

    def has_listed_size(self) -> bool:
        size = self.details()["size"] if self.is_remote else os.path.getsize(self.path)
        return bool(size == self.size)

    def is_parquet(self) -> bool:
        name = self.path.lower()
        if name.endswith(_FOREIGN):
            raise ValueError(f"{self} is in a format that is not read. Save it as CSV or Parquet.")
        if self.compression == "zip":
            self._require_one_member()
        if name.endswith((*PARQUET, *DELIMITED)):
            return name.endswith(PARQUET)
        with self.open() as file:
            return bool(file.read(4) == b"PAR1")

    def _require_one_member(self) -> None:
        with self.open() as file, zipfile.ZipFile(file) as archive:
            members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(members) > 1:
            raise ValueError(f"{self} holds {len(members)} entries, not one table. Unpack it.")


def map_files(function: Callable[[File], Result], files: Sequence[File]) -> list[Result]:
    """Return `function(file)` for each file. Each thread takes a run of them."""
    step = max(1, math.ceil(len(files) / OPENING_THREADS))
    runs = [files[start : start + step] for start in range(0, len(files), step)]
    with concurrent.futures.ThreadPoolExecutor(OPENING_THREADS) as pool:
        done = pool.map(lambda run: [function(file) for file in run], runs)
        return [result for run in done for result in run]


def keys_of(folder: str) -> dict[str, str | None]:
    """Return the keys and values of a path's `key=value` steps."""
    pairs = [step.split("=", 1) for step in folder.split("/") if "=" in step[1:]]
    unquote = urllib.parse.unquote
    return {unquote(key): None if value == NULL_KEY else unquote(value) for key, value in pairs}


def list_files(location: str) -> tuple[str, list[File]]:
    """Return the folder that the location names or searches, and the files that hold rows."""
    files, path = locations.resolve(location)
    if not locations.is_url(location):
        path = path.replace(os.sep, "/")  # as fsspec spells what it finds on Windows
    if files.isfile(path):
        root, found = path.rpartition("/")[0], {path: files.info(path)}
    else:
        root, matches = path, {path: {"type": "directory"}}
        if not files.isdir(path):
            root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
            matches = files.glob(path, detail=True) if glob.has_magic(path) else {}
        if not matches:
            raise FileNotFoundError(f"There is no file or folder {locations.shown(location)}.")
        found = {}
        for match, details in matches.items():
            found |= _files_under(files, match, details)
        if versioned := [name for name in found if re.search(r"/(_delta_log|\.hoodie)/", name)]:
            raise ValueError(
                f"{versioned[0]} belongs to a Delta or Hudi table, whose files include deleted "
                "rows. Export the table as plain Parquet."
            )
        found = {name: found[name] for name in found if not _is_hidden(name[len(root) :])}
    listed = [File(location, name, found[name]["size"]) for name in sorted(found, key=_in_order)]
    # Cluster jobs leave empty text files, but an empty Parquet file is a damaged one.
    if not (listed := [f for f in listed if f.size != 0 or f.path.lower().endswith(PARQUET)]):
        raise ValueError(f"{locations.shown(location)} is empty.")
    return root, listed


def _files_under(files: Any, path: str, details: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the details of each file at or below a path. Unlike `find`, this follows links."""
    if details.get("islink"):
        details = details | {"type": "directory" if files.isdir(path) else "file"}
        details["size"] = files.size(path)
    if details["type"] != "directory":
        return {path: details}
    found: dict[str, dict[str, Any]] = {}
    for name, own in files.find(path, detail=True).items():
        found |= _files_under(files, name, own) if own.get("islink") else {name: own}
    return found


def _is_hidden(relative: str) -> bool:
    return any(
        step.startswith((".", "~$")) or (step.startswith("_") and "=" not in step)
        for step in relative.split("/")
    )


def _in_order(path: str) -> tuple[list[list[Any]], str]:
    """Return a key that sorts folder by folder, with runs of digits compared as numbers."""
    steps = [re.split(r"([0-9]+)", step) for step in path.split("/")]
    return [[int(run) if at % 2 else run for at, run in enumerate(step)] for step in steps], path
