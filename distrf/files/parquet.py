"""Parquet files, cut at their row groups. Only the columns in use are read."""

from __future__ import annotations

import concurrent.futures
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from distrf import locations
from distrf.files import cells
from distrf.files.column_requests import ColumnRequest, Segment, require_in_file
from distrf.files.column_types import looks_like_numbers
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper

SEGMENT_CELLS = 1 << 24  # of the columns in use
GLANCE_ROWS = 10_000


class _Footer(NamedTuple):
    schema: pa.Schema
    group_rows: list[int]


class ParquetFiles:
    def __init__(self, files: Sequence[File]) -> None:
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            self._footers = dict(zip(files, pool.map(_read_footer, files), strict=True))
        schemas = [footer.schema for footer in self._footers.values()]
        self.names = list({name: None for schema in schemas for name in schema.names})
        self.indexes = {
            name
            for schema in schemas
            for name in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(name, str)
        }

    def cut(
        self, files: Sequence[File], requests: Sequence[ColumnRequest], _mapper: Mapper
    ) -> tuple[list[Segment], dict[ColumnRequest, pa.DataType]]:
        for file in files:
            require_in_file(file, self._footers[file].schema.names, requests)
        types = {
            request.name: self._common_type(files or [*self._footers], request)
            for request in requests
        }
        most_rows = SEGMENT_CELLS // max(1, len(types))
        segments = [
            _Segment(file, groups, n_rows, types)
            for file in files
            for groups, n_rows in _runs(self._footers[file].group_rows, most_rows)
        ]
        guessed = [
            request.name for request in requests if request.role == "value" and request.kind is None
        ]
        if segments and (texts := [name for name in guessed if _is_text(types[name])]):
            _refuse_spelt_numbers(segments[0].file, texts)
        return list(segments), {request: types[request.name] for request in requests}

    def _common_type(self, files: Sequence[File], request: ColumnRequest) -> pa.DataType:
        schemas = {file: self._footers[file].schema for file in files}
        found = {
            s.field(request.name).type: f for f, s in schemas.items() if request.name in s.names
        }
        if len(found) == 1:
            return next(iter(found))
        plain = [own.value_type if pa.types.is_dictionary(own) else own for own in found]
        for types in (found, plain):
            with contextlib.suppress(pa.ArrowException):
                each = [pa.schema({"column": own}) for own in types]
                return pa.unify_schemas(each, promote_options="permissive").types[0]
        clash = " and ".join(f"{own} in {file}" for own, file in found.items())
        raise ValueError(f"Column {request.name!r} is {clash}. Give it one type.")


@dataclass(frozen=True)
class _Segment:
    file: File
    groups: range
    n_rows: int
    types: Mapping[str, pa.DataType]

    def read(self, requests: Sequence[ColumnRequest]) -> list[pa.ChunkedArray]:
        with _opened(self.file) as parquet:
            names = list({request.name: None for request in requests})
            table = parquet.read_row_groups(self.groups, names, use_threads=False)
        if names and len(table) != self.n_rows:
            raise ValueError(f"{self.file} changed while it was being read.")
        return [table[request.name].cast(self.types[request.name]) for request in requests]


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Any]:
    remote = locations.is_url(file.location)  # where reading ahead would fetch unused columns
    try:
        with file.open(**{"cache_type": "none"} if remote else {}) as stream:
            yield pq.ParquetFile(stream, pre_buffer=remote)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file} cannot be read as Parquet: {error}") from error


def _read_footer(file: File) -> _Footer:
    with _opened(file) as parquet:
        schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        group_rows = [parquet.metadata.row_group(group).num_rows for group in groups]
    if repeated := [name for name in schema.names if len(schema.get_all_field_indices(name)) > 1]:
        raise ValueError(f"{file} has more than one column called {repeated[0]!r}.")
    return _Footer(schema, group_rows)


def _runs(group_rows: list[int], most_rows: int) -> Iterator[tuple[range, int]]:
    first = n_rows = 0
    for group, own in enumerate(group_rows):
        if n_rows and n_rows + own > most_rows:
            yield range(first, group), n_rows
            first, n_rows = group, 0
        n_rows += own
    if n_rows:
        yield range(first, len(group_rows)), n_rows


def _is_text(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_string(arrow) or pa.types.is_large_string(arrow))


def _refuse_spelt_numbers(file: File, names: list[str]) -> None:
    """A CSV with one odd cell often becomes Parquet with a column of text."""
    with _opened(file) as parquet:
        batch = next(parquet.iter_batches(GLANCE_ROWS, columns=names))
    for name in names:
        column = pa.chunked_array([batch[name].cast(pa.string())])
        seen = cells.profile(column, TextOptions(), str(file), 0)
        if looks_like_numbers(seen):
            cell, place = next(iter((seen.others or seen.numbers).items()))
            raise ValueError(
                f"Column {name!r} is stored as text, such as {cell!r} in {place}, but seems to "
                f"hold numbers. Store it as numbers or, if it holds labels, pass --categorical "
                f"{name!r}."
            )
