"""What a column of text looks like. Each distinct cell is examined once."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import cells, dates
from distrf.files.cells import matches
from distrf.files.options import TextOptions
from distrf.table.arrays import HostArray

MOST_EXAMPLES = 3
FEW_LEVELS = 6  # "36 months" and "60 months" lose nothing by being categories

# Whatever a pattern below matches, this does too. It spares words the others, which are slow.
_PERHAPS_VALUE = (
    r"(?is)^(\W*inf(inity)?$|true$|false$|#|([^a-z].*|[a-z]{1,2}\$.*|[a-z]{3,9}[-/,. ].*)?\d)"
)
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_LOSSY = r"^(\+|-?0\d|-?\d{19,}$)"  # codes, whose spelling a number would not keep
_DRESSED = (  # a number with a currency, a per cent sign, brackets or marks between its digits
    r"^[-+\x{2212}(='\"]*(\p{Sc}|[A-Z]{1,2}\$|(USD|EUR|GBP|CHF) )?\pZ?[-+\x{2212}(]?"
    r"(\d+|\d{1,3}([.,'\x{2019}\pZ]\d{2,3})*[.,'\x{2019}\pZ]\d{3})?([.,]\d+)?([eE][-+]?\d+)?"
    r"\pZ?(\p{Sc}|%|USD|EUR|GBP|CHF)?[-)\"]?$"
)
_STAND_IN = r"^([<>~\x{2248}\x{2264}\x{2265}]=? ?-?\d*\.?\d+|#[A-Z/0]+[!?]|-?\d+ days? \+?[\d:.]+)$"
_WITH_UNIT = r"^[-+]?\d[\d.,]* ?(?P<unit>[\pL\x{b0}][\pL\pN/.]{0,6})$"
_GROUPED = r"^-?[1-9]\d{0,2}\.\d{3}$"  # one and a bit, or over a thousand


class Place(NamedTuple):
    source: str
    row: int  # from 0

    def __str__(self) -> str:
        return f"row {self.row + 1} of {self.source}"


@dataclass(frozen=True)
class Profile:
    """Counts of a column's cells that are not missing. Examples map a cell to where it is."""

    n_cells: int = 0
    n_numbers: int = 0
    n_whole: int = 0  # digits that fit 64 bits
    n_round: int = 0  # whole, but perhaps with a point and zeros
    n_lossy: int = 0
    n_dressed: int = 0  # not numbers as they stand
    n_grouped: int = 0  # such as 1.234
    n_small: int = 0  # whole and below a thousand
    n_booleans: int = 0
    n_dates: int = 0  # by their looks
    n_dashes: int = 0  # MISSING_AMONG_VALUES, which `n_cells` leaves out
    spellings: frozenset[str] | None = None  # those that fit every cell, once there is one
    numbers: dict[str, Place] = field(default_factory=dict)
    others: dict[str, Place] = field(default_factory=dict)
    grouped: dict[str, Place] = field(default_factory=dict)
    odd_dates: dict[str, Place] = field(default_factory=dict)

    def __add__(self, other: Profile) -> Profile:
        return Profile(
            *(_join(getattr(self, own.name), getattr(other, own.name)) for own in fields(self))
        )

    def after(self, n_rows: int) -> Profile:
        """Return the profile with its examples placed `n_rows` further down."""
        moved: dict[str, Any] = {
            name: {cell: Place(at.source, at.row + n_rows) for cell, at in examples.items()}
            for name, examples in vars(self).items()
            if isinstance(examples, dict)
        }
        return replace(self, **moved)


def _join(mine: Any, theirs: Any) -> Any:
    if isinstance(mine, int):
        return mine + theirs
    if isinstance(mine, dict):
        return {cell: (theirs | mine)[cell] for cell in list(mine | theirs)[:MOST_EXAMPLES]}
    return theirs if mine is None else mine if theirs is None else mine & theirs


