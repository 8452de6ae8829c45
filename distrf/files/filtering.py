"""`--where`: one SQL condition on a row, which DuckDB evaluates with no access to files."""

from __future__ import annotations

import collections
import re
import uuid
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import database
from distrf.table.arrays import HostArray

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"((?:[^"]|"")*)"|(\w+)""")


def columns_in(condition: str, names: Iterable[str]) -> list[str]:
    """Return the names that the condition uses, in any case; but of `a` and `A`, the one spelt."""
    words = {quoted.replace('""', '"') or bare for quoted, bare in _TOKEN.findall(condition)}
    alike: dict[str, list[str]] = collections.defaultdict(list)
    for name in names:
        alike[name.lower()].append(name)
    used = []
    for word in sorted({word.lower() for word in words} & alike.keys()):
        found = [name for name in alike[word] if name in words] or alike[word]
        if len(found) > 1:
            raise ValueError(
                f"The filter {condition!r} cannot be used. SQL does not tell the columns "
                f"{' and '.join(map(repr, found))} apart; name just one, as it is spelt."
            )
        used += found
    return used


def passing_rows(condition: str, columns: dict[str, pa.ChunkedArray], n_rows: int) -> HostArray:
    """Return the positions, in order, of the rows for which the condition holds."""
    number = f"row_{uuid.uuid4().hex}"
    columns = {name: _nan_as_null(column) for name, column in columns.items()}
    table = pa.table(columns | {number: np.arange(n_rows)})
    try:
        with database.connect(reads_files=False) as connection:
            passing = connection.from_arrow(table).filter(condition).project(number)
            return np.sort(passing.fetchnumpy()[number])
    except database.error_type() as error:
        cause = str(error).split("\n")[0].rstrip("!.")
        raise ValueError(
            f"The filter {condition!r} cannot be used. {cause}. It is an SQL condition, such as "
            """month <= 10 AND "home city" = 'Oslo'."""
        ) from None


def _nan_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Make NaN null, since SQL would take it to be greater than every number."""
    if column.type == pa.float16():  # which DuckDB lacks
        column = column.cast(pa.float32())
    is_float = column.type in (pa.float32(), pa.float64())
    return pc.if_else(pc.is_nan(column), None, column) if is_float else column
