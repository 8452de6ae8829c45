"""A segment of a delimited file, and reading it once a scan has chosen its columns' types."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import pyarrow as pa

from distrf.files import cells, clean_rows, extents, untidy_rows
from distrf.files.column_requests import CODED_TEXT, ColumnRequest
from distrf.files.column_types import Conversion
from distrf.files.extents import Extent
from distrf.files.heads import Head
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.files.segments import changed

Form: TypeAlias = Literal[
    "lines",  # clean, with each row on one line
    "breaks",  # clean, with line breaks in some quoted cells
    "untidy",
]


@dataclass(frozen=True)
class TextSegment:
    file: File
    head: Head
    extent: Extent
    digest: int  # of the block that was scanned
    form: Form
    n_rows: int
    unproven: frozenset[str]  # the scanned columns that must be read as text, and then converted

    def rows(self, options: TextOptions) -> bytes:
        """Return the bytes of the rows, or raise if they are not those that were scanned."""
        if not self.file.has_listed_size():
            raise changed(self.file)
        block = extents.fetch(self.file, options, self.extent)
        if extents.digest(block) != self.digest:
            raise changed(self.file)
        return block if self.extent.start else block[self.head.n_bytes :]

    def parse(self, options: TextOptions, types: Mapping[str, pa.DataType | None]) -> pa.Table:
        """Return at least these columns. Untidy rows are text, whatever the `types`."""
        rows = self.rows(options)
        if self.form == "untidy":
            return untidy_rows.parse(self.file, self.head, rows, self.extent.first_line)[0]
        return clean_rows.parse(rows, self.head, options, types, self.form == "breaks")

    def cells(self, options: TextOptions, names: Collection[str]) -> dict[str, pa.DictionaryArray]:
        table = self.parse(options, dict.fromkeys(names, CODED_TEXT))
        return {name: as_cells(table[name]) for name in names}


def as_cells(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return a column of text from either parser in the one form that `cells.coded` has."""
    return clean_rows.as_cells(column) if column.type == CODED_TEXT else cells.coded(column)


@dataclass(frozen=True)
class TextReader:
    options: TextOptions
    conversions: Mapping[ColumnRequest, Conversion]

    def read(
        self, segments: Sequence[TextSegment], requests: Sequence[ColumnRequest]
    ) -> list[pa.ChunkedArray]:
        if not requests:
            return []
        conversions = {request: self.conversions[request] for request in requests}
        parts = [self._read(segment, conversions) for segment in segments]
        if len(parts) == 1:
            return list(parts[0].columns)
        return list(pa.concat_tables(parts).combine_chunks().columns)

    def _read(self, segment: TextSegment, conversions: dict[ColumnRequest, Conversion]) -> pa.Table:
        types = {
            request.name: CODED_TEXT if request.name in segment.unproven else _parsed_type(own)
            for request, own in conversions.items()
        }
        table, columns = segment.parse(self.options, types), []
        for request, conversion in conversions.items():
            column = table.column(request.name)
            if request.name in segment.unproven:
                column = conversion(as_cells(column), request)
            elif conversion.spelling:
                column = clean_rows.as_microseconds(column)
            columns.append(column)
        return pa.table(columns, [request.name for request in conversions])


def _parsed_type(conversion: Conversion) -> pa.DataType | None:
    """Return None for dates, whose unit and zone pyarrow has to infer as it did in the scan."""
    return None if conversion.spelling else conversion.type
