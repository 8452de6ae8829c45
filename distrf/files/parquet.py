"""Parquet files, cut at their row groups. Only the columns in use are read."""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from distrf.files import cells, parquet_types
from distrf.files.column_requests import CODED_TEXT, ColumnRequest, is_text
from distrf.files.column_types import looks_like_numbers
from distrf.files.footers import Footer, naming_faults, read_footer
from distrf.files.listing import File, map_files
from distrf.files.options import TextOptions
from distrf.files.profiles import profile
from distrf.files.segments import Segmented, join_small, require_in_file
from distrf.training.mapping import Mapper

SEGMENT_CELLS = 1 << 22  # of the columns in use
JOINED_BYTES = 1 << 26  # of whole files, which bounds a partition whose cells are long
HELD_FOOTER_BYTES = 1 << 25  # as stored, of all files; parsed, they take several times as much
GLANCE_ROWS = 10_000


@dataclass(frozen=True)
class _Stored:
    footer: Footer
    schema: int  # its position among the distinct ones
    group_rows: list[int]


@dataclass(frozen=True)
class _Segment:
    footer: Footer
    schema: int
    groups: range
    n_rows: int

    @property
    def file(self) -> File:
        return self.footer.file


class ParquetFiles:
    """Columns are examined once for each distinct schema, however many files have it."""

    def __init__(self, files: Sequence[File]) -> None:
        found: dict[bytes, pa.Schema] = {}
        pandas_notes: set[bytes] = set()
        most_bytes = HELD_FOOTER_BYTES // len(files)

        def read(file: File) -> tuple[Footer, bytes, list[int]]:
            footer, schema = read_footer(file)
            metadata, notes = footer.metadata, schema.metadata or {}
            pandas_notes.add(notes.get(b"pandas", b"{}"))
            key = schema.remove_metadata().serialize().to_pybytes()
            found.setdefault(key, schema)
            rows = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
            is_held = metadata.serialized_size <= most_bytes
            return footer if is_held else replace(footer, metadata=None), key, rows

        self._stored: dict[File, _Stored] = {}
        self._schemas: list[pa.Schema] = []
        positions: dict[bytes, int] = {}
        for file, (footer, key, rows) in zip(files, map_files(read, files), strict=True):
            if key not in positions:
                positions[key] = len(self._schemas)
                self._schemas.append(_with_unique_names(found[key], file))
            self._stored[file] = _Stored(footer, positions[key], rows)
        self.names = list({name: None for schema in self._schemas for name in schema.names})
        indexes = (json.loads(own).get("index_columns", ()) for own in pandas_notes)
        self.indexes = {name for own in indexes for name in own if isinstance(name, str)}

    def segment(
        self, files: Sequence[File], requests: Sequence[ColumnRequest], mapper: Mapper
    ) -> Segmented:
        examples: dict[int, File] = {}  # the first file of each schema
        for file in files or self._stored:
            examples.setdefault(self._stored[file].schema, file)
        for at, file in examples.items() if files else ():
            require_in_file(file, self._schemas[at].names, requests)
        stored: dict[str, dict[pa.DataType, File]] = {request.name: {} for request in requests}
        for at, file in examples.items():
            for own in (own for own in self._schemas[at] if own.name in stored):
                stored[own.name].setdefault(own.type, file)

        most_rows = max(1, SEGMENT_CELLS // max(1, len(stored)))
        segments = [
            _Segment(own.footer, own.schema, groups, n_rows)
            for own in map(self._stored.__getitem__, files)
            for groups, n_rows in _runs_of_groups(own.group_rows, most_rows)
        ]
        runs = join_small(segments, lambda own: _fullness(own, most_rows))
        unit = _int96_unit(stored, runs, mapper)
        types = {
            request: parquet_types.common_type(
                request,
                {
                    parquet_types.with_int96_unit(t, unit): f
                    for t, f in stored[request.name].items()
                },
            )
            for request in requests
        }
        if any(getattr(own, "ordered", False) for own in types.values()):
            runs = [(segment,) for segment in segments]  # each may list only some of the levels
        reader = _Reader({r: r.read_type(own) for r, own in types.items()}, unit)
        guessed = [r for r in requests if r.role == "value" and not r.kind and is_text(types[r])]
        if segments and guessed:
            _refuse_spelt_numbers(segments[0], reader, guessed)
        return Segmented(reader, runs, types)


@dataclass(frozen=True)
class _Reader:
    types: Mapping[ColumnRequest, pa.DataType]
    int96_unit: str

    def read(
        self, segments: Sequence[_Segment], requests: Sequence[ColumnRequest]
    ) -> list[pa.ChunkedArray]:
        if not requests:
            return []
        names = list({request.name: None for request in requests})
        coded = [request.name for request in requests if self.types[request] == CODED_TEXT]
        parts = []
        for _, run in itertools.groupby(segments, lambda own: own.schema):
            loaded = [(own.file, _load(own, names, coded, self.int96_unit)) for own in run]
            try:
                parts.append(self.cast(loaded[0][0], _joined([own for _, own in loaded]), requests))
            except (ValueError, pa.ArrowException):  # a file at a time, to name the right one
                parts += [self.cast(file, table, requests) for file, table in loaded]
        return list(pa.concat_tables(parts).columns)

    def cast(self, file: File, table: pa.Table, requests: Sequence[ColumnRequest]) -> pa.Table:
        """Return a file's rows with the requests' types, or raise with the column and file."""
        columns = []
        for request in requests:
            column, arrow = table.column(request.name), self.types[request]
            try:
                columns.append(parquet_types.cast(column, request, arrow))
            except pa.ArrowException as error:
                raise parquet_types.cannot_cast(file, column, request.name, arrow, error) from error
        return pa.table(columns, [request.name for request in requests])


def _load(segment: _Segment, names: list[str], coded: list[str], int96_unit: str) -> pa.Table:
    """Return a segment's columns as they are stored."""
    with segment.footer.opened(coded, int96_unit) as parquet:
        try:
            return parquet.read_row_groups(segment.groups, names, use_threads=False)
        except (pa.ArrowException, OSError):
            for name in names:
                with naming_faults(segment.file, name):
                    parquet.read_row_groups(segment.groups, [name], use_threads=False)
            raise


def _joined(tables: list[pa.Table]) -> pa.Table:
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()


def _with_unique_names(schema: pa.Schema, file: File) -> pa.Schema:
    if repeated := [name for name, n in collections.Counter(schema.names).items() if n > 1]:
        raise ValueError(f"{file} has more than one column called {repeated[0]!r}.")
    return schema


def _runs_of_groups(group_rows: list[int], most_rows: int) -> Iterator[tuple[range, int]]:
    """Yield runs of row groups, and their rows: at most `most_rows`, unless a run is one group."""
    first = n_rows = 0
    for group, own in enumerate(group_rows):
        if n_rows and n_rows + own > most_rows:
            yield range(first, group), n_rows
            first, n_rows = group, 0
        n_rows += own
    if n_rows:
        yield range(first, len(group_rows)), n_rows


def _fullness(segment: _Segment, most_rows: int) -> float:
    return max(segment.n_rows / most_rows, min(1, segment.file.size / JOINED_BYTES))


def _int96_unit(
    stored: Mapping[str, Mapping[pa.DataType, File]],
    runs: Sequence[Sequence[_Segment]],
    mapper: Mapper,
) -> str:
    """Return "ns" unless an INT96 time lies beyond its range, where pyarrow would wrap it round."""
    names = [
        name
        for name, types in stored.items()
        if any(parquet_types.with_int96_unit(own, "ns") != own for own in types)
    ]
    return "ns" if not names or all(mapper.map("times", _fit_nanoseconds, runs, names)) else "us"


def _fit_nanoseconds(segments: Sequence[_Segment], names: list[str]) -> bool:
    return all(parquet_types.fits_nanoseconds(_load(own, names, [], "us")) for own in segments)


def _refuse_spelt_numbers(first: _Segment, reader: _Reader, requests: list[ColumnRequest]) -> None:
    """Raise if a column of text starts with numbers, as one from a CSV with an odd cell does."""
    with first.footer.opened() as parquet:
        names = [request.name for request in requests]
        batch = next(parquet.iter_batches(GLANCE_ROWS, columns=names, use_threads=False))
    table = reader.cast(first.file, pa.table(batch), requests)
    for name, column in zip(names, table.columns, strict=True):
        seen = profile(cells.coded(column.cast(pa.string())), TextOptions(), str(first.file))
        if looks_like_numbers(seen):
            cell, place = next(iter((seen.others or seen.numbers).items()))
            raise ValueError(
                f"Column {name!r} is stored as text, such as {cell!r} in {place}, but seems to "
                f"hold numbers. Store it as numbers or, if it holds labels, pass --categorical "
                f"{name!r}."
            )
