"""The head of a delimited file: its dialect, its columns' names, and where its rows start."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from distrf.files import cells, extents
from distrf.files.dialects import LONGEST_ROW, Dialect, find_dialect, may_quote_oddly
from distrf.files.listing import File, map_files
from distrf.files.options import TextOptions

HEAD_CHARACTERS = 1 << 18
HEAD_ROWS = 500
MOST_TITLES = 12

Rows: TypeAlias = dict[int, tuple[str, ...]]  # by the line on which each ends

_VALUE = re.compile(r"\W*\d[\d\WeET]*Z?")


@dataclass(frozen=True)
class Head:
    """All that lies above the first row of data. Files with the same header share one."""

    dialect: Dialect
    n_lines: int
    n_bytes: int  # as UTF-8
    digest: int
    header: tuple[str, ...] | None  # its cells
    names: tuple[str, ...]

    def starts(self, block: bytes) -> bool:
        return extents.digest(block[: self.n_bytes]) == self.digest


def read_heads(files: Sequence[File], options: TextOptions) -> dict[File, Head]:
    """Return each file's head. Files with no text, such as compressed empty parts, are left out."""
    first = _read_head(files[0], options, None)
    heads = [first, *map_files(lambda file: _read_head(file, options, first), files[1:])]
    return {file: head for file, head in zip(files, heads, strict=True) if head}


def _read_head(file: File, options: TextOptions, known: Head | None) -> Head | None:
    with extents.reading_text(file, options) as stream:
        skipped = "".join(stream.readline() for _ in range(options.skip_rows or 0))
        raw = stream.read(HEAD_CHARACTERS) + stream.readline(LONGEST_ROW)
    if "\0" in raw:
        cause = "it has NUL characters, as UTF-16 and binary files do"
        raise extents.wrong_encoding(file, options, cause)
    if known and _fits(known, skipped + raw):
        return known
    text = raw.lstrip("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if not text or text.isspace():
        return None
    dialect = find_dialect(file, text, options)
    rows = _first_rows(file, text, dialect)
    if options.header is False:
        width = collections.Counter(map(len, rows.values())).most_common(1)[0][0]
        line, header, names = 0, None, _names(file, ("",) * width)
    else:
        line, header = _find_header(file, rows, options)
        names = _names(file, header)
    above = (skipped + "".join(itertools.islice(io.StringIO(raw, newline=""), line))).encode()
    n_lines = (options.skip_rows or 0) + line
    return Head(dialect, n_lines, len(above), extents.digest(above), header, names)


def _fits(known: Head, text: str) -> bool:
    """Whether a file that starts with `text` has the same head as another, and quotes alike."""
    dialect = known.dialect
    if not known.header or not all(known.header) or {dialect.quote, dialect.escape} != {'"'}:
        return False
    start = text[: known.n_bytes + 1].encode()
    if start[known.n_bytes - 1 : known.n_bytes] not in (b"\n", b"\r") or not known.starts(start):
        return False
    if may_quote_oddly(text, dialect.delimiter):
        return False
    below = text[len(start[: known.n_bytes].decode()) :]
    first_row = re.match(r"[^\r\n]*", below)
    return first_row is not None and first_row[0].count(dialect.delimiter) == len(known.names) - 1


def _first_rows(file: File, text: str, dialect: Dialect) -> Rows:
    """Return the first rows that are not blank."""
    reader, rows = dialect.rows_of(text), {}
    with contextlib.suppress(csv.Error):  # a very long cell: the rows above it will do
        for row in itertools.islice(reader, HEAD_ROWS):
            if any(stripped := tuple(map(str.strip, row))):
                rows[reader.line_num] = stripped
    if not rows:
        raise ValueError(f"{file} has no rows, or its first has a quote that is never closed.")
    return rows


def _find_header(file: File, rows: Rows, options: TextOptions) -> tuple[int, tuple[str, ...]]:
    """Return the line on which the header ends, and its cells."""
    skipped, first = options.skip_rows or 0, next(iter(rows))
    line = first if options.skip_rows is not None else _header_line(file, rows, options)
    if options.header is None and _looks_like_data(line, rows, options):
        raise ValueError(
            f"{file} seems to have no header: line {skipped + line} holds values, not names. Pass "
            "--no-header to call its columns column1, column2 and so on. If it has a header, pass "
            "--header, with --skip-rows for any lines above it."
        )
    header, below = rows[line], [row for later, row in rows.items() if later > line]
    if below and all(len(row) == len(header) + 1 for row in below) and any(r[-1] for r in below):
        header = ("", *header)  # R gives its row names no heading
    return line, header[: max(at for at, cell in enumerate(header) if cell) + 1]


def _header_line(file: File, rows: Rows, options: TextOptions) -> int:
    line = _first_full_line(rows)
    above = [earlier for earlier in rows if earlier < line]
    has_gaps = above and 2 * sum(map(bool, rows[above[-1]])) >= len(rows[line])
    if has_gaps and _looks_like_data(line, rows, options):
        line = above.pop()
    tabular = [at for at in above if sum(map(bool, rows[at])) > 2 and any(map(_is_value, rows[at]))]
    if (len(tabular) > 1 or len(above) > MOST_TITLES) and not _looks_like_data(line, rows, options):
        raise ValueError(
            f"The header of {file} seems to be line {line}, but the lines above it may be rows of "
            f"a table. To leave them out, pass --skip-rows {line - 1}."
        )
    return line


def _first_full_line(rows: Rows) -> int:
    """Return the first line that fills each mostly filled column, bar an index. Titles do not."""
    first = next(iter(rows))
    if all(rows[first]) and len(rows[first]) == max(map(len, rows.values())):
        return first
    filled = [{at for at, cell in enumerate(row) if cell} for row in rows.values()]
    counts = collections.Counter(itertools.chain.from_iterable(filled))
    dense = {at for at, count in counts.items() if 2 * count >= len(rows)} - {min(counts)}
    for line, own in zip(rows, filled, strict=True):
        if dense <= own and 2 * len(own) >= len(counts):
            return line
    return first


def _looks_like_data(line: int, rows: Rows, options: TextOptions) -> bool:
    """Whether a row has numbers or dates wherever those below have, or else repeats their words."""
    below = [row for later, row in rows.items() if later > line]
    n_copies, n_repeated, has_values = below.count(rows[line]), 0, False
    for at, cell in enumerate(rows[line]):
        column = [row[at] for row in below if at < len(row)]
        n_repeated += column.count(cell) > n_copies
        if cell and _has_values(column, options):
            if _has_values([cell], options) is False:
                return False
            has_values = True
    return has_values or 2 * n_repeated >= len(rows[line])


def _has_values(column: list[str], options: TextOptions) -> bool | None:
    """Whether most cells are numbers or dates. None if all are missing."""
    missing = cells.missing_spellings(options)
    texts = [text for text in column if text.lower() not in missing]
    return 2 * sum(map(_is_value, texts)) > len(texts) if texts else None


def _is_value(text: str) -> bool:
    return _VALUE.fullmatch(text) is not None


def _names(file: File, header: tuple[str, ...]) -> tuple[str, ...]:
    tidied = cells.tidy(pa.array(header, pa.string())).to_pylist()
    names = tuple(cell or f"column{at + 1}" for at, cell in enumerate(tidied))
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{file} has more than one column called {repeated[0]!r}.")
    return names
