"""`--where`: one SQL condition on a row, which DuckDB evaluates with no access to files."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import database
from distrf.table.arrays import HostArray

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"((?:[^"]|"")*)"|(\w+)""")


def columns_in(condition: str, names: Iterable[str]) -> list[str]:
    words = {
        (quoted.replace('""', '"') or bare).lower() for quoted, bare in _TOKEN.findall(condition)
    }
    return [name for name in names if name.lower() in words]


def passing_rows(condition: str, columns: dict[str, pa.ChunkedArray], n_rows: int) -> HostArray:
    number = f"row_{uuid.uuid4().hex}"
    columns = {name: _nan_as_null(column) for name, column in columns.items()}
    table = pa.table(columns | {number: np.arange(n_rows)})
    try:
        with database.connect(reads_files=False) as connection:
            passing = connection.from_arrow(table).filter(condition).project(number)
            return np.sort(passing.fetchnumpy()[number])
    except duckdb.Error as error:
        cause = str(error).split("\n")[0].rstrip("!.")
        raise ValueError(
            f"The filter {condition!r} cannot be used. {cause}. It is an SQL condition, such as "
            """month <= 10 AND "home city" = 'Oslo'."""
        ) from None


def _nan_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """To a forest NaN is missing. To SQL it is greater than every number."""
    is_float = column.type in (pa.float32(), pa.float64())
    return pc.if_else(pc.is_nan(column), None, column) if is_float else column
