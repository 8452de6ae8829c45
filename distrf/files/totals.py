"""Refuse a row of totals at the end of a delimited file, but not a firm that is called Total."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import cells
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.table.arrays import HostArray

LAST_ROWS = 4  # among which totals are looked for, since notes may follow them
TOLERANCE = 1e-4  # of a total, since it and the numbers above it may have been rounded

_STARTS = "grand|sub|total|sum|all|overall|average|avg|mean"
_CERTAIN = re.compile(r"((grand |sub-? ?)totals?|totals)\W*|(total|sum)\W*:\W*", re.IGNORECASE)
_LIKELY = re.compile(r"(total|sum)\W*", re.IGNORECASE)
_POSSIBLE = re.compile(r"(grand|total|sum|all|overall|average|avg|mean).*", re.IGNORECASE)
_LABELLED_LINE = re.compile(rf"[^a-z0-9]*({_STARTS})".encode(), re.IGNORECASE)
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def last_lines_have_label(rows: bytes) -> bool:
    """Whether one of the last lines, each of them a row, starts as a label of totals does."""
    stop, n_lines = len(rows), 0
    while stop > 0 and n_lines < LAST_ROWS:
        start = rows.rfind(b"\n", 0, stop) + 1
        start = max(start, rows.rfind(b"\r", start, stop) + 1)
        if _LABELLED_LINE.match(rows, start, stop):
            return True
        stop, n_lines = start - 1, n_lines + (start < stop)
    return False


def last_rows(table: pa.Table) -> list[list[str]]:
    """Return the last rows of a table of text, with their cells trimmed."""
    columns = [column.to_pylist() for column in table[-LAST_ROWS:].columns]
    return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]


def label_at(row: list[str]) -> int | None:
    """Return where a row's first filled cell is, if that could be a label of totals."""
    at = next((at for at, cell in enumerate(row) if cell), 0)
    return at if _POSSIBLE.match(row[at]) or _CERTAIN.fullmatch(row[at]) else None


@dataclass
class _Above:
    """What one column holds above a suspect row, whose own cell is `cell`."""

    cell: str
    number: float  # the cell's, or NaN
    has_cell: bool = False
    has_number: bool = False
    n_rows: int = 0
    n_numbers: int = 0
    total: float = 0.0
    distinct: set[float] = field(default_factory=set)  # a few of the numbers

    def add(self, column: pa.ChunkedArray, options: TextOptions) -> None:
        coded = cells.coded(column)
        texts = pc.utf8_trim_whitespace(coded.dictionary.fill_null(""))
        self.has_cell |= pc.equal(texts, self.cell).take(coded.indices).true_count > 0
        numbers = _numbers(texts, options)[coded.indices.to_numpy()]
        numbers = numbers[~np.isnan(numbers)]
        self.has_number |= bool((numbers == self.number).any())
        self.n_rows, self.n_numbers = self.n_rows + len(coded), self.n_numbers + len(numbers)
        self.total += float(numbers.sum())
        self.distinct.update(np.unique(numbers)[:3].tolist())

    def adds_up(self, is_likely: bool) -> bool:
        """Whether the cell is a new number that is the sum, or the mean, of differing numbers."""
        if self.has_number or self.n_numbers < 2:
            return False
        do_differ = len(self.distinct) > 2
        results = [self.total] * (do_differ or is_likely) + [
            self.total / self.n_numbers
        ] * do_differ
        return bool(np.isclose(results, self.number, rtol=TOLERANCE, atol=0).any())

    @property
    def is_always_a_word(self) -> bool:
        return self.n_numbers == 0 < self.n_rows and (bool(self.cell) or not self.has_cell)


def refuse(
    file: File, options: TextOptions, row: list[str], tables_above: Iterable[pa.Table]
) -> None:
    """Raise if a row that has a `label_at` holds the totals of the tables of text above it."""
    at = label_at(row)
    assert at is not None
    label, numbers = row[at], _numbers(pa.array(row, pa.string()), options)
    columns = [_Above(cell, number) for cell, number in zip(row, numbers, strict=True)]
    for table in tables_above:
        columns[at].add(table.column(at), options)
        if columns[at].has_cell:  # so it is one of the column's levels
            return
        for other in (other for other in range(len(row)) if other != at):
            columns[other].add(table.column(other), options)
    is_likely = bool(_LIKELY.fullmatch(label))
    words = [own.cell for own in columns[:at] + columns[at + 1 :] if own.is_always_a_word]
    has_only_numbers = is_likely and bool(words) and not any(words)
    if _CERTAIN.fullmatch(label) or has_only_numbers or any(c.adds_up(is_likely) for c in columns):
        raise ValueError(f"The row {label!r} at the end of {file} holds totals. Remove it.")


def _numbers(texts: pa.Array, options: TextOptions) -> HostArray:
    """Return a float for each text: NaN where it is not a number."""
    plain = cells.plain_numbers(cells.as_text(texts, options), options)
    plain = pc.if_else(cells.matches(plain, _NUMBER), plain, None)
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
