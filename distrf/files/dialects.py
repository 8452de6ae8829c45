"""How a delimited file parts and quotes its cells."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from distrf.files import database
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.lazy import cached_property
from distrf.table.arrays import HostArray

LONGEST_ROW = 1 << 24  # characters; a quote that is still open after so many is taken for a slip
USUAL_DELIMITERS = ";\t|,"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str

    def regular_quotes(self, rows: bytes) -> HostArray | None:
        """Return where the quotes are, if each opens a cell, closes it or is doubled within it.

        All parsers agree on such rows. An odd number of quotes means that the last cell is open.
        """
        if not self.quote or self.quote.encode() not in rows:
            return np.empty(0, np.intp)
        if self.escape != self.quote or not self.delimiter.isascii():
            return None
        characters = np.frombuffer(rows, np.uint8)
        quotes = np.flatnonzero(characters == ord(self.quote))
        may_touch = np.zeros(256, bool)
        may_touch[list(f"{self.delimiter}{self.quote}\r\n".encode())] = True
        before = characters.take(quotes[::2] - 1, mode="clip")  # at either end, the quote itself
        after = characters.take(quotes[1::2] + 1, mode="clip")
        return quotes if may_touch[before].all() and may_touch[after].all() else None

    def ends_in_quotes(self, rows: bytes) -> bool:
        """Whether the last cell is still open. A quote inside an unquoted cell is an inch sign."""
        if (quotes := self.regular_quotes(rows)) is not None:
            return len(quotes) % 2 == 1
        return bool(self._closed.match(rows).end() < len(rows))

    @cached_property
    def _closed(self) -> Any:
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        before = rf"\x{self.delimiter.encode()[-1]:02x}\r\n"
        inner = f"{escape}{quote}" if quote == escape else rf"{escape}[\s\S]"
        literal = f"(?<=[^{before} ]){quote}|(?<=[^{before}] ){quote}"
        quoted = f"{quote}(?:[^{quote}{escape}]++|{inner})*+{quote}"
        return re.compile(f"(?:[^{quote}]++|{literal}|{quoted})*+".encode())

    def rows_of(self, text: str) -> Any:
        """Return a `csv.reader` of the text."""
        return csv.reader(
            io.StringIO(text),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=None if self.escape == self.quote else self.escape,
            skipinitialspace=True,
        )


def find_dialect(file: File, text: str, options: TextOptions) -> Dialect:
    """Return the dialect of a file that starts with `text`, but for what `options` say of it."""
    delimiter = {"tab": "\t", "\\t": "\t"}.get(options.delimiter or "", options.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"--delimiter must be one character or 'tab', not {delimiter!r}.")
    found = _evident(text, delimiter) or _sniff(file, text, delimiter or _rival_of_comma(text))
    if options.quote == "none":
        return Dialect(found.delimiter, "", "")
    has_apostrophes = found.quote == "'" and f"'{found.delimiter}'" in text
    quote = options.quote or ("'" if has_apostrophes else '"')
    escape = options.escape or ("\\" if found.escape == "\\" else quote)
    return Dialect(found.delimiter, quote, escape)


def may_quote_oddly(text: str, delimiter: str) -> bool:
    """Whether cells might be quoted by apostrophes, or quotes escaped by backslashes."""
    has_apostrophes = "'" in text and f"'{delimiter}'" in text
    return has_apostrophes or ("\\" in text and '\\"' in text)


def _evident(text: str, delimiter: str | None) -> Dialect | None:
    """Return the dialect if the first line has one delimiter, and every row has as many of it."""
    first = re.sub('"[^"]*"', "", text.partition("\n")[0])
    marks = [delimiter] if delimiter else [mark for mark in USUAL_DELIMITERS if mark in first]
    if len(marks) != 1 or marks[0] not in USUAL_DELIMITERS or may_quote_oddly(text, marks[0]):
        return None
    dialect, rows = Dialect(marks[0], '"', '"'), text.encode()
    if (quotes := dialect.regular_quotes(rows)) is None:
        return None
    characters = np.frombuffer(rows + b"\n", np.uint8)

    def unquoted(mark: str) -> HostArray:
        places = np.flatnonzero(characters == ord(mark))
        return places[np.searchsorted(quotes, places) % 2 == 0]

    ends = unquoted("\n")
    n_marks = np.diff(np.searchsorted(unquoted(dialect.delimiter), ends), prepend=0)
    is_filled = np.diff(ends, prepend=-1) > 1
    return dialect if len(set(n_marks[is_filled].tolist())) == 1 else None


def _sniff(file: File, text: str, delimiter: str | None) -> Dialect:
    query = (
        "SELECT Delimiter, Quote, Escape FROM sniff_csv(?, header = false, all_varchar = true, "
        f"null_padding = true, ignore_errors = true, comment = ''{', delim = ?' * bool(delimiter)})"
    )
    with database.connect_to_text(text) as (connection, path):
        try:
            found = connection.execute(query, [path, *filter(None, [delimiter])]).fetchone()
        except database.error_type() as error:
            raise ValueError(
                f"{file} cannot be read as a table: no delimiter fits its lines. Check its quotes, "
                "or pass --delimiter."
            ) from error
    return Dialect(*found)


def _rival_of_comma(text: str) -> str | None:
    """Return a delimiter that is on as many lines as the comma, if the text has commas.

    Decimal commas can outnumber the delimiters, and DuckDB takes what gives most columns.
    """
    lines = re.sub('"[^"\n]*"', "", text).splitlines()
    n_lines = {mark: sum(mark in line for line in lines) for mark in USUAL_DELIMITERS}
    best = max(n_lines, key=n_lines.__getitem__)
    return best if best != "," and n_lines[","] else None
