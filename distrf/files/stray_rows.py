"""Rows of a delimited file that parse, but are not rows of its table."""

from __future__ import annotations

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import cells
from distrf.files.listing import File
from distrf.files.options import TextOptions

_SPACES = " \t\ufeff"
_COULD_BE_A_VALUE = re.compile(r"[-+]?([\d.,]|inf)", re.IGNORECASE)


def without_rows_of(table: pa.Table, row: tuple[str, ...], padding: str = "") -> pa.Table:
    """Drop the rows that have just these cells, but for spaces and `padding` round them."""
    is_same = pa.scalar(True)
    for column, cell in zip(table.columns, row, strict=True):
        own = pc.utf8_trim(column.fill_null(""), _SPACES + padding)
        is_same = pc.and_(is_same, pc.equal(own, cell))
        if not pc.any(is_same).as_py():
            return table
    return table.filter(pc.invert(is_same))


def may_have_any(table: pa.Table, header: Mapping[str, str], options: TextOptions) -> bool:
    """Whether these columns, typed or coded, allow that a row is empty or repeats the header."""
    if _may_have_row(table, {}, "-", options):
        return True
    return bool(header) and _may_have_row(table, header, "", options)


def _may_have_row(
    table: pa.Table, row: Mapping[str, str], padding: str, options: TextOptions
) -> bool:
    could_be, missing = pa.scalar(True), cells.missing_spellings(options)
    for at, name in enumerate(table.column_names):
        column, cell = table.column(at), row.get(name, "")
        if pa.types.is_dictionary(column.type):
            coded = cells.coded(column)
            is_cell = pc.equal(pc.utf8_trim(coded.dictionary, _SPACES + padding), cell)
            if not is_cell.true_count:
                return False
            could_be = pc.and_(could_be, is_cell.take(coded.indices))
        elif not _COULD_BE_A_VALUE.match(cell):
            if column.null_count == 0 or (cell.lower() not in missing):
                return False
            could_be = pc.and_(could_be, column.is_null())
        else:
            continue
        if not pc.any(could_be).as_py():
            return False
    return True


def refuse_swallowed_rows(file: File, table: pa.Table, delimiter: str) -> None:
    """Raise if a cell has one row's delimiters for each line break, as between two stray quotes."""
    for column in table.columns if table.num_columns > 1 else ():
        texts = cells.coded(column).dictionary if pa.types.is_dictionary(column.type) else column
        texts = texts.filter(pc.match_substring(texts, "\n"))
        expected = pc.multiply(pc.count_substring(texts, "\n"), table.num_columns - 1)
        if suspects := texts.filter(pc.equal(pc.count_substring(texts, delimiter), expected)):
            raise ValueError(
                f"A quoted cell of {file} seems to hold whole rows: {suspects[0].as_py()[:60]!r}. "
                "If its quotes are just text, pass --quote none; if it is one cell, --quote '\"'."
            )
