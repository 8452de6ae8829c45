"""Write results, whole or not at all."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import uuid
from collections.abc import Iterable, Iterator

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

from distrf import locations

SUCCESS = "_SUCCESS"
_STAGING = "_distrf-partial-"
_OURS = re.compile(rf"predictions-\d+\.parquet|{SUCCESS}|{_STAGING}\w+")
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_PLAIN_NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?$"


def require_writable(
    output: str, *inputs: str, flag: str = "--output", as_folder: bool = False
) -> None:
    """Refuse, before any work, an output that could not be written or that would lose an input."""
    named, (files, path) = f"{flag} {locations.shown(output)}", locations.resolve(output)
    require_apart(output, *inputs, flag=flag)
    if any(_identity(other).startswith(f"{_identity(output)}/") for other in inputs):
        raise ValueError(f"{named} is a folder that holds an input.")
    if is_folder(output) and not as_folder:
        raise IsADirectoryError(f"{named} is a folder; name a file.")
    if foreign := [name for name in _entries(output) if not _OURS.fullmatch(name)]:
        raise FileExistsError(f"{named} holds {foreign[0]}, which is not an earlier prediction.")
    parent = path if files.isdir(path) else path.rpartition("/")[0]
    if not (locations.is_url(output) or files.isdir(parent or "/")):
        raise FileNotFoundError(f"{named} is in a folder that does not exist.")
    trial = f"{parent}/.distrf-{uuid.uuid4().hex}.partial"
    try:
        files.pipe_file(trial, b"")
        files.rm_file(trial)
    except OSError as error:
        raise OSError(f"{named} cannot be written: {error.strerror or error}") from error


def require_apart(output: str, *inputs: str, flag: str) -> None:
    own = _identity(output)
    for other in map(_identity, inputs):
        if f"{own}/".startswith(f"{other}/") or _matches(own, other):
            raise ValueError(
                f"{flag} {locations.shown(output)} would overwrite an input, or become part of one."
            )


def _identity(location: str) -> str:
    files, path = locations.resolve(location)
    return os.path.realpath(path) if "file" in files.protocol else files.unstrip_protocol(path)


def _matches(path: str, pattern: str) -> bool:
    """Whether a glob would find the path, or a folder that holds it."""
    if "**" in pattern:
        return fnmatch.fnmatchcase(path, pattern.replace("**/", "*"))
    steps, wanted = path.split("/"), pattern.split("/")
    return len(steps) >= len(wanted) and all(map(fnmatch.fnmatchcase, steps, wanted))


def is_folder(location: str) -> bool:
    files, path = locations.resolve(location)
    return location.endswith("/") or files.isdir(path)


def _entries(location: str) -> list[str]:
    files, path = locations.resolve(location)
    found = files.ls(path, detail=False) if files.isdir(path) else []
    names = (entry.rstrip("/")[len(path) + 1 :] for entry in found)
    return [name for name in names if name and not name.startswith(".")]


def delimiter_of(output: str) -> str | None:
    """Return None for Parquet."""
    name = output.lower()
    name = name.rpartition(".")[0] if infer_compression(name) else name
    if name.endswith((".xlsx", ".xls", ".json", ".jsonl", ".txt")):
        raise ValueError("--output must be a .csv or .tsv file, or a Parquet file or folder.")
    return {"csv": ",", "tsv": "\t"}.get(name.rpartition(".")[2])


def write_file(tables: Iterable[pa.Table], schema: pa.Schema, output: str) -> None:
    """Write tables as one file, holding one at a time."""
    delimiter = delimiter_of(output)
    with locations.replacing(output) as partial, contextlib.ExitStack() as stack:
        if delimiter is None:
            writer = stack.enter_context(pq.ParquetWriter(partial, schema))
        else:
            stream = stack.enter_context(open(partial, "wb"))
            if compression := infer_compression(output.lower()):
                stream = stack.enter_context(
                    fsspec.compression.compr[compression](stream, mode="wb")
                )
            options = pyarrow.csv.WriteOptions(delimiter=delimiter)
            header = _for_spreadsheets(schema.empty_table()).schema
            writer = stack.enter_context(
                pyarrow.csv.CSVWriter(stream, header, write_options=options)
            )
            tables = map(_for_spreadsheets, tables)
        for table in tables:
            writer.write_table(table)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
            return column
        text = column.cast(pa.string())
        is_formula, is_number = (
            pc.match_substring_regex(text, p) for p in (_FORMULA, _PLAIN_NUMBER)
        )
        marked = pc.binary_join_element_wise("'", text, "")
        return pc.if_else(pc.and_not(is_formula, is_number), marked, text)

    if nested := [field.name for field in table.schema if pa.types.is_nested(field.type)]:
        raise ValueError(f"Column {nested[0]!r} has lists or records, which need Parquet output.")
    names = guarded(pa.chunked_array([table.column_names], pa.string())).to_pylist()
    return pa.table([guarded(column) for column in table.columns], names)


def write_part(table: pa.Table, location: str) -> None:
    with locations.replacing(location) as partial:
        pq.write_table(table, partial)


@contextlib.contextmanager
def replacing_folder(output: str, n_parts: int) -> Iterator[list[str]]:
    """Yield a location for each part. Once all are written they replace the folder's contents.

    Readers skip the subfolder in which they wait. The marker goes first and comes back last.
    """
    files, folder = locations.resolve(output)
    was_there, is_file = files.exists(folder), files.isfile(folder)
    inner = f"{'.' if is_file else '/'}{_STAGING}{uuid.uuid4().hex[:8]}"  # beside a file
    names = [f"predictions-{at:0{max(5, len(str(n_parts)))}}.parquet" for at in range(n_parts)]
    files.makedirs(folder + inner, exist_ok=True)
    try:
        yield [f"{locations.absolute(output).rstrip('/')}{inner}/{name}" for name in names]
        if len(_entries(output.rstrip("/") + inner)) < n_parts:
            raise OSError(f"The workers do not share {locations.shown(output)} with this host.")
        was_there = True
        stale = sorted(_entries(output), key=lambda name: name != SUCCESS)
        for name in (name for name in stale if _OURS.fullmatch(name) and f"/{name}" != inner):
            files.rm(f"{folder}/{name}", recursive=True)
        if is_file:
            files.rm_file(folder)
            files.makedirs(folder, exist_ok=True)
        for name in names:
            locations.move(files, f"{folder}{inner}/{name}", f"{folder}/{name}")
    finally:
        with contextlib.suppress(OSError):
            files.rm(folder + inner, recursive=True)
            if not was_there:
                files.rmdir(folder)
    files.pipe_file(f"{folder}/{SUCCESS}", b"")
