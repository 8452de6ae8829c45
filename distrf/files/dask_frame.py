"""`distrf.read_table`."""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import ClassVar

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import clear_known_categories

from distrf.estimators.placement import choose_client, open_mapper
from distrf.files.column_requests import CODED_TEXT, ColumnRequest, is_text
from distrf.files.dataset import Dataset
from distrf.files.options import TextOptions
from distrf.files.partitions import FilePartition

FLOAT_DIGITS = 15

_KEYWORDS = {f"--{own.name.replace('_', '-')}": f"{own.name}=" for own in fields(TextOptions)}
_KEYWORDS |= {"--header": "header=True", "--no-header": "header=False"}
_KEYWORDS |= {"--categorical": "categorical=", "--drop": "columns= without it"}


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Iterable[str] | None = None,
    where: str | None = None,
    categorical: Iterable[str] | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    missing: Iterable[str] | None = None,
) -> dd.DataFrame:
    """Return CSV, TSV or Parquet files as a Dask frame of what the commands read from them.

    Parameters
    ----------
    path : a file, a folder, a glob or a URL
    columns : those to read; by default all but a saved index
    where : a condition in DuckDB's SQL, such as "month <= 10"
    categorical : columns whose cells are labels, even if they look like numbers

    The other keywords are the commands' flags for delimited files, which docs/files.md explains.
    Such files are scanned at once to find their types, on the default client if there is one.
    """
    with _naming_keywords(), open_mapper(choose_client(True, None)) as mapper:
        options = TextOptions(
            *(delimiter, quote, escape, header, skip_rows, encoding),
            *(decimal, thousands, date_format, _listed(missing)),
        )
        data = Dataset(os.fspath(path), options)
        names, labels = _listed(columns), _listed(categorical) or []
        if names == []:
            raise ValueError("columns must name at least one column.")
        names, labels = names and data.find(names), data.find(labels)
        requests = {
            name: ColumnRequest(name, "category" if name in labels else "value")
            for name in names or data.own_names
        }
        selection = data.select(list(requests.values()), where, mapper)
    types = {name: selection.stored_types[request] for name, request in requests.items()}
    read = _Reader(requests, pa.schema(types).empty_table())
    meta = clear_known_categories(read(None))
    partitions: list[FilePartition | None] = [*selection.partitions] or [None]
    return dd.from_map(read, partitions, meta=meta, label="read-table", enforce_metadata=False)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads a partition as a pandas frame. Dask passes `columns` when only some are in use."""

    requests: dict[str, ColumnRequest]
    empty: pa.Table
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    reads_files: ClassVar[bool] = True  # so a lazy prediction may read them itself

    def __call__(
        self, partition: FilePartition | None, columns: list[str] | None = None
    ) -> pd.DataFrame:
        chosen = [self.requests[name] for name in columns or self.requests]
        table = partition.read(chosen) if partition else self.empty.select([c.name for c in chosen])
        for at, own in enumerate(table.schema):
            if own.type == CODED_TEXT and not pa.types.is_dictionary(self.empty[own.name].type):
                table = table.set_column(at, own.name, table.column(at).cast(pa.large_string()))
            elif pa.types.is_decimal(own.type):
                is_label = chosen[at].role == "category"
                table = table.set_column(at, own.name, _decimals(table.column(at), is_label))
        frame = table.to_pandas(date_as_object=False, use_threads=False, types_mapper=_pandas_type)
        types = {own.name: "category" for own in chosen if own.role == "category"}
        types = {name: types[name] for name in types if not _holds_decimals(table[name].type)}
        types |= {own.name: "float64" for own in table.schema if pa.types.is_null(own.type)}
        return frame.astype(types) if types else frame

    def __dask_tokenize__(self) -> str:
        return self.token


def _decimals(column: pa.ChunkedArray, is_label: bool) -> pa.ChunkedArray:
    """Decimals become the nearest floats, unless those could run two of them together."""
    if column.type.precision <= FLOAT_DIGITS:
        return column.cast(pa.string()).cast(pa.float64())
    return column.dictionary_encode() if is_label else column


def _holds_decimals(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(getattr(arrow, "value_type", arrow)))


def _pandas_type(arrow: pa.DataType) -> object:
    """Return a dtype that is the same whether or not there are gaps, and is never `object`."""
    is_a = pa.types
    if _holds_decimals(arrow):
        return pd.ArrowDtype(arrow)
    if is_a.is_integer(arrow):
        return pd.api.types.pandas_dtype(str(arrow).capitalize().replace("Ui", "UI"))
    if is_a.is_boolean(arrow):
        return pd.BooleanDtype()
    if is_text(arrow):
        return pd.StringDtype("pyarrow")
    usual = is_a.is_floating, is_a.is_timestamp, is_a.is_date, is_a.is_duration, is_a.is_dictionary
    return None if any(is_(arrow) for is_ in (*usual, is_a.is_null)) else pd.ArrowDtype(arrow)


def _listed(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


@contextlib.contextmanager
def _naming_keywords() -> Iterator[None]:
    """Add to a message that advises flags which keywords those are in `read_table`."""
    try:
        yield
    except ValueError as error:
        flags = [
            own for own in dict.fromkeys(re.findall(r"--[\w-]+", str(error))) if own in _KEYWORDS
        ]
        if not flags:
            raise
        pairs = ", and ".join(f"{flag} is {_KEYWORDS[flag]}" for flag in flags)
        raise ValueError(f"{error} In read_table, {pairs}") from None
