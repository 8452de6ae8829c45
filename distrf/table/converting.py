"""Turn a pandas or an Arrow column into cells, without a copy where its buffer will do."""

from __future__ import annotations

import datetime
import decimal
import numbers
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distrf.table.arrays import HostArray
from distrf.table.cells import Cells, Kind, as_levels
from distrf.table.columns import settled_order

EXACT = 2**53  # float64 holds every whole number below this
MICROSECONDS = {"D": 86_400e6, "s": 1e6, "ms": 1e3, "us": 1.0}  # in each unit but "ns"

_is = pa.types


def cells_of(column: pd.Series | pa.ChunkedArray | HostArray, label: str) -> Cells:
    """`label` names the column in an error."""
    if isinstance(column, pa.ChunkedArray):
        return _of_arrow(column, label)
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return Cells.plain("number", np.asarray(column))
    column = column if isinstance(column, pd.Series) else pd.Series(column)
    if isinstance(dtype, pd.CategoricalDtype):
        return _of_categorical(column, label)
    if isinstance(dtype, pd.SparseDtype):
        return cells_of(column.sparse.to_dense(), label)
    if isinstance(dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if dtype.kind == "c" and len(column):
        raise ValueError(f"Complex data not supported, in column {label}.")
    if dtype == np.dtype(object) or getattr(dtype, "storage", None) == "python":
        return _of_objects(column, label)
    return _through_arrow(column, label)


def is_text(arrow: pa.DataType) -> bool:
    arrow = arrow.value_type if _is.is_dictionary(arrow) else arrow
    return bool(_is.is_string(arrow) or _is.is_large_string(arrow) or _is.is_string_view(arrow))


def text_codes(column: pa.ChunkedArray) -> tuple[HostArray, pa.Array]:
    """Return a code for each cell of text, -1 where it is missing, and their dictionary."""
    if not _is.is_dictionary(column.type):
        column = column.cast(pa.large_string()) if _is.is_string_view(column.type) else column
        column = column.dictionary_encode()
    codes, dictionary = _codes(column)
    return codes, dictionary.cast(pa.large_string())


def _of_categorical(column: pd.Series, label: str) -> Cells:
    categories, codes = column.dtype.categories, column.array.codes
    declared = {"is_declared": True, "is_ordered": bool(column.dtype.ordered)}
    if categories.dtype.kind in "mM":
        return _decoded(cells_of(pd.Series(categories), label), codes)
    if categories.dtype.kind in "biuf":
        return Cells.coded("number", codes, as_levels(categories.tolist()), **declared)
    if isinstance(categories.dtype, pd.StringDtype) and categories.dtype.storage == "pyarrow":
        dictionary = _as_arrow(pd.Series(categories)).combine_chunks()
        return Cells.coded("text", codes, dictionary, **declared)
    spelt = (str(own) if isinstance(own, decimal.Decimal) else own for own in categories.tolist())
    return Cells.coded("text", codes, as_levels(spelt), **declared)


def _of_objects(column: pd.Series, label: str) -> Cells:
    inferred = pd.api.types.infer_dtype(column)
    if inferred == "string":
        codes, present = pd.factorize(column)
        return Cells.coded("text", codes, as_levels(present.tolist()))
    if (missing := column.isna().to_numpy()).all():
        return _empty(len(column))
    are_numbers = inferred in ("integer", "floating", "mixed-integer-float", "decimal")
    if are_numbers or (inferred.startswith("mixed") and all(map(_is_number, column[~missing]))):
        floats = np.where(missing, np.nan, column.to_numpy()).astype(np.float64)
        if not _may_be_rounded(floats):
            return Cells.plain("number", floats)
        codes, present = pd.factorize(column)
        return Cells.coded("number", codes, as_levels(present.tolist()))
    if inferred in ("date", "mixed") and _mixes_days_and_times(column.to_numpy()):
        return _of_objects(pd.Series([*map(_as_datetime, column)], dtype=object), label)
    if inferred in ("datetime", "timedelta") and any(map(_has_nanoseconds, column[~missing])):
        column = column.infer_objects()  # since Arrow would drop them
    return _through_arrow(column, label)


def _mixes_days_and_times(values: HostArray) -> bool:
    """Arrow would read them all as the first one's type."""
    types = set(map(type, values)) - {type(pd.NaT)}
    return datetime.date in types and any(issubclass(own, datetime.datetime) for own in types)


def _as_datetime(value: object) -> object:
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return value


def _has_nanoseconds(value: object) -> bool:
    return bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | decimal.Decimal)


