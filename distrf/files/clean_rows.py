"""Parse rows of a delimited file with pyarrow, and keep only the types that its success proves.

Rows are *clean* if they are regularly quoted, have one cell for each column, and include no stray
row. A column of them is *proven* to hold whole numbers, other numbers or ISO dates if pyarrow reads
it so, and `profiles` would certainly agree. pyarrow is laxer in a few ways, each ruled out here.
"""

from __future__ import annotations

import codecs
import contextlib
import math
import re
from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distrf.files import cells, stray_rows
from distrf.files.column_requests import CODED_TEXT
from distrf.files.dialects import USUAL_DELIMITERS
from distrf.files.heads import Head
from distrf.files.options import TextOptions
from distrf.lazy import cached_property
from distrf.table.arrays import HostArray

Proof: TypeAlias = Literal["whole", "fractional", "date"]

CHUNK_BYTES = 1 << 20  # parsed at a time, so that the cells are converted while they are in cache
CHUNK_BYTES_PER_COLUMN = 1 << 13  # each chunk of each column has a cost of its own

_PROOFS: dict[int, Proof] = {
    pa.int64().id: "whole",
    pa.float64().id: "fractional",
    pa.date32().id: "date",
    pa.timestamp("s").id: "date",
}
_EMPTY = pa.scalar("")
_USUAL_CASES = ("NaN", "NaT", "\\N")  # besides lower case, upper case and capitalised


def parse(
    rows: bytes,
    head: Head,
    options: TextOptions,
    types: Mapping[str, pa.DataType | None],
    has_breaks: bool,
) -> pa.Table:
    """Return the columns that `types` names. Those whose type is None get what pyarrow infers.

    `has_breaks` says that some quoted cell has a line break.
    """
    if has_breaks and b"\r" in rows:
        rows = rows.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    chunk_bytes = max(CHUNK_BYTES, CHUNK_BYTES_PER_COLUMN * len(head.names))
    missing = cells.missing_spellings(options)
    nulls = {spelt for own in missing for spelt in (own, own.upper(), own.capitalize())}
    return pyarrow.csv.read_csv(
        pa.BufferReader(rows),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=chunk_bytes, column_names=head.names),
        pyarrow.csv.ParseOptions(
            delimiter=head.dialect.delimiter,
            quote_char=head.dialect.quote or False,
            newlines_in_values=has_breaks,
            ignore_empty_lines=len(head.names) > 1,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,  # the whole block has been
            include_columns=list(types),
            column_types={name: own for name, own in types.items() if own is not None},
            null_values=[own for own in (*nulls, *_USUAL_CASES) if own.lower() in missing],
            true_values=[],
            false_values=[],
            decimal_point=options.decimal_mark,
            auto_dict_encode=True,
            auto_dict_max_cardinality=2**31 - 1,
        ),
    )


