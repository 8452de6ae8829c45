"""The ways in which people spell dates and times of day."""

from __future__ import annotations

import contextlib
import datetime
import re

import pandas as pd

ISO, CLOCK = "ISO8601", "%H:%M"
# Loose on purpose: it tells a column that was meant to hold dates from one that holds words.
LOOKS_LIKE_ONE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T,].*)?|\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
    r"|([A-Za-z]{3,9},? )?(\d{1,2}[- /.]+[A-Za-z]{3,9}\.?|[A-Za-z]{3,9}\.? \d{1,2}),?[- /]\d{2,4}"
    r"([ ,].*)?)$"
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
_YEAR_LAST = (
    *("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m."),
    *("%d-%b-", "%d %b ", "%d %B ", "%b %d, ", "%B %d, ", "%b %d ", "%B %d "),
    *("%A, %B %d, ", "%A, %d %B ", "%a, %d %b "),
)
_SHORT_YEAR_FIRST = ("%y/%m/%d", "%y-%m-%d")
_SPELLINGS = (
    *("%Y/%m/%d", "%Y.%m.%d"),
    *(start + year for start in _YEAR_LAST for year in ("%Y", "%y")),
    *_SHORT_YEAR_FIRST,
)
# pandas is lenient with these, which would make them fit dates that are not theirs.
_STARTS = {ISO: r"\d{4}-\d\d?-\d", **dict.fromkeys(_SHORT_YEAR_FIRST, r"\d\d.\d\d.\d\d")}


def candidates(text: str) -> list[str]:
    """Return the spellings that fit one text's date, and so are worth trying on many."""
    if not (date := re.sub(r"(^|[ ,T]+)\d\d?:\d\d.*", "", text)):
        return [CLOCK]
    found = [ISO] if re.match(_STARTS[ISO], date) else []
    for spelling in _SPELLINGS:
        with contextlib.suppress(ValueError):
            datetime.datetime.strptime(date, spelling)
            found.append(spelling)
    return found


def parse(texts: pd.Series, spelling: str) -> pd.Series:
    """Return UTC times without a zone, NaT where a text does not fit. A date may have a time."""
    parsed = pd.Series(pd.NaT, texts.index, "M8[us]")
    if spelling == ISO:
        texts = texts.str.replace(r" UTC$", "Z", regex=True)
    left = texts[texts.str.match(_STARTS.get(spelling, r"\w*\W|\d"))]
    for whole in _formats(spelling):
        if len(left):
            found = pd.to_datetime(left, format=whole, errors="coerce", utc=True)
            parsed[left.index] = found.dt.tz_localize(None).astype("M8[us]")
            left = left[found.isna() & left.str.contains(":")]  # the other formats need a time
    return parsed


def are_ambiguous(spellings: frozenset[str]) -> bool:
    """Whether they disagree on the order of the day, the month and the year."""
    return len({"".join(re.findall("%([dmyY])", own)).lower() for own in spellings}) > 1


def _formats(spelling: str) -> tuple[str, ...]:
    if spelling == CLOCK:
        return _CLOCKS
    if spelling == ISO or re.search("%[HI]", spelling):
        return (spelling,)
    return spelling, *(f"{spelling}{gap}{clock}" for gap in (" ", ", ") for clock in _CLOCKS)
