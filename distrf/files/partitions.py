"""The rows that were selected from a dataset, as partitions that any thread or worker can read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import filtering
from distrf.files.column_requests import ColumnRequest
from distrf.files.listing import File
from distrf.files.segments import Reader, Segment
from distrf.table.arrays import HostArray
from distrf.training.mapping import Mapper


@dataclass(frozen=True)
class FilePartition:
    """A run of segments, with their folders' keys and the row filter."""

    reader: Reader
    segments: tuple[Segment, ...]
    keys: Mapping[ColumnRequest, pa.Array]  # a value for each segment
    respelt: Mapping[ColumnRequest, ColumnRequest]  # requests whose name the files spell otherwise
    condition: str | None = None
    tested: tuple[ColumnRequest, ...] = ()  # the columns of the condition

    def read(self, requests: Sequence[ColumnRequest]) -> pa.Table:
        """Return the rows that pass, with a column for each request. It uses only this thread."""
        stored = [self.respelt.get(own, own) for own in requests] if self.respelt else requests
        columns = self._columns([*stored, *self.tested])
        table = pa.table([columns[own] for own in stored], [own.name for own in requests])
        return table if self.condition is None else table.take(self._passing(columns))

    def count(self) -> int:
        """Return how many rows pass."""
        if self.condition is None:
            return sum(segment.n_rows for segment in self.segments)
        return len(self._passing(self._columns(self.tested)))

    def file_with_gaps(self, request: ColumnRequest) -> File:
        """Return the first file in which a row that passes has no value for the request."""
        for at, segment in enumerate(self.segments[:-1]):
            keys = {key: values[at : at + 1] for key, values in self.keys.items()}
            column = replace(self, segments=(segment,), keys=keys).read([request]).column(0)
            if pc.any(column.is_null(nan_is_null=True)).as_py():
                return segment.file
        return self.segments[-1].file

    def _columns(self, requests: Sequence[ColumnRequest]) -> dict[ColumnRequest, pa.ChunkedArray]:
        stored = list({request: None for request in requests if request not in self.keys})
        columns = dict(zip(stored, self.reader.read(self.segments, stored), strict=True))
        if keys := [request for request in self.keys if request in requests]:
            lengths = [segment.n_rows for segment in self.segments]
            owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
            columns |= {request: self.keys[request].take(owners) for request in keys}
        return columns

    def _passing(self, columns: dict[ColumnRequest, pa.ChunkedArray]) -> HostArray:
        assert self.condition is not None
        tested = {request.name: columns[request] for request in self.tested}
        n_rows = sum(segment.n_rows for segment in self.segments)
        return filtering.passing_rows(self.condition, tested, n_rows)


@dataclass(frozen=True)
class Selection:
    """The partitions that may have passing rows, and the type that each request gets."""

    partitions: list[FilePartition]
    types: dict[ColumnRequest, pa.DataType]  # as `FilePartition.read` returns them
    stored_types: dict[ColumnRequest, pa.DataType]  # in which text is coded only if it is stored so

    def empty(self, requests: Sequence[ColumnRequest]) -> pa.Table:
        return pa.schema([(own.name, self.types[own]) for own in requests]).empty_table()

    def count(self, mapper: Mapper) -> list[int]:
        """Return how many rows of each partition pass. Only a filter makes this read them."""
        if any(own.condition for own in self.partitions):
            return mapper.map("count", FilePartition.count, self.partitions)
        return [own.count() for own in self.partitions]
