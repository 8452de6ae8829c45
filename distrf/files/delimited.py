"""CSV and TSV files. One pass cuts each into segments and sees every cell, to choose the types."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import duckdb
import pyarrow as pa

from distrf.files import cells, stray_rows
from distrf.files.cells import Profile
from distrf.files.column_requests import ColumnRequest, Segment, require_in_file
from distrf.files.column_types import Conversion, choose_conversion
from distrf.files.dialects import LONGEST_ROW, Head, in_duckdb, read_head, reading_text
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper

SEGMENT_CHARACTERS = 64 << 20
COMPRESSED_FACTOR = 4  # such segments are larger, since reaching one decompresses all before it
_FAULTS = {
    "MISSING COLUMNS": "has fewer cells than the table has columns",
    "TOO MANY COLUMNS": "has more cells than the table has columns",
    "UNQUOTED VALUE": "has a quote that is not closed, or not doubled",
}


class DelimitedFiles:
    def __init__(self, files: Sequence[File], options: TextOptions) -> None:
        self._options = options
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            heads = pool.map(functools.partial(read_head, options=options), files)
            self._heads = {file: head for file, head in zip(files, heads, strict=True) if head}
        if not self._heads:
            raise ValueError(f"{files[0]} has no rows.")
        self.names = list({name: None for head in self._heads.values() for name in head.names})
        self.indexes = {name for head in self._heads.values() for name in _index_names(head)}

    def cut(
        self, files: Sequence[File], requests: Sequence[ColumnRequest], mapper: Mapper
    ) -> tuple[list[Segment], dict[ColumnRequest, pa.DataType]]:
        files = [file for file in files if file in self._heads]
        for file in files:
            require_in_file(file, self._heads[file].names, requests)
        names = list({request.name: None for request in requests})
        blanks = [_Segment(file, self._heads[file], self._options) for file in files]
        scans = mapper.map("scan", _scan, blanks, names)
        doubt_points = any(blank.head.dialect.delimiter == ";" for blank in blanks)
        conversions = {}
        for request in requests:
            seen = sum((profiles[request.name] for _, profiles in scans), Profile())
            conversions[request] = choose_conversion(request, seen, self._options, doubt_points)
        segments = [
            replace(segment, conversions=conversions) for own, _ in scans for segment in own
        ]
        if n_empty := sum(segment.n_empty for segment in segments):
            first = next(segment.file for segment in segments if segment.n_empty)
            warnings.warn(f"Left out {n_empty} row(s) of empty cells, as in {first}.", stacklevel=2)
        return list(segments), {
            request: conversion.type for request, conversion in conversions.items()
        }


def _index_names(head: Head) -> tuple[str, ...]:
    """pandas writes its index without a name, and calls that "Unnamed: 0" on reading it back."""
    unnamed = itertools.takewhile(re.compile(r"(Unnamed: 0(\.\d+)?)?").fullmatch, head.header or ())
    return head.names[: len(list(unnamed))]


@dataclass(frozen=True)
class _Segment:
    file: File
    head: Head
    options: TextOptions
    start: int = 0  # as the text stream's `tell` has it
    n_characters: int = 0
    first_line: int = 0
    n_rows: int = 0
    n_empty: int = 0
    conversions: Mapping[ColumnRequest, Conversion] = field(default_factory=dict)

    def read(self, requests: Sequence[ColumnRequest]) -> list[pa.ChunkedArray]:
        with reading_text(self.file, self.options) as stream:
            stream.seek(self.start)
            table, _ = self.parse(stream.read(self.n_characters))
        if len(table) != self.n_rows:
            raise ValueError(f"{self.file} changed while it was being read.")
        return [self.conversions[request](table[request.name]) for request in requests]

    def parse(self, text: str) -> tuple[pa.Table, int]:
        """Return the cells as text, and how many rows of empty cells it has left out."""
        dialect, names = self.head.dialect, self.head.names
        columns = {f"c{at}": "VARCHAR" for at in range(len(names))}
        query = (
            "FROM read_csv(?, auto_detect = false, header = false, delim = ?, quote = ?, "
            "escape = ?, columns = ?, store_rejects = true, max_line_size = ?)"
        )
        with in_duckdb(text) as (connection, path):
            arguments = path, dialect.delimiter, dialect.quote, dialect.escape, columns, LONGEST_ROW
            try:
                table = connection.sql(query, params=arguments).to_arrow_table()
            except duckdb.Error as error:
                raise ValueError(f"{self.file} cannot be read: {error}".split("\n")[0]) from error
            rejects = "SELECT line, error_type, csv_line FROM reject_errors ORDER BY line"
            for _, fault, content in connection.execute(rejects).fetchall():
                if content.strip(f" \t\n\x1a{dialect.delimiter}"):
                    raise self._bad_line(text, fault, content.strip("\n"))
        table = table.rename_columns(list(names))
        table = stray_rows.without_rows_of(table, self.head.header) if self.head.header else table
        filled = stray_rows.without_rows_of(table, ("",) * len(names), padding="-")
        return filled, len(table) - len(filled)

    def _bad_line(self, text: str, fault: str, content: str) -> ValueError:
        found = re.search(f"^{re.escape(content[:500])}{'$' * (len(content) <= 500)}", text, re.M)
        line = self.first_line + text.count("\n", 0, found.start() if found else 0)
        return ValueError(
            f"Line {line} of {self.file} {_FAULTS.get(fault, 'cannot be read')}: {content[:80]!r}. "
            f"The table has {len(self.head.names)}, parted by {self.head.dialect.delimiter!r}; "
            "correct the line, or pass --delimiter, --quote or --escape."
        )


def _scan(blank: _Segment, names: list[str]) -> tuple[list[_Segment], dict[str, Profile]]:
    file, options, dialect = blank.file, blank.options, blank.head.dialect
    size = SEGMENT_CHARACTERS * (COMPRESSED_FACTOR if file.compression else 1)
    segments: list[_Segment] = []
    profiles = dict.fromkeys(names, Profile())
    line, n_rows, table = blank.head.n_lines + 1, 0, None
    with reading_text(file, options) as stream:
        for _ in range(blank.head.n_lines):
            stream.readline()
        while True:
            start, text = stream.tell(), stream.read(size) + stream.readline()
            if not text:
                break
            more = 1 << 10
            while more < LONGEST_ROW and dialect.ends_in_quotes(text):
                text, more = text + stream.read(more) + stream.readline(), 2 * more
            segment = replace(blank, start=start, n_characters=len(text), first_line=line)
            table, n_empty = segment.parse(text)
            if options.quote is None and dialect.quote in text:
                stray_rows.refuse_swallowed_rows(file, table, dialect.delimiter)
            for name in names:
                profiles[name] += cells.profile(table[name], options, str(file), n_rows)
            segments.append(replace(segment, n_rows=len(table), n_empty=n_empty))
            line, n_rows = line + text.count("\n"), n_rows + len(table)
    if table:
        stray_rows.refuse_totals(file, table)
    return segments, profiles