def _may_be_rounded(floats: HostArray) -> bool:
    return bool((np.abs(floats) >= EXACT).any())


def _as_arrow(column: pd.Series) -> pa.ChunkedArray:
    arrow = pa.array(column)
    return arrow if isinstance(arrow, pa.ChunkedArray) else pa.chunked_array([arrow])


def _through_arrow(column: pd.Series, label: str) -> Cells:
    try:
        arrow = _as_arrow(column)
    except (pa.ArrowException, TypeError, OverflowError):
        _refuse(column, label)
    if _is.is_dictionary(arrow.type) and _is_spelt(arrow.type.value_type):
        arrow = arrow.cast(arrow.type.value_type)  # to pandas, an ArrowDtype is no categorical
    if isinstance(arrow.type, pa.BaseExtensionType) or _is.is_nested(arrow.type):
        return _empty(len(column)) if column.isna().all() else _refuse(column, label)
    return _of_arrow(arrow, label)


def _of_arrow(column: pa.ChunkedArray, label: str) -> Cells:
    arrow = column.type
    if _is.is_floating(arrow):
        return Cells.plain("number", column.to_numpy())
    if _is.is_integer(arrow) or _is.is_boolean(arrow):
        return Cells.plain("number", *_with_mask(column))
    if _is.is_dictionary(arrow):
        return _of_dictionary(column, label)
    if column.null_count == len(column):
        return _empty(len(column))
    if is_text(arrow):
        codes, dictionary = text_codes(column)
        return Cells.coded("text", codes, dictionary, uses_every_level=True)
    if _is.is_temporal(arrow) and not _is.is_interval(arrow):
        return _of_times(column)
    if _is.is_decimal(arrow):
        return _of_decimals(column)
    if _is_bytes(arrow):
        try:
            return _of_arrow(column.cast(pa.large_binary()).cast(pa.large_string()), label)
        except pa.ArrowInvalid:
            raise TypeError(f"Column {label} holds bytes that are not UTF-8 text.") from None
    series = column.to_pandas()  # which knows pandas' own types, such as periods
    return _refuse(series, label) if series.dtype == object else cells_of(series, label)


def _with_mask(column: pa.ChunkedArray) -> tuple[HostArray, HostArray | None]:
    if column.null_count == 0:
        return column.to_numpy(), None
    filler = pa.scalar(False if _is.is_boolean(column.type) else 0, column.type)
    return column.fill_null(filler).to_numpy(), column.is_null().to_numpy()


def _codes(column: pa.ChunkedArray) -> tuple[HostArray, pa.Array]:
    """Join the chunks of a dictionary column. A null in the dictionary is a missing cell."""
    arrow = column.type
    if column.num_chunks == 0:
        return np.empty(0, np.int8), pa.array([], arrow.value_type)
    chunks = column.chunks
    if all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks[1:]):
        dictionary, maps = _entries(chunks[0].dictionary), None
    else:
        dictionaries = [_entries(chunk.dictionary) for chunk in chunks]
        joined = pa.concat_arrays(dictionaries).dictionary_encode()
        stops = np.cumsum([len(own) for own in dictionaries])
        dictionary, maps = joined.dictionary, np.split(joined.indices.fill_null(-1), stops[:-1])
        if arrow.ordered:
            dictionary, maps = _in_settled_order(dictionary, maps)
    if dictionary.null_count:
        is_valid = dictionary.is_valid().to_numpy(zero_copy_only=False)
        maps = [np.where(is_valid, np.cumsum(is_valid) - 1, -1)] * len(chunks)
        dictionary = dictionary.drop_null()
    codes, start = np.empty(len(column), np.min_scalar_type(-1 - len(dictionary))), 0
    for at, chunk in enumerate(chunks):
        own = chunk.indices
        own = (own.cast(pa.int64()).fill_null(-1) if own.null_count else own).to_numpy()
        codes[start : start + len(own)] = own if maps is None else np.append(maps[at], -1)[own]
        start += len(own)
    return codes, dictionary


