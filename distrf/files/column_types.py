"""Decide what a column of text holds, or say why that cannot be decided."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NoReturn

import pyarrow as pa

from distrf.files import cells, dates
from distrf.files.column_requests import CODED_TEXT, ColumnRequest
from distrf.files.options import TextOptions
from distrf.files.profiles import MOST_EXAMPLES, CellAddress, Profile

NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Conversion:
    """How a column's cells become values of one type."""

    type: pa.DataType
    options: TextOptions | None = None  # None leaves the text as it is
    spelling: str | None = None  # of dates and times

    def __call__(self, column: pa.DictionaryArray, request: ColumnRequest) -> pa.Array:
        """Convert each distinct cell once, and return the rows as the request's `read_type`."""
        values = self._values(column.dictionary)
        if request.read_type(self.type) != CODED_TEXT:
            return values.take(column.indices)
        levels = values.dictionary_encode()
        are_distinct = len(levels.dictionary) == len(values)
        codes = column.indices if are_distinct else levels.indices.take(column.indices)
        return pa.DictionaryArray.from_arrays(codes, levels.dictionary, safe=False)

    def _values(self, text: pa.Array) -> pa.Array:
        if self.options is None:
            return text
        if pa.types.is_null(self.type):
            return pa.nulls(len(text))
        if self.spelling:
            return cells.as_times(text, self.options, self.spelling)
        if pa.types.is_string(self.type):
            return cells.remembering(cells.as_text, text, self.options)
        return cells.remembering(cells.as_numbers, text, self.options, self.type)


VERBATIM = Conversion(pa.string())


def choose_conversion(
    request: ColumnRequest, seen: Profile, options: TextOptions, doubt_points: bool
) -> Conversion:
    """Return the conversion that suits a request and its column's cells, or raise why none does.

    With `doubt_points`, as for files parted by semicolons, 1.234 might mean over a thousand.
    """
    if request.role == "verbatim":
        return VERBATIM
    if request.role == "kept":
        try:
            found = choose_conversion(ColumnRequest(request.name), seen, options, doubt_points)
        except ValueError:
            return VERBATIM
        is_text = pa.types.is_string(found.type) or pa.types.is_null(found.type)
        return VERBATIM if is_text or (seen.n_lossy and not found.spelling) else found
    if request.kind in ("text", "empty") or (seen.n_dashes and not (seen.n_cells or request.kind)):
        return Conversion(pa.string(), options)
    if seen.n_cells == 0:
        return Conversion(pa.null(), options)
    if seen.spellings and request.kind != "number":
        return _times(request, seen, options)
    if seen.n_numbers == seen.n_cells and request.kind in (None, "number"):
        if request.role == "category" and not request.kind and _are_codes(seen):
            return Conversion(pa.string(), options)
        if doubt_points and not (options.decimal or options.thousands):
            _require_plain_points(request, seen)
        return Conversion(pa.int64() if seen.n_whole == seen.n_cells else pa.float64(), options)
    if seen.n_booleans == seen.n_cells and request.kind in (None, "number"):
        return Conversion(pa.bool_(), options)
    if request.kind or request.role == "value":
        refuse_near_misses(request, seen)
    return Conversion(pa.string(), options)


def refuse_near_misses(request: ColumnRequest, seen: Profile) -> None:
    """Raise if a column that would become categories looks as if it holds numbers or dates."""
    most = NEARLY_ALL * seen.n_cells
    if request.kind in ("date", "duration") or (request.kind is None and seen.n_dates >= most > 0):
        cell = _first(seen.odd_dates or seen.others or seen.numbers)
        _refuse(request, f"holds dates or times, but no one spelling fits all; see {cell}", "date")
    if request.kind == "number" or looks_like_numbers(seen):
        _refuse(request, f"holds numbers, but not {_first(seen.others)}", next(iter(seen.others)))


def looks_like_numbers(seen: Profile) -> bool:
    numbers_and_a_word = len(seen.numbers) == MOST_EXAMPLES > len(seen.others) > 0
    return numbers_and_a_word or seen.n_numbers + seen.n_dressed >= NEARLY_ALL * seen.n_cells > 0


def _are_codes(seen: Profile) -> bool:
    """Whether two cells could be one number but differ as labels, as 07 and 7, or 1.1 and 1.10."""
    return seen.n_lossy > 0 or seen.n_round < seen.n_cells


def _times(request: ColumnRequest, seen: Profile, options: TextOptions) -> Conversion:
    assert seen.spellings
    spellings = sorted(seen.spellings)
    if dates.are_ambiguous(seen.spellings):
        raise ValueError(
            f"Column {request.name!r} has dates such as {_first(seen.others)}, which can be read "
            f"in several ways. Say which with --date-format {' or '.join(spellings)}."
        )
    arrow = pa.time64("us") if spellings[0] == dates.CLOCK else pa.timestamp("us")
    return Conversion(arrow, options, spellings[0])


def _require_plain_points(request: ColumnRequest, seen: Profile) -> None:
    if seen.n_grouped and seen.n_grouped + seen.n_small == seen.n_cells:
        raise ValueError(
            f"Column {request.name!r} has {_first(seen.grouped)}, whose point could mark decimals "
            "or thousands. Say which with --decimal . or --thousands ."
        )


def _refuse(request: ColumnRequest, fault: str, cell: str) -> NoReturn:
    if cell == "date":
        remedy = "Correct it, or give the spelling with --date-format"
    elif re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        remedy = "If its comma marks decimals, pass --decimal , and if thousands, --thousands ,"
    elif found := re.fullmatch(r"-?(\d*|\d{1,3}(?:([.\s'])\d{3})+),\d+([eE][-+]?\d+)?", cell):
        remedy = "For a decimal comma, pass --decimal ," + _thousands(" and ", found[2])
    elif found := re.fullmatch(r"-?\d{1,3}([.,\s'])(\d{2,3}\1)*\d{3}(\.\d+)?", cell):
        remedy = _thousands("For marks between thousands, pass ", found[1])
    elif re.search(r"\d", cell) and not cell.startswith("#"):
        remedy = "Save the numbers without units, currencies or other signs"
    else:
        remedy = f"Correct it or, if it means missing, pass --missing {cell!r}"
    if request.kind is None:
        remedy += f". If the column holds labels, train with --categorical {request.name!r}"
    raise ValueError(f"Column {request.name!r} {fault}. {remedy}.")


def _thousands(lead: str, mark: str | None) -> str:
    return "" if mark is None else f"{lead}--thousands {mark!r}"


def _first(examples: dict[str, CellAddress]) -> str:
    cell, place = next(iter(examples.items()))
    return f"{cell!r}, in {place}"
