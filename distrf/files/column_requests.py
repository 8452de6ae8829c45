"""A request for a column of some files, and the segments that each format answers it with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

import pyarrow as pa

from distrf.files.listing import File
from distrf.table.columns import Kind

Role: TypeAlias = Literal[
    "value",  # text that is nearly all numbers is refused
    "lenient",  # such text is taken as it is
    "category",  # as are numbers whose spelling could tell labels apart, such as 007 and 1.10
    "kept",  # typed only where nothing is lost by it
    "verbatim",  # a delimited file's own text
]


@dataclass(frozen=True)
class ColumnRequest:
    name: str
    role: Role = "value"
    kind: Kind | None = None  # what a model expects


class Segment(Protocol):
    @property
    def file(self) -> File: ...

    @property
    def n_rows(self) -> int: ...

    def read(self, requests: Sequence[ColumnRequest]) -> list[pa.ChunkedArray]: ...


def kind_of(arrow: pa.DataType) -> Kind:
    if pa.types.is_dictionary(arrow):
        return kind_of(arrow.value_type)
    if pa.types.is_null(arrow):
        return "empty"
    if pa.types.is_timestamp(arrow) or pa.types.is_date(arrow):
        return "date"
    if pa.types.is_temporal(arrow):
        return "duration"
    return "number" if pa.types.is_primitive(arrow) or pa.types.is_decimal(arrow) else "text"


def require_in_file(file: File, names: Sequence[str], requests: Sequence[ColumnRequest]) -> None:
    if lacking := [request.name for request in requests if request.name not in names]:
        raise ValueError(
            f"{file} has no column {lacking[0]!r}, which other files have. Give all files the same "
            "columns, or leave it out of training with --drop."
        )
