"""Parse any rows of a delimited file into cells of text, with DuckDB, or name the faulty line."""

from __future__ import annotations

import re

import pyarrow as pa

from distrf.files import database, stray_rows
from distrf.files.dialects import LONGEST_ROW
from distrf.files.heads import Head
from distrf.files.listing import File

_FAULTS = {
    "MISSING COLUMNS": "has fewer cells than the table has columns",
    "TOO MANY COLUMNS": "has more cells than the table has columns",
    "UNQUOTED VALUE": "has a quote that is not closed, or not doubled",
}


def parse(file: File, head: Head, rows: bytes, first_line: int) -> tuple[pa.Table, int]:
    """Return the cells, less any repeated header and rows of empty cells; and how many of those."""
    dialect, names = head.dialect, head.names
    text = rows.decode().replace("\r\n", "\n").replace("\r", "\n")
    columns = {f"c{at}": "VARCHAR" for at in range(len(names))}
    query = (
        "FROM read_csv(?, auto_detect = false, header = false, delim = ?, quote = ?, "
        "escape = ?, columns = ?, store_rejects = true, max_line_size = ?)"
    )
    with database.connect_to_text(text) as (connection, path):
        arguments = path, dialect.delimiter, dialect.quote, dialect.escape, columns, LONGEST_ROW
        try:
            table = connection.sql(query, params=arguments).to_arrow_table()
        except database.error_type() as error:
            raise ValueError(f"{file} cannot be read: {error}".split("\n")[0]) from error
        rejects = "SELECT line, error_type, csv_line FROM reject_errors ORDER BY line"
        for _, fault, content in connection.execute(rejects).fetchall():
            if content.strip(f" \t\n\x1a{dialect.delimiter}"):
                content = content.strip("\n")
                raise _bad_line(file, head, first_line + _line_of(content, text), fault, content)
    table = table.rename_columns(list(names))
    table = stray_rows.without_rows_of(table, head.header) if head.header else table
    filled = stray_rows.without_rows_of(table, ("",) * len(names), padding="-")
    return filled, len(table) - len(filled)


def _line_of(content: str, text: str) -> int:
    found = re.search(f"^{re.escape(content[:500])}{'$' * (len(content) <= 500)}", text, re.M)
    return text.count("\n", 0, found.start() if found else 0)


def _bad_line(file: File, head: Head, line: int, fault: str, content: str) -> ValueError:
    return ValueError(
        f"Line {line} of {file} {_FAULTS.get(fault, 'cannot be read')}: {content[:80]!r}. "
        f"The table has {len(head.names)}, parted by {head.dialect.delimiter!r}; "
        "correct the line, or pass --delimiter, --quote or --escape."
    )
