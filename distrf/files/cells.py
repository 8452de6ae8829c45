"""Cells of text: what a column of them looks like, and turning them into values."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import dates
from distrf.files.options import TextOptions

MISSING = ("?", "n/a", "na", "nan", "null", "#n/a", "<na>", "\\n", "nat")
MISSING_AMONG_VALUES = ("none", "nil", "-", "--", ".", "\u2013", "\u2014")  # but levels among words
MOST_EXAMPLES = 3
FEW_LEVELS = 6  # "36 months" and "60 months" lose nothing by being categories

_ODD_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WHOLE = r"^[-+]?\d{1,18}$"
_LOSSY = r"^(\+|-?0\d|-?\d{19,}$)"  # codes, whose spelling a number would not keep
_DRESSED = (  # a number with a currency, a per cent sign, brackets or marks between its digits
    r"^[-+\x{2212}(='\"]*(\p{Sc}|[A-Z]{1,2}\$|(USD|EUR|GBP|CHF) )?\pZ?[-+\x{2212}(]?"
    r"(\d+|\d{1,3}([.,'\x{2019}\pZ]\d{2,3})*[.,'\x{2019}\pZ]\d{3})?([.,]\d+)?([eE][-+]?\d+)?"
    r"\pZ?(\p{Sc}|%|USD|EUR|GBP|CHF)?[-)\"]?$"
)
_STAND_IN = r"^([<>~\x{2248}\x{2264}\x{2265}]=? ?-?\d*\.?\d+|#[A-Z/0]+[!?]|-?\d+ days? \+?[\d:.]+)$"
_WITH_UNIT = r"^[-+]?\d[\d.,]* ?(?P<unit>[\pL\x{b0}][\pL\pN/.]{0,6})$"
_GROUPED = r"^-?[1-9]\d{0,2}\.\d{3}$"  # one and a bit, or over a thousand


@dataclass
class Profile:
    """Counts of a column's cells that are not missing. Examples map a cell to where it is."""

    n_cells: int = 0
    n_numbers: int = 0
    n_whole: int = 0
    n_round: int = 0  # whole, but perhaps with a point and zeros
    n_lossy: int = 0
    n_dressed: int = 0  # not numbers as they stand
    n_grouped: int = 0
    n_small: int = 0  # whole and below a thousand
    n_booleans: int = 0
    n_dates: int = 0  # by their looks
    n_dashes: int = 0  # MISSING_AMONG_VALUES, which `n_cells` leaves out
    spellings: frozenset[str] | None = None  # those that fit every cell, once there is one
    numbers: dict[str, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)
    grouped: dict[str, str] = field(default_factory=dict)
    odd_dates: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: Profile) -> Profile:
        return Profile(
            *(_join(getattr(self, own.name), getattr(other, own.name)) for own in fields(self))
        )


def _join(mine: Any, theirs: Any) -> Any:
    if isinstance(mine, int):
        return mine + theirs
    if isinstance(mine, dict):
        return {cell: (theirs | mine)[cell] for cell in list(mine | theirs)[:MOST_EXAMPLES]}
    return theirs if mine is None else mine if theirs is None else mine & theirs


def profile(cells: pa.ChunkedArray, options: TextOptions, place: str, first_row: int) -> Profile:
    raw, counts = pc.value_counts(cells).flatten()
    words = as_text(raw, options)
    values = _without(words, MISSING_AMONG_VALUES)
    n_dashes = pc.sum(counts.filter(pc.xor(words.is_null(), values.is_null())), min_count=0).as_py()
    raw, counts, texts = (own.filter(values.is_valid()) for own in (raw, counts, values))

    def count(flags: pa.Array) -> int:
        return int(pc.sum(counts.filter(flags), min_count=0).as_py())

    def examples(chosen: pa.Array) -> dict[str, str]:
        firsts = pc.unique(chosen[: 10 * MOST_EXAMPLES])[:MOST_EXAMPLES]
        rows = [pc.index(cells, own).as_py() for own in raw.take(pc.index_in(firsts, texts))]
        places = [f"row {first_row + row + 1} of {place}" for row in rows]
        return dict(zip(firsts.to_pylist(), places, strict=True))

    plain = _plain(texts, options)
    is_number, is_grouped = _matches(plain, _NUMBER), _matches(texts, _GROUPED)
    is_other = pc.invert(is_number)
    is_dressed = pc.and_(_matches(texts, _DRESSED), _matches(texts, r"\d"))
    is_dressed = pc.or_(is_dressed, pc.or_(_matches(texts, _STAND_IN), _share_a_unit(texts)))
    is_date = pc.and_(_matches(texts, dates.LOOKS_LIKE_ONE), is_other)
    spellings, odd_dates = _fit_dates(texts, is_date, options)
    return Profile(
        n_cells=count(texts.is_valid()),
        n_numbers=count(is_number),
        n_whole=count(_matches(plain, _WHOLE)),
        n_round=count(_matches(plain, r"^[-+]?\d+(\.0*)?$")),
        n_lossy=count(_matches(texts, _LOSSY)),
        n_dressed=count(pc.and_(is_dressed, is_other)),
        n_grouped=count(is_grouped),
        n_small=count(_matches(texts, r"^-?\d{1,3}$")),
        n_booleans=count(_matches(texts, "(?i)^(true|false)$")),
        n_dates=count(is_date),
        n_dashes=n_dashes,
        spellings=spellings,
        numbers=examples(texts.filter(is_number)),
        others=examples(texts.filter(is_other)),
        grouped=examples(texts.filter(is_grouped)),
        odd_dates=examples(odd_dates),
    )


