"""What a column of text looks like. Each distinct cell is examined once."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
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


class CellAddress(NamedTuple):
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
    overruled: frozenset[str] = frozenset()  # that fit too, but the first cell has --date-format
    numbers: dict[str, CellAddress] = field(default_factory=dict)
    others: dict[str, CellAddress] = field(default_factory=dict)
    grouped: dict[str, CellAddress] = field(default_factory=dict)
    odd_dates: dict[str, CellAddress] = field(default_factory=dict)

    def __add__(self, other: Profile) -> Profile:
        """Return the profile of these cells followed by the other's."""
        if self.spellings is not None and other.overruled:
            other = replace(other, spellings=other.overruled.union(other.spellings or ()))
        return Profile(*map(_join, vars(self).values(), vars(other).values()))

    def after(self, n_rows: int) -> Profile:
        """Return the profile with its examples placed `n_rows` further down."""
        moved: dict[str, Any] = {
            name: {cell: CellAddress(at.source, at.row + n_rows) for cell, at in examples.items()}
            for name, examples in vars(self).items()
            if isinstance(examples, dict)
        }
        return replace(self, **moved)


def _join(mine: Any, theirs: Any) -> Any:
    if isinstance(mine, int):
        return mine + theirs
    if isinstance(mine, dict):
        if len(mine) == MOST_EXAMPLES or not theirs:
            return mine
        return {cell: (theirs | mine)[cell] for cell in list(mine | theirs)[:MOST_EXAMPLES]}
    return theirs if mine is None else mine if theirs is None else mine & theirs


class _Trait(enum.IntEnum):
    """The bits that describe one cell."""

    WORD = 1  # not missing among words
    FILLED = 2  # nor among numbers and dates
    NUMBER = 4
    ROUND = 8
    WHOLE = 16
    SMALL = 32
    GROUPED = 64
    LOSSY = 128
    DRESSED = 256
    MAY_HAVE_UNIT = 512
    BOOLEAN = 1024
    LIKE_A_DATE = 2048


def profile(column: pa.DictionaryArray, options: TextOptions, source: str) -> Profile:
    """Count the kinds of cell in a column, as `cells.coded` gives it, of the file `source`."""
    codes = column.indices.to_numpy()
    counts = np.bincount(codes, minlength=len(column.dictionary))
    texts = cells.remembering(cells.as_text, column.dictionary, options)
    traits = cells.remembering(_traits, texts, options).to_numpy()

    # Sets of cells are arrays of positions in the dictionary.
    def having(trait: _Trait) -> HostArray:
        return np.flatnonzero(traits & int(trait))

    def count(chosen: HostArray) -> int:
        return int(counts[chosen].sum())

    def examples(chosen: HostArray) -> dict[str, CellAddress]:
        found: dict[str, CellAddress] = {}
        for code in chosen[: 10 * MOST_EXAMPLES]:
            if len(found) < MOST_EXAMPLES and (text := texts[code].as_py()) not in found:
                found[text] = CellAddress(source, int((codes == code).argmax()))
        return found

    filled, numbers = having(_Trait.FILLED), having(_Trait.NUMBER)
    with_units = _sharing_a_unit(texts, having(_Trait.MAY_HAVE_UNIT), len(filled))
    spellings, odd_dates = _fit_dates(texts, filled, having(_Trait.LIKE_A_DATE))
    overruled: frozenset[str] = frozenset()
    if (
        (given := options.date_format)
        and len(filled)
        and not len(_misfits(texts, filled[:1], given))
    ):
        overruled, odd_dates = spellings or overruled, _misfits(texts, filled, given)
        spellings = frozenset([] if len(odd_dates) else [given])
    return Profile(
        n_cells=count(filled),
        n_numbers=count(numbers),
        n_whole=count(having(_Trait.WHOLE)),
        n_round=count(having(_Trait.ROUND)),
        n_lossy=count(having(_Trait.LOSSY)),
        n_dressed=count(having(_Trait.DRESSED)) + count(_less(with_units, having(_Trait.DRESSED))),
        n_grouped=count(having(_Trait.GROUPED)),
        n_small=count(having(_Trait.SMALL)),
        n_booleans=count(having(_Trait.BOOLEAN)),
        n_dates=count(having(_Trait.LIKE_A_DATE)),
        n_dashes=count(having(_Trait.WORD)) - count(filled),
        spellings=spellings,
        overruled=overruled,
        numbers=examples(numbers),
        others=examples(_less(filled, numbers)),
        grouped=examples(having(_Trait.GROUPED)),
        odd_dates=examples(odd_dates),
    )


