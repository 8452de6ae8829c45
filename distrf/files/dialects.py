"""How one delimited file is written: its dialect, and where its table starts."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import duckdb
import pyarrow as pa

from distrf.files import cells, database
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.lazy import cached_property

HEAD_CHARACTERS = 1 << 18
HEAD_ROWS = 500
MOST_TITLES = 12
LONGEST_ROW = 1 << 24  # characters; a quote that is still open after so many is taken for a slip


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str

    def ends_in_quotes(self, text: str) -> bool:
        """A quote opens a cell only at its start; elsewhere it is an inch sign."""
        return (
            bool(self.quote) and self.quote in text and self._closed.match(text).end() < len(text)
        )

    @cached_property
    def _closed(self) -> Any:
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        before = rf"{re.escape(self.delimiter[-1])}\n"
        inner = f"{escape}{quote}" if quote == escape else rf"{escape}[\s\S]"
        literal = f"(?<=[^{before} ]){quote}|(?<=[^{before}] ){quote}"
        quoted = f"{quote}(?:[^{quote}{escape}]++|{inner})*+{quote}"
        return re.compile(f"(?:[^{quote}]++|{literal}|{quoted})*+")


@dataclass(frozen=True)
class Head:
    dialect: Dialect
    n_lines: int  # above the first row of data
    header: tuple[str, ...] | None  # its cells
    names: tuple[str, ...]


@contextlib.contextmanager
def reading_text(file: File, options: TextOptions) -> Iterator[TextIO]:
    try:
        with file.open("rt", encoding=options.encoding, compression=file.compression) as text:
            yield text
    except UnicodeError as error:
        raise _wrong_encoding(file, options, str(error)) from None
    except (EOFError, OSError) as error:
        raise OSError(f"{file} cannot be read: {error}") from error


@contextlib.contextmanager
def in_duckdb(text: str) -> Iterator[tuple[Any, str]]:
    """Yield a connection, and a file of the text for it."""
    with (
        tempfile.TemporaryDirectory(prefix="distrf-") as folder,
        database.connect(reads_files=True) as connection,
    ):
        path = Path(folder, "rows.csv")
        path.write_bytes(text.encode())
        yield connection, str(path)


def read_head(file: File, options: TextOptions) -> Head | None:
    """Return None for a file that has no text, as a compressed empty part has not."""
    with reading_text(file, options) as stream:
        for _ in range(options.skip_rows or 0):
            stream.readline()
        text = (stream.read(HEAD_CHARACTERS) + stream.readline(LONGEST_ROW)).lstrip("\ufeff")
    if "\0" in text:
        raise _wrong_encoding(file, options, "it has NUL characters, as UTF-16 and binary files do")
    if not text.strip():
        return None
    dialect = _sniff(file, text, options)
    rows = _first_rows(file, text, dialect)
    skipped, first = options.skip_rows or 0, next(iter(rows))
    if options.header is False:
        width = collections.Counter(map(len, rows.values())).most_common(1)[0][0]
        return Head(dialect, skipped, None, _names(file, ("",) * width))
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
    header = header[: max(at for at, cell in enumerate(header) if cell) + 1]
    return Head(dialect, skipped + line, header, _names(file, header))


def _sniff(file: File, text: str, options: TextOptions) -> Dialect:
    delimiter = {"tab": "\t", "\\t": "\t"}.get(options.delimiter or "", options.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"--delimiter must be one character or 'tab', not {delimiter!r}.")
    delimiter = delimiter or _rival_of_comma(text)
    query = (
        "SELECT Delimiter, Quote, Escape FROM sniff_csv(?, header = false, all_varchar = true, "
        f"null_padding = true, ignore_errors = true, comment = ''{', delim = ?' * bool(delimiter)})"
    )
    with in_duckdb(text) as (connection, path):
        try:
            found = connection.execute(query, [path, *filter(None, [delimiter])]).fetchone()
        except duckdb.Error as error:
            raise ValueError(
                f"{file} cannot be read as a table: no delimiter fits its lines. Check its quotes, "
                "or pass --delimiter."
            ) from error
    if options.quote == "none":
        return Dialect(found[0], "", "")
    quote = options.quote or ("'" if found[1] == "'" and f"'{found[0]}'" in text else '"')
    return Dialect(found[0], quote, options.escape or ("\\" if found[2] == "\\" else quote))


def _rival_of_comma(text: str) -> str | None:
    """Decimal commas can outnumber the delimiters, and DuckDB takes what gives most columns."""
    lines = re.sub('"[^"\n]*"', "", text).splitlines()
    n_lines = {mark: sum(mark in line for line in lines) for mark in ";\t|,"}
    best = max(n_lines, key=n_lines.__getitem__)
    return best if best != "," and n_lines[","] else None


def _first_rows(file: File, text: str, dialect: Dialect) -> dict[int, tuple[str, ...]]:
    """Return the rows that are not blank, by the line on which each ends."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=None if dialect.escape == dialect.quote else dialect.escape,
        skipinitialspace=True,
    )
    rows = {}
    with contextlib.suppress(csv.Error):  # a very long cell: the rows above it will do
        for row in itertools.islice(reader, HEAD_ROWS):
            if any(stripped := tuple(cell.strip() for cell in row)):
                rows[reader.line_num] = stripped
    if not rows:
        raise ValueError(f"{file} has no rows, or its first has a quote that is never closed.")
    return rows


