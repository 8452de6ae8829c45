"""The one type that a column has across Parquet files, and casting each file's values to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from distrf.files.column_requests import CODED_TEXT, ColumnRequest, is_text
from distrf.files.listing import File

_NANOSECOND_RANGE = 2**63 // 1000 - 1  # in microseconds: the years 1677 to 2262


def common_type(request: ColumnRequest, stored: Mapping[pa.DataType, File]) -> pa.DataType:
    """Return a type for the values of all the `stored` types, each with a file that has it."""
    found = dict.fromkeys(stored)
    if request.role != "kept":
        found = dict.fromkeys(_usable(request, own, file) for own, file in stored.items())
    if len(found) == 1:
        return next(iter(found))
    plain = [own.value_type if pa.types.is_dictionary(own) else own for own in found]
    for types in (found, [pa.string() if own == pa.string_view() else own for own in plain]):
        with contextlib.suppress(pa.ArrowException):
            each = [pa.schema({"column": own}) for own in types]
            return pa.unify_schemas(each, promote_options="permissive").types[0]
    clash = " and ".join(f"{own} in {file}" for own, file in stored.items())
    raise ValueError(f"Column {request.name!r} is {clash}. Give it one type.")


def is_bytes(arrow: pa.DataType) -> bool:
    usual = pa.binary(), pa.large_binary(), pa.binary_view()
    return arrow in usual or pa.types.is_fixed_size_binary(arrow)


def _usable(request: ColumnRequest, arrow: pa.DataType, file: File) -> pa.DataType:
    """Return the type that a forest, a filter or a CSV takes a stored type as: bytes are text."""
    if zone := getattr(arrow, "tz", None):
        try:
            pa.array([0], arrow).cast(pa.string())
        except pa.ArrowException:
            cause = f"has the time zone {zone!r}, which this host does not know"
            raise ValueError(f"Column {request.name!r} of {file} {cause}.") from None
    if arrow == pa.uuid() and request.role == "verbatim":
        return pa.string()
    if pa.types.is_dictionary(arrow) and is_bytes(arrow.value_type):
        return pa.dictionary(arrow.index_type, pa.string(), arrow.ordered)
    return pa.string() if is_bytes(arrow) else arrow


def cast(column: pa.ChunkedArray, request: ColumnRequest, arrow: pa.DataType) -> pa.ChunkedArray:
    """Return the column as `arrow`, or raise pyarrow's error if a value would change.

    But whole numbers that are values, in a column that is floats in other files, are rounded as
    pandas rounds them.
    """
    if column.type == pa.uuid() and arrow == pa.string():
        return pa.chunked_array([[own and str(own) for own in column.to_pylist()]], arrow)
    if column.type != arrow:
        if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(arrow):
            column = column.cast(column.type.value_type)
        if arrow == CODED_TEXT and not pa.types.is_dictionary(column.type):
            column = column.cast(pa.string()).dictionary_encode()
        is_value = request.role in ("value", "lenient")
        rounds = is_value and pa.types.is_integer(column.type) and pa.types.is_floating(arrow)
        column = column.cast(arrow, safe=not rounds)
    if arrow == CODED_TEXT or is_text(arrow):  # the reader takes a writer's word that it is UTF-8
        for chunk in column.chunks:
            (chunk.dictionary if arrow == CODED_TEXT else chunk).validate(full=True)
    return column


def cannot_cast(
    file: File, column: pa.ChunkedArray, name: str, arrow: pa.DataType, error: Exception
) -> ValueError:
    stored = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if is_bytes(stored) or is_text(stored):
        return ValueError(f"Column {name!r} of {file} holds bytes that are not UTF-8 text.")
    return ValueError(
        f"Column {name!r} is {stored} in {file}, and cannot be read as {arrow}, the type that it "
        f"has with the other files: {error}. Give it one type."
    )


def with_int96_unit(arrow: pa.DataType, unit: str) -> pa.DataType:
    """Return a type from `read_footer` with its INT96 timestamps, at any depth, in `unit`."""
    if arrow == pa.timestamp("s"):
        return pa.timestamp(unit)
    if not pa.types.is_nested(arrow):
        return arrow
    fields = [arrow.field(at) for at in range(arrow.num_fields)]
    inner = [own.with_type(with_int96_unit(own.type, unit)) for own in fields]
    if inner == fields:
        return arrow
    if pa.types.is_struct(arrow):
        return pa.struct(inner)
    if pa.types.is_map(arrow):
        return pa.map_(*inner[0].type)
    return pa.list_(inner[0])


def fits_nanoseconds(table: pa.Table) -> bool:
    """Whether 64 bits of nanoseconds could hold each of a table's times in microseconds."""
    leaves = (leaf for column in table.columns for c in column.chunks for leaf in _leaves(c))
    times = (leaf.cast(pa.int64()) for leaf in leaves if leaf.type == pa.timestamp("us"))
    return all((pc.max(pc.abs(own)).as_py() or 0) < _NANOSECOND_RANGE for own in times)


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if not pa.types.is_nested(array.type):
        yield array
        return
    for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
        yield from _leaves(child)