def _traits(words: pa.Array, options: TextOptions) -> pa.Array:
    """Return the sum of each tidy text's traits. A pattern meets only the texts that could fit."""
    texts = cells.without(words, cells.MISSING_AMONG_VALUES)

    def matching(chosen: HostArray, pattern: str, spelt: pa.Array = texts) -> HostArray:
        return chosen[_flags(matches(spelt.take(chosen), pattern))] if len(chosen) else chosen

    filled = np.flatnonzero(_flags(texts.is_valid()))
    perhaps = matching(filled, _PERHAPS_VALUE)
    plain = cells.plain_numbers(texts, options) if len(perhaps) else texts
    numbers = matching(perhaps, _NUMBER, plain)
    round_numbers = matching(numbers, r"^[-+]?\d+(\.0*)?$", plain)
    whole = matching(round_numbers, r"^[-+]?\d+$", plain)
    long = matching(whole, r"[1-9]\d{18}", plain)
    doubtful = _less(perhaps, numbers)
    with_digits = matching(doubtful, r"\d")
    wordless = matching(with_digits, "^[^a-df-z]*$")  # spares _DRESSED, which is slow to compile
    found = {
        _Trait.WORD: _flags(words.is_valid()),
        _Trait.FILLED: filled,
        _Trait.NUMBER: numbers,
        _Trait.ROUND: round_numbers,
        _Trait.WHOLE: _less(whole, long[~_fit_64_bits(plain.take(long))] if len(long) else long),
        _Trait.SMALL: matching(whole, r"^-?\d{1,3}$"),
        _Trait.GROUPED: matching(perhaps, _GROUPED),
        _Trait.LOSSY: matching(perhaps, _LOSSY),
        _Trait.DRESSED: np.append(matching(wordless, _DRESSED), matching(doubtful, _STAND_IN)),
        _Trait.MAY_HAVE_UNIT: matching(with_digits, r"^[-+]?\d[\d.,]* ?\D.{0,6}$"),
        _Trait.BOOLEAN: matching(doubtful, "(?i)^(true|false)$"),
        _Trait.LIKE_A_DATE: matching(with_digits, dates.LOOKS_LIKE_ONE),
    }
    traits = np.zeros(len(texts), np.uint16)
    for trait, chosen in found.items():
        traits[chosen] |= int(trait)
    return pa.array(traits)


def _flags(array: pa.Array) -> HostArray:
    return array.to_numpy(zero_copy_only=False)


def _less(chosen: HostArray, unwanted: HostArray) -> HostArray:
    """Return the positions that are not unwanted. Both are in order."""
    if len(chosen) == 0 or len(unwanted) == 0:
        return chosen
    return chosen[unwanted.take(np.searchsorted(unwanted, chosen), mode="clip") != chosen]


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
    texts: pa.Array, filled: HostArray, like_dates: HostArray
) -> tuple[frozenset[str] | None, HostArray]:
    """Return the spellings that fit every filled text and, if none does, the texts in the way."""
    if len(filled) == 0:
        return None, filled
    if len(like_dates) < len(filled):
        return frozenset(), _less(filled, like_dates)
    tried = dates.candidates(texts[filled[0]].as_py())
    misfits = {spelling: _misfits(texts, filled, spelling) for spelling in tried}
    fitting = frozenset(spelling for spelling in tried if len(misfits[spelling]) == 0)
    return fitting, min(misfits.values(), key=len, default=filled)


def _misfits(texts: pa.Array, chosen: HostArray, spelling: str) -> HostArray:
    """Return those of the chosen texts that are not dates in this spelling."""
    return chosen[dates.parse(texts.take(chosen).to_pandas(), spelling).isna().to_numpy()]