def _header_line(file: File, rows: dict[int, tuple[str, ...]], options: TextOptions) -> int:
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


def _first_full_line(rows: dict[int, tuple[str, ...]]) -> int:
    """Titles fill few cells. A header fills each column that is mostly filled, but an index's."""
    filled = [{at for at, cell in enumerate(row) if cell} for row in rows.values()]
    counts = collections.Counter(itertools.chain.from_iterable(filled))
    dense = {at for at, count in counts.items() if 2 * count >= len(rows)} - {min(counts)}
    for line, own in zip(rows, filled, strict=True):
        if dense <= own and 2 * len(own) >= len(counts):
            return line
    return next(iter(rows))


def _looks_like_data(line: int, rows: dict[int, tuple[str, ...]], options: TextOptions) -> bool:
    """Whether a row has numbers or dates wherever those below have, or else repeats their words."""
    below = [row for later, row in rows.items() if later > line]
    is_like_them, is_repeated = [], []
    for at, cell in enumerate(rows[line]):
        column = [row[at] for row in below if at < len(row)]
        is_repeated.append(column.count(cell) > below.count(rows[line]))
        if cell and _has_values(column, options):
            is_like_them.append(_has_values([cell], options) is not False)
    return all(is_like_them) if is_like_them else 2 * sum(is_repeated) >= len(is_repeated)


def _has_values(column: list[str], options: TextOptions) -> bool | None:
    """Whether most cells are numbers or dates. None if all are missing."""
    texts = cells.as_text(pa.chunked_array([column], pa.string()), options).drop_null().to_pylist()
    return 2 * sum(map(_is_value, texts)) > len(texts) if texts else None


def _is_value(text: str) -> bool:
    return bool(re.fullmatch(r"\W*\d[\d\WeET]*Z?", text))


def _names(file: File, header: tuple[str, ...]) -> tuple[str, ...]:
    tidied = cells.tidy(pa.array(header, pa.string())).to_pylist()
    names = tuple(cell or f"column{at + 1}" for at, cell in enumerate(tidied))
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{file} has more than one column called {repeated[0]!r}.")
    return names


def _wrong_encoding(file: File, options: TextOptions, cause: str) -> ValueError:
    return ValueError(
        f"{file} is not {options.encoding} text ({cause}). Name its encoding with --encoding; "
        'spreadsheets write cp1252, or utf-16 for "Unicode text".'
    )