def profile(column: pa.DictionaryArray, options: TextOptions, source: str) -> Profile:
    """Count the kinds of cell in a column, as `cells.coded` gives it, of the file `source`."""
    codes = column.indices.to_numpy()
    counts = np.bincount(codes, minlength=len(column.dictionary))
    words = cells.as_text(column.dictionary, options)
    texts = cells.without(words, cells.MISSING_AMONG_VALUES)
    filled = np.flatnonzero(_flags(texts.is_valid()))

    # Sets of cells are arrays of positions in the dictionary.
    def count(chosen: HostArray) -> int:
        return int(counts[chosen].sum())

    def matching(chosen: HostArray, pattern: str, spelt: pa.Array = texts) -> HostArray:
        return chosen[_flags(matches(spelt.take(chosen), pattern))] if len(chosen) else chosen

    def examples(chosen: HostArray) -> dict[str, Place]:
        found: dict[str, Place] = {}
        for code in chosen[: 10 * MOST_EXAMPLES]:
            if len(found) < MOST_EXAMPLES and (text := texts[code].as_py()) not in found:
                found[text] = Place(source, int((codes == code).argmax()))
        return found

    perhaps = matching(filled, _PERHAPS_VALUE)
    plain = cells.plain_numbers(texts, options) if len(perhaps) else texts
    numbers = matching(perhaps, _NUMBER, plain)
    doubtful, others = _less(perhaps, numbers), _less(filled, numbers)
    round_numbers = matching(numbers, r"^[-+]?\d+(\.0*)?$", plain)
    whole = matching(round_numbers, r"^[-+]?\d+$", plain)
    too_long = matching(whole, r"[1-9]\d{18}", plain)
    too_long = too_long[~_fit_64_bits(plain.take(too_long))] if len(too_long) else too_long
    with_digits = matching(doubtful, r"\d")
    dressed = np.union1d(matching(with_digits, _DRESSED), matching(doubtful, _STAND_IN))
    led_by_digits = matching(with_digits, r"^[-+]?\d")
    dressed = np.union1d(dressed, _sharing_a_unit(texts, led_by_digits, len(filled)))
    grouped = matching(perhaps, _GROUPED)
    like_dates = matching(with_digits, dates.LOOKS_LIKE_ONE)
    spellings, odd_dates = _fit_dates(texts, filled, like_dates, options)
    return Profile(
        n_cells=count(filled),
        n_numbers=count(numbers),
        n_whole=count(whole) - count(too_long),
        n_round=count(round_numbers),
        n_lossy=count(matching(perhaps, _LOSSY)),
        n_dressed=count(dressed),
        n_grouped=count(grouped),
        n_small=count(matching(whole, r"^-?\d{1,3}$")),
        n_booleans=count(matching(doubtful, "(?i)^(true|false)$")),
        n_dates=count(like_dates),
        n_dashes=int(counts[_flags(words.is_valid())].sum()) - count(filled),
        spellings=spellings,
        numbers=examples(numbers),
        others=examples(others),
        grouped=examples(grouped),
        odd_dates=examples(odd_dates),
    )


def _flags(array: pa.Array) -> HostArray:
    return array.to_numpy(zero_copy_only=False)


def _less(chosen: HostArray, unwanted: HostArray) -> HostArray:
    return chosen[~np.isin(chosen, unwanted, kind="table")] if len(unwanted) else chosen


def _fit_64_bits(whole: pa.Array) -> HostArray:
    """Flag the whole numbers, of 19 digits or more, that an int64 holds."""
    digits = pc.utf8_ltrim(whole, "+-0")
    most = pc.if_else(pc.starts_with(whole, "-"), str(2**63), str(2**63 - 1))
    return _flags(pc.and_(pc.equal(pc.binary_length(digits), 19), pc.less_equal(digits, most)))


def _sharing_a_unit(texts: pa.Array, chosen: HostArray, n_distinct: int) -> HostArray:
    """Return those of the chosen texts that are a number and a unit which many of them have."""
    if len(chosen) <= (common := max(FEW_LEVELS, n_distinct // 4)):
        return chosen[:0]
    units = pc.struct_field(pc.extract_regex(texts.take(chosen), _WITH_UNIT), "unit")
    found, counts = pc.value_counts(units.drop_null()).flatten()
    return chosen[_flags(pc.is_in(units, found.filter(pc.greater(counts, common))))]


def _fit_dates(
    texts: pa.Array, filled: HostArray, like_dates: HostArray, options: TextOptions
) -> tuple[frozenset[str] | None, HostArray]:
    """Return the spellings that fit every filled text and, if none does, the texts in the way."""
    if len(filled) == 0:
        return None, filled
    given = options.date_format
    if given and dates.parse(texts.take(filled[:1]).to_pandas(), given).notna().all():
        tried = [given]
    elif len(like_dates) == len(filled):
        tried = dates.candidates(texts[filled[0]].as_py())
    else:
        return frozenset(), _less(filled, like_dates)
    series = texts.take(filled).to_pandas()
    misfits = {own: filled[dates.parse(series, own).isna().to_numpy()] for own in tried}
    fitting = frozenset(own for own in tried if len(misfits[own]) == 0)
    return fitting, min(misfits.values(), key=len, default=filled)