def _in_settled_order(
    dictionary: pa.Array, maps: list[HostArray]
) -> tuple[pa.Array, list[HostArray]]:
    """Reorder a joined dictionary to agree with every chunk's, if they settle one order."""
    maps = [np.asarray(own) for own in maps]
    order = settled_order({tuple(dict.fromkeys(own[own >= 0].tolist())) for own in maps})
    if not order:
        return dictionary, maps
    places = np.append(np.argsort(order), -1)
    return dictionary.take(np.array(order)), [places[own] for own in maps]


def _entries(dictionary: pa.Array) -> pa.Array:
    """Return a dictionary as the categories that pandas makes of it, in a type that is hashed."""
    arrow = dictionary.type
    if _extension_name(arrow) == "pandas.period":
        return dictionary.storage
    if _is_spelt(arrow) or _extension_name(arrow) == "pandas.interval":
        spelt = [None if pd.isna(own) else str(own) for own in dictionary.to_pandas()]
        return pa.array(spelt, pa.large_string())
    return dictionary.cast(pa.large_string()) if _is.is_string_view(arrow) else dictionary


def _is_spelt(arrow: pa.DataType) -> bool:
    """Whether pandas holds such categories as Python's objects, whose levels are their text."""
    is_bytes = _is_bytes(arrow) or _is.is_fixed_size_binary(arrow)
    return bool(is_bytes or _is.is_date(arrow) or _is.is_time(arrow) or _is.is_decimal(arrow))


def _is_bytes(arrow: pa.DataType) -> bool:
    return bool(_is.is_binary(arrow) or _is.is_large_binary(arrow) or _is.is_binary_view(arrow))


def _extension_name(arrow: pa.DataType) -> str | None:
    return getattr(arrow, "extension_name", None)


def _of_dictionary(column: pa.ChunkedArray, label: str) -> Cells:
    declared = {"is_declared": True, "is_ordered": bool(column.type.ordered)}
    codes, dictionary = _codes(column)
    if is_text(dictionary.type):
        return Cells.coded("text", codes, dictionary.cast(pa.large_string()), **declared)
    entries = _of_arrow(pa.chunked_array([dictionary]), label)
    if entries.kind not in ("number", "text"):
        return _decoded(entries, codes)
    entries = entries.as_coded()
    codes = np.append(entries.values, -1)[codes]
    return Cells.coded(entries.kind, codes, entries.dictionary, **declared)


def _decoded(entries: Cells, codes: HostArray) -> Cells:
    """Timestamps and durations are never levels."""
    return Cells.plain(entries.kind, np.append(entries.numbers(), np.nan)[codes])


def _of_times(column: pa.ChunkedArray) -> Cells:
    """Microseconds since 1970, in UTC if they have a zone; or since midnight."""
    arrow = column.type
    kind: Kind = "date" if _is.is_timestamp(arrow) or _is.is_date(arrow) else "duration"
    unit = "D" if _is.is_date32(arrow) else getattr(arrow, "unit", "ms")
    ticks, missing = _with_mask(column.cast(pa.int32() if arrow.bit_width == 32 else pa.int64()))
    values = microseconds(ticks, unit)
    if missing is not None:
        values[missing] = np.nan
    if arrow.bit_width == 64:  # pandas can leave NaT's own number in a column of Arrow's
        values[ticks == np.iinfo(np.int64).min] = np.nan
    return Cells.plain(kind, values)


def microseconds(ticks: Any, unit: str) -> Any:
    if unit == "ns":  # whole microseconds apart from the rest, so that all units round alike
        whole, rest = divmod(ticks, 1000)
        return whole * 1.0 + rest / 1000
    return ticks * MICROSECONDS[unit]


def _of_decimals(column: pa.ChunkedArray) -> Cells:
    """By way of text a decimal becomes the nearest float, as it does in Python."""
    text = column.cast(pa.string())
    floats = pc.cast(text, pa.float64()).to_numpy()
    if not _may_be_rounded(floats):
        return Cells.plain("number", floats)
    spelt = Cells.coded("number", *text_codes(text))
    return replace(spelt, dictionary=as_levels(map(decimal.Decimal, map(str, spelt.levels()))))


def _empty(n_rows: int) -> Cells:
    return Cells("empty", np.full(n_rows, np.nan, np.float32))


def _refuse(column: pd.Series, label: str) -> NoReturn:
    found = " and ".join(sorted({type(value).__name__ for value in column.dropna()}))
    raise TypeError(
        f"Column {label} holds values of type {found}. The X argument must be made of columns "
        "that each hold one kind of value: a string, a date, a duration or a number."
    )
