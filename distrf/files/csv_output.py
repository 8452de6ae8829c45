"""Turn a table's columns into what a CSV file can hold, and a spreadsheet can safely open."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_PLAIN_NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?$"


def csv_schema(schema: pa.Schema) -> pa.Schema:
    """Return the schema that `for_csv` gives, or raise ValueError for a type that CSV lacks."""
    for field in schema:
        _require_text_form(field.name, field.type)
    return for_csv(pa.table([pa.nulls(0, own) for own in schema.types], schema.names)).schema


def for_csv(table: pa.Table) -> pa.Table:
    """Return the table with numbers and times as they are, and all else as text.

    Names and text that a spreadsheet would run as a formula get an apostrophe before them.
    """
    columns = [
        column if _is_written_as_it_is(column.type) else _quote_formulas(_as_text(name, column))
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    names = _quote_formulas(pa.chunked_array([table.column_names], pa.string()))
    return pa.table(columns, names.to_pylist())


def _require_text_form(name: str, kind: pa.DataType) -> None:
    if pa.types.is_nested(kind):
        raise ValueError(f"Column {name!r} has lists or records, which need Parquet output.")
    if isinstance(kind, pa.UuidType | pa.JsonType):
        return
    if isinstance(kind, pa.BaseExtensionType):  # a cast would give its storage, not its values
        raise ValueError(f"Column {name!r} is of type {kind}, which needs Parquet output.")
    try:
        pa.nulls(1, kind).cast(pa.string())
    except pa.ArrowException as error:
        raise ValueError(
            f"Column {name!r} is of type {kind}, which needs Parquet output: {error}"
        ) from error


def _is_written_as_it_is(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def _as_text(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if isinstance(column.type, pa.UuidType):
        return pa.chunked_array([[own and str(own) for own in column.to_pylist()]], pa.string())
    if pa.types.is_dictionary(column.type):  # its unused values need not be text
        column = column.cast(column.type.value_type)
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"Column {name!r} holds bytes that are not UTF-8 text, which need Parquet output."
        ) from error


def _quote_formulas(text: pa.ChunkedArray) -> pa.ChunkedArray:
    is_formula = pc.match_substring_regex(text, _FORMULA)
    is_number = pc.match_substring_regex(text, _PLAIN_NUMBER)
    quoted = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(pc.and_not(is_formula, is_number), quoted, text)