def as_cells(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return a column that `parse` read as CODED_TEXT, with its empty cells null as in DuckDB."""
    coded = cells.coded(column)
    if not (is_empty := pc.equal(coded.dictionary, _EMPTY)).true_count:
        return coded
    distinct = pc.if_else(is_empty, None, coded.dictionary)
    return pa.DictionaryArray.from_arrays(coded.indices, distinct, safe=False)


def as_microseconds(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column that is proven to hold dates as UTC times without a zone."""
    if getattr(column.type, "unit", None) == "ns":
        column = pc.floor_temporal(column.cast(pa.timestamp("ns")), unit="microsecond")
    return column.cast(pa.timestamp("us"))


class Prover:
    """Parses some rows once, and finds what that proves of their columns."""

    def __init__(self, rows: bytes, head: Head, options: TextOptions, doubt_points: bool) -> None:
        self._rows, self._head, self._options = rows, head, options
        self._doubt_points = doubt_points and not (options.decimal or options.thousands)
        self.quotes = head.dialect.regular_quotes(rows)

    @cached_property
    def has_breaks(self) -> bool:
        """Whether a quoted cell has a line break, or a control character that is as rare."""
        if self.quotes is None or len(self.quotes) == 0:
            return False
        ends = np.flatnonzero(self._characters <= ord("\r"))
        ends = ends[self._characters[ends] != ord("\t")]
        return bool((np.searchsorted(self.quotes, ends) % 2).any())

    def prove(
        self, typed: Collection[str], as_text: Collection[str]
    ) -> tuple[pa.Table, dict[str, Proof]] | None:
        """Return the columns and the proofs among the `typed` ones, or None if rows are not clean.

        The other columns are CODED_TEXT, or null if all their cells are missing.
        """
        is_usual = self._head.dialect.delimiter in USUAL_DELIMITERS
        if self.quotes is None or len(self.quotes) % 2 or not is_usual:
            return None
        if not _spells_only_dates(self._options.date_format):
            typed, as_text = (), [*typed, *as_text]
        try:
            table = self._parse(dict.fromkeys(typed) | dict.fromkeys(as_text, CODED_TEXT))
        except pa.ArrowInvalid:
            return None
        proofs, doubtful = {}, {}
        for name, column in zip(typed, table.columns, strict=False):
            if proof := self._proof(column):
                proofs[name] = proof
            elif column.type not in (CODED_TEXT, pa.null()):
                doubtful[name] = CODED_TEXT
        if doubtful:
            again = self._parse(doubtful)
            names = table.column_names
            table = pa.table(
                [(again if name in doubtful else table)[name] for name in names], names
            )
        header = dict(zip(self._head.names, self._head.header or (), strict=False))
        return None if stray_rows.may_have_any(table, header, self._options) else (table, proofs)

    def _parse(self, types: Mapping[str, pa.DataType | None]) -> pa.Table:
        return parse(self._rows, self._head, self._options, types, self.has_breaks)

    def _proof(self, column: pa.ChunkedArray) -> Proof | None:
        proof = _PROOFS.get(column.type.id)
        if proof == "date":
            return proof if self._trusts_dates else None
        if proof is None or (proof == "whole" and self._has_hexadecimal):
            return None
        if self._missing_numbers and np.isin(column.to_numpy(), self._missing_numbers).any():
            return None  # a missing value with spaces round it
        return proof if proof == "whole" or self._are_fractions(column) else None

    def _are_fractions(self, column: pa.ChunkedArray) -> bool:
        if math.isnan(pc.sum(column).as_py()):  # as from "-nan" or "nan(1)"
            return False
        if not (self._has_plus or self._doubt_points):
            return True
        return any(self._settles(chunk) for chunk in (column.chunk(0)[:64], *column.chunks))

    def _settles(self, chunk: pa.Array) -> bool:
        """Whether some number is not whole, as +1 is, and is no doubtful 1.234 or 12 either."""
        values = chunk.to_numpy(zero_copy_only=False)
        sizes = np.abs(values[np.isfinite(values)])
        if self._doubt_points:
            small = np.minimum(sizes, 1000)
            sizes = sizes[((small < 1) & (small > 0)) | (small == 1000) | (small.round(3) != small)]
        return bool((sizes % 1).any() if self._has_plus else len(sizes))

    @cached_property
    def _characters(self) -> HostArray:
        return np.frombuffer(self._rows, np.uint8)

    @cached_property
    def _has_plus(self) -> bool:
        return b"+" in self._rows

    @cached_property
    def _has_hexadecimal(self) -> bool:
        """Whether a cell may start with 0x."""
        dialect = self._head.dialect
        openings = f"{dialect.delimiter}{dialect.quote} \t\r\n".encode() + codecs.BOM_UTF8[-1:]
        for letter in (letter for letter in b"xX" if letter in self._rows):
            places = np.flatnonzero(self._characters == letter)
            places = places[self._characters[places - 1] == ord("0")]
            if (np.isin(self._characters[places - 2], list(openings)) | (places < 2)).any():
                return True
        return False

    @cached_property
    def _missing_numbers(self) -> list[float]:
        numbers = []
        for spelling in self._options.missing or ():
            with contextlib.suppress(ValueError):
                numbers.append(float(spelling.replace(",", ".")))
        return numbers

    @cached_property
    def _trusts_dates(self) -> bool:
        could_be_dates = any(re.search(r"\d{4}-", own) for own in self._options.missing or ())
        return not (self._options.date_format or could_be_dates)


def _spells_only_dates(date_format: str | None) -> bool:
    """Whether no number can fit the format, as 20240131 fits %Y%m%d."""
    return date_format is None or bool(re.search(r"%\w[^%\d]+%\w[^%\d]+%", date_format))
