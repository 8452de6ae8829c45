"""Rows of a delimited file that parse, but are not rows of its table."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files.listing import File

LAST_ROWS = 4  # among which totals are looked for, since notes may follow them
_TOTALS = re.compile(r"((grand |sub-? ?)?totals?|sum)\W*", re.IGNORECASE)
_PERHAPS_TOTALS = re.compile(r"(grand|total|sum|all|overall|average|avg|mean).*", re.IGNORECASE)


def without_rows_of(table: pa.Table, cells: tuple[str, ...], padding: str = "") -> pa.Table:
    """Drop the rows that have just these cells, but for spaces and `padding` round them."""
    is_same = pa.scalar(True)
    for column, cell in zip(table.columns, cells, strict=True):
        own = pc.utf8_trim(column.fill_null(""), f" \t\ufeff{padding}")
        is_same = pc.and_(is_same, pc.equal(own, cell))
        if not pc.any(is_same).as_py():
            return table
    return table.filter(pc.invert(is_same))


def refuse_swallowed_rows(file: File, table: pa.Table, delimiter: str) -> None:
    """Between two stray quotes, each line break comes with one row's delimiters."""
    for column in table.columns if table.num_columns > 1 else ():
        cells = column.filter(pc.match_substring(column, "\n"))
        expected = pc.multiply(pc.count_substring(cells, "\n"), table.num_columns - 1)
        if suspects := cells.filter(pc.equal(pc.count_substring(cells, delimiter), expected)):
            raise ValueError(
                f"A quoted cell of {file} seems to hold whole rows: {suspects[0].as_py()[:60]!r}. "
                "If its quotes are just text, pass --quote none; if it is one cell, --quote '\"'."
            )


def refuse_totals(file: File, table: pa.Table) -> None:
    for row in range(max(0, len(table) - LAST_ROWS), len(table)):
        filled = (column for column in table.columns if (column[row].as_py() or "").strip())
        if (column := next(filled, None)) is None:
            continue
        label = column[row].as_py().strip()
        if not _PERHAPS_TOTALS.match(label) and not _TOTALS.fullmatch(label):
            continue
        is_no_level = pc.index(column, column[row]).as_py() == row
        if is_no_level and (_TOTALS.fullmatch(label) or _adds_up(table[: row + 1])):
            raise ValueError(f"The row {label!r} at the end of {file} holds totals. Remove it.")


def _adds_up(table: pa.Table) -> bool:
    """Whether some last cell is the sum or the mean of differing numbers above it."""
    for column in table.columns:
        *above, last = pd.to_numeric(column.to_pandas(), errors="coerce")
        numbers = pd.Series(above, dtype=float).dropna()
        is_news = numbers.nunique() > 2 and last not in numbers.to_numpy()
        if is_news and np.isclose([numbers.sum(), numbers.mean()], last, rtol=1e-4, atol=0).any():
            return True
    return False