def _share_a_unit(texts: pa.Array) -> pa.Array:
    units = pc.struct_field(pc.extract_regex(texts, _WITH_UNIT), "unit")
    found, counts = pc.value_counts(units.drop_null()).flatten()
    common = max(FEW_LEVELS, len(texts) // 4)
    return pc.is_in(units, found.filter(pc.greater(counts, common)))


def _fit_dates(
    texts: pa.Array, is_date: pa.Array, options: TextOptions
) -> tuple[frozenset[str] | None, pa.Array]:
    """Return the spellings that fit every text or, if none does, the texts that are in the way."""
    if len(texts) == 0:
        return None, texts
    series = texts.to_pandas()
    if options.date_format and dates.parse(series[:1], options.date_format).notna().all():
        tried = [options.date_format]
    elif pc.all(is_date).as_py():
        tried = dates.candidates(series[0])
    else:
        return frozenset(), texts.filter(pc.invert(is_date))
    misfits = {own: texts.filter(dates.parse(series, own).isna().to_numpy()) for own in tried}
    fitting = frozenset(own for own in tried if len(misfits[own]) == 0)
    return fitting, min(misfits.values(), key=len, default=texts)


def tidy(cells: Any) -> Any:
    """Spell alike what looks alike: accents are composed, and every space is a plain one."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        texts = pc.unique(cells).drop_null()
        tidied = [_ODD_SPACE.sub(" ", unicodedata.normalize("NFC", t)) for t in texts.to_pylist()]
        cells = pc.take(pa.array(tidied, cells.type), pc.index_in(cells, texts))
    if pc.any(pc.starts_with(cells, "  ")).as_py():  # after which DuckDB leaves the quotes on
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def as_text(cells: pa.ChunkedArray, options: TextOptions) -> pa.ChunkedArray:
    return _without(tidy(cells), ("", *(MISSING if options.missing is None else options.missing)))


def as_numbers(cells: pa.ChunkedArray, options: TextOptions, arrow: pa.DataType) -> Any:
    if not (options.missing or options.thousands or options.decimal):
        with contextlib.suppress(pa.ArrowInvalid):  # most columns need no tidying
            return cells.cast(arrow)
    plain = _plain(_without(as_text(cells, options), MISSING_AMONG_VALUES), options)
    return pc.utf8_ltrim(plain, "+").cast(arrow)


def as_times(cells: pa.ChunkedArray, options: TextOptions, spelling: str) -> Any:
    values = _without(as_text(cells, options), MISSING_AMONG_VALUES)
    texts = pc.unique(values).drop_null()
    times = pa.array(dates.parse(pd.Series(texts.to_pylist(), dtype=str), spelling))
    times = times.cast(pa.time64("us")) if spelling == dates.CLOCK else times
    return pc.take(times, pc.index_in(values, texts))


def _plain(texts: Any, options: TextOptions) -> Any:
    """Spell numbers with a point and no marks. A mark in the wrong place spoils its number."""
    if options.thousands:
        mark = re.escape(options.thousands)
        is_grouped = _matches(texts, rf"^[-+]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}(\D|$)")
        texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    if options.decimal_mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "!"), ",", ".")
    return pc.replace_substring(texts, "\u2212", "-")


def _without(texts: Any, spellings: tuple[str, ...]) -> Any:
    unwanted = pa.array([spelling.strip().lower() for spelling in spellings], texts.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), unwanted), None, texts)


def _matches(texts: Any, pattern: str) -> Any:
    return pc.match_substring_regex(texts, pattern)
