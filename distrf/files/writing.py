"""Check an output before any work, and write it whole or not at all."""

from __future__ import annotations

import contextlib
import fnmatch
import os
from collections.abc import Iterable

import fsspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

from distrf import locations
from distrf.files import staging
from distrf.files.csv_output import csv_schema, for_csv
from distrf.files.staging import replacing_folder as replacing_folder


def require_writable(
    output: str, *inputs: str, flag: str = "--output", as_folder: bool = False
) -> None:
    """Refuse, before any work, an output that could not be written or that would lose an input."""
    named, (files, path) = f"{flag} {locations.shown(output)}", locations.resolve(output)
    require_apart(output, *inputs, flag=flag)
    if any(_canonical(other).startswith(f"{_canonical(output)}/") for other in inputs):
        raise ValueError(f"{named} is a folder that holds an input.")
    if is_folder(output) and not as_folder:
        raise IsADirectoryError(f"{named} is a folder; name a file.")
    names = locations.names_in(files, path)
    if foreign := [name for name in names if not (name.startswith(".") or staging.is_ours(name))]:
        raise FileExistsError(f"{named} holds {foreign[0]}, which is not an earlier prediction.")
    # Credentials may be limited to the very prefix that is to be written.
    is_inside = files.isdir(path) or (as_folder and locations.is_object_store(files))
    folder = path if is_inside else path.rpartition("/")[0]
    if locations.is_on_disk(files) and not files.isdir(f"{folder}/"):
        raise FileNotFoundError(f"{named} is in a folder that does not exist.")
    try:
        locations.try_writing(files, folder)
    except OSError as error:
        raise OSError(f"{named} cannot be written: {error.strerror or error}") from error


def require_apart(output: str, *inputs: str, flag: str) -> None:
    """Refuse an output that is an input, lies in an input's folder or matches its pattern."""
    own = _canonical(output)
    for other in map(_canonical, inputs):
        if f"{own}/".startswith(f"{other}/") or _matches(own, other):
            raise ValueError(
                f"{flag} {locations.shown(output)} would overwrite an input, or become part of one."
            )


def _canonical(location: str) -> str:
    """Return one spelling for all that name a file: without links, and on Windows in lower case."""
    files, path = locations.resolve(location)
    if not locations.is_on_disk(files):
        return files.unstrip_protocol(path)
    return os.path.normcase(os.path.realpath(path)).replace(os.sep, "/")


def _matches(path: str, pattern: str) -> bool:
    """Whether a glob would find the path, or a folder that holds it."""
    if "**" in pattern:
        return fnmatch.fnmatchcase(path, pattern.replace("**/", "*"))
    steps, wanted = path.split("/"), pattern.split("/")
    return len(steps) >= len(wanted) and all(map(fnmatch.fnmatchcase, steps, wanted))


def is_folder(location: str) -> bool:
    """Whether a location is a folder, or ends in a separator as one that is to be made does."""
    files, path = locations.resolve(location)
    return locations.absolute(location).endswith("/") or files.isdir(path)


def delimiter_of(output: str) -> str | None:
    """Return the delimiter that an output's suffix asks for, or None for Parquet."""
    name = output.lower()
    name = name.rpartition(".")[0] if infer_compression(name) else name
    if name.endswith((".xlsx", ".xls", ".json", ".jsonl", ".txt")):
        raise ValueError("--output must be a .csv or .tsv file, or a Parquet file or folder.")
    return {"csv": ",", "tsv": "\t"}.get(name.rpartition(".")[2])


def write_file(tables: Iterable[pa.Table], schema: pa.Schema, output: str) -> None:
    """Write tables as one file, holding one at a time. The types are checked before the first."""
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
            writer = stack.enter_context(
                pyarrow.csv.CSVWriter(stream, csv_schema(schema), write_options=options)
            )
            tables = map(for_csv, tables)
        for table in tables:
            writer.write_table(table)


def write_part(table: pa.Table, location: str) -> None:
    """Write a table as Parquet to one of the locations that `replacing_folder` yields."""
    with locations.replacing(location, tidy=False) as partial:
        pq.write_table(table, partial)
    staging.require_wanted(location)
