"""A location's files as one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from distrf import locations
from distrf.files import cells, filtering
from distrf.files.column_requests import ColumnRequest, Segment
from distrf.files.column_types import VERBATIM, choose_conversion
from distrf.files.delimited import DelimitedFiles
from distrf.files.listing import File, keys_of, list_files
from distrf.files.options import TextOptions
from distrf.files.parquet import ParquetFiles
from distrf.training.mapping import Mapper

_KEY_SPELLING = TextOptions(missing=[])


@dataclass(frozen=True)
class FilePartition:
    """A segment with its folders' keys and the row filter."""

    segment: Segment
    keys: Mapping[ColumnRequest, pa.Scalar]
    condition: str | None = None
    tested: tuple[ColumnRequest, ...] = ()  # the columns of the condition

    def read(self, requests: Sequence[ColumnRequest]) -> pa.Table:
        """Return the rows that pass, with a column for each request."""
        columns = self._columns([*requests, *self.tested])
        table = pa.table(
            [columns[request] for request in requests], [request.name for request in requests]
        )
        return table if self.condition is None else table.take(self._passing(columns))

    def count(self) -> int:
        return len(self._passing(self._columns(self.tested)))

    def _columns(self, requests: Sequence[ColumnRequest]) -> dict[ColumnRequest, pa.ChunkedArray]:
        stored = list({request: None for request in requests if request not in self.keys})
        columns = dict(zip(stored, self.segment.read(stored), strict=True))
        keys = {request: self.keys[request] for request in requests if request in self.keys}
        return columns | {
            request: pa.repeat(key, self.segment.n_rows) for request, key in keys.items()
        }

    def _passing(self, columns: dict[ColumnRequest, pa.ChunkedArray]) -> Sequence[int]:
        assert self.condition is not None
        tested = {request.name: columns[request] for request in self.tested}
        return filtering.passing_rows(self.condition, tested, self.segment.n_rows)  # type: ignore[return-value]


@dataclass(frozen=True)
class Selection:
    """The partitions that may have passing rows, and the type that each request gets."""

    partitions: list[FilePartition]
    types: dict[ColumnRequest, pa.DataType]

    def empty(self, requests: Sequence[ColumnRequest]) -> pa.Table:
        return pa.schema(
            [(request.name, self.types[request]) for request in requests]
        ).empty_table()

    def count(self, mapper: Mapper) -> list[int]:
        if any(own.condition for own in self.partitions):
            return mapper.map("count", FilePartition.count, self.partitions)
        return [own.segment.n_rows for own in self.partitions]


class Dataset:
    """Opening one reads only the files' headers or footers."""

    def __init__(self, location: str, options: TextOptions) -> None:
        self.name = locations.shown(location)
        root, self._files = list_files(locations.absolute(location))
        by_format = {file.is_parquet(): file for file in self._files}
        if len(by_format) > 1:
            raise ValueError(
                f"{self.name} holds both Parquet and other files, such as {by_format[False]}. "
                "Choose some with a pattern, such as '*.parquet'."
            )
        self._stored = (
            ParquetFiles(self._files) if True in by_format else DelimitedFiles(self._files, options)
        )
        keys = {key: None for file in self._files for key in file.keys}
        self._keys = [key for key in keys if key not in self._stored.names]
        self.names = [*self._stored.names, *self._keys]
        # Columns that are read only by name: saved indexes, and keys of the folders above.
        aside = self._stored.indexes | (keys_of(root).keys() & set(self._keys))
        self.own_names = [name for name in self.names if name not in aside]

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.names]:
            hint = " If it has more, pass --delimiter." if len(self.names) == 1 else ""
            raise ValueError(
                f"{self.name} has no column {', '.join(map(repr, missing))}. "
                f"Its columns are {', '.join(map(repr, self.names))}.{hint}"
            )

    def select(
        self, requests: Sequence[ColumnRequest], condition: str | None, mapper: Mapper
    ) -> Selection:
        self.require(request.name for request in requests)
        values = {
            request.name: request for request in requests if request.role in ("value", "category")
        }
        named = filtering.columns_in(condition or "", self.names)
        tested = tuple(values.get(name, ColumnRequest(name, "lenient")) for name in named)
        needed = list(dict.fromkeys([*requests, *tested]))
        keys = {request: self._key(request) for request in needed if request.name in self._keys}
        chosen = list(range(len(self._files)))
        if condition is not None and set(tested) <= keys.keys():  # whole files pass or fail
            tested_keys = {request.name: keys[request] for request in tested}
            chosen = filtering.passing_rows(condition, tested_keys, len(chosen)).tolist()
            condition, tested = None, ()
        places = {self._files[at]: at for at in chosen}
        stored = [request for request in needed if request not in keys]
        segments, types = self._stored.cut(list(places), stored, mapper)
        types |= {request: column.type for request, column in keys.items()}
        if condition is not None:  # so that a mistake in it is found here, and at once
            filtering.passing_rows(condition, {w.name: pa.nulls(0, types[w]) for w in tested}, 0)
        partitions = [
            FilePartition(
                segment,
                {request: keys[request][places[segment.file]] for request in keys},
                condition,
                tested,
            )
            for segment in segments
        ]
        return Selection(partitions, types)

    def _key(self, request: ColumnRequest) -> pa.ChunkedArray:
        """Return a key's value for each file: numbers or dates where all are, and else text."""
        texts = pa.chunked_array([[_value_of(request.name, f) for f in self._files]], pa.string())
        seen = cells.profile(texts, _KEY_SPELLING, f"the folders of {self.name}", 0)
        if request.role == "value":
            request = replace(request, role="lenient")
        conversion = choose_conversion(request, seen, _KEY_SPELLING, doubt_points=False)
        return (VERBATIM if seen.n_dashes else conversion)(texts)


def _value_of(key: str, file: File) -> str | None:
    if key not in file.keys:
        raise ValueError(f"{file} is in no {key}=... folder, as other files are.")
    return file.keys[key]


def as_frame(table: pa.Table) -> pd.DataFrame:
    return with_plain_numbers(table).to_pandas(date_as_object=False, use_threads=False)


def with_plain_numbers(table: pa.Table) -> pa.Table:
    """By way of text a decimal becomes the nearest float, as it does in Python."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)
