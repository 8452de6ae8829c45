"""A request for a column of some files, and the type that its values come back with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import pyarrow as pa

from distrf.table.cells import Kind

Role: TypeAlias = Literal[
    "value",  # text that is nearly all numbers is refused
    "lenient",  # such text is taken as it is
    "category",  # as are numbers whose spelling could tell labels apart, such as 007 and 1.10
    "kept",  # typed only where nothing is lost by it
    "verbatim",  # a delimited file's own text
]

CODED_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class ColumnRequest:
    name: str
    role: Role = "value"
    kind: Kind | None = None  # what a model expects

    @property
    def is_copied(self) -> bool:
        """Whether the column goes to the output, rather than to a forest or a filter."""
        return self.role in ("kept", "verbatim")

    def read_type(self, arrow: pa.DataType) -> pa.DataType:
        """Return the type that values of type `arrow` are read as: a forest's text is coded."""
        if self.role not in ("value", "category"):
            return arrow
        if pa.types.is_dictionary(arrow) and not arrow.ordered:
            return CODED_TEXT if is_text(arrow.value_type) else arrow
        return CODED_TEXT if is_text(arrow) else arrow


def is_text(arrow: pa.DataType) -> bool:
    return arrow in (pa.string(), pa.large_string(), pa.string_view())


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
