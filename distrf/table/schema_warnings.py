"""Warnings about columns that are read correctly, but are probably not what was meant."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import numpy as np

from distrf.table.cells import Level
from distrf.table.layout import Layout
from distrf.table.schema import Schema
from distrf.table.survey import Survey

FEW_LEVELS = 20  # so few numbers lose little by being categories
MOST_OUTSIDE = 0.1  # of a warm start's values in a column, that may lie outside its bins
FEWEST_OUTSIDE = 5  # so that a handful of rows raises no alarm
IDENTIFIER_SHARE = 0.9  # levels for each row that has one
IDENTIFIER_LEVELS = 100  # the fewest
MOST_NAMED = 10

_SPELT_VALUE = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?|\d{4}-\d\d-\d\d.*|\d\d:\d\d.*")
# Marks that people put in or leave out at will. By digits, or at the end as in "A-", they matter.
_LOOSE_MARKS = re.compile(r"^\s+|\s+$|(?<=[^\W\d_])([\s.,'\u2019_-]+(?=[^\W\d_])|\.\s*$)")


def warn_of_levels(layout: Layout) -> None:
    for index, column in enumerate(layout.columns):
        if not (column.kind == "text" and (levels := column.levels)):
            continue
        is_spelt = len(levels) > FEW_LEVELS and not column.ordered
        if is_spelt and all(_SPELT_VALUE.fullmatch(str(level)) for level in levels):
            warnings.warn(
                f"Column {layout.label(index)} is text, so its values, such as {levels[0]!r}, are "
                "read as unordered categories. Convert it if it holds numbers or dates; Dask turns "
                "Python objects into text unless dataframe.convert-string is off.",
                stacklevel=2,
            )
        elif twins := _twins(levels):
            warnings.warn(
                f"Column {layout.label(index)} has levels that differ only in case, spaces or "
                f"punctuation, such as {twins[0]!r} and {twins[1]!r}. They stay apart; if they "
                "mean the same, spell them alike.",
                stacklevel=2,
            )


def warn_of_identifiers(schema: Schema, n_rows: int) -> None:
    layout, missing_shares = schema.layout, schema.missing_shares or ()
    hint = "" if schema.views.are_all else "; then set category_views=True"
    for at in (view.group[0] for view in schema.views.own):
        n_levels, n_present = (
            len(layout.columns[at].levels or ()),
            n_rows * (1 - missing_shares[at]),
        )
        if n_levels >= max(IDENTIFIER_LEVELS, IDENTIFIER_SHARE * n_present):
            warnings.warn(
                f"Column {layout.label(at)} looks like an identifier: it has {n_levels:,} levels "
                f"in {n_rows:,} rows, so nearly every row has its own. Drop it, unless the order "
                f"of its names means something{hint}.",
                stacklevel=2,
            )


def _twins(levels: Sequence[Level]) -> list[str] | None:
    seen: dict[str, str] = {}
    for level in levels:
        if isinstance(level, str):
            key = (level if level.isalnum() else _LOOSE_MARKS.sub("", level)).casefold()
            if seen.setdefault(key, level) != level:
                return sorted([seen[key], level])
    return None


def warn_of_values_outside(layout: Layout, surveys: Sequence[Survey]) -> None:
    """A warm start keeps its bins and levels, so its trees cannot split what lies beyond them."""
    outside, present = np.sum([own.outside for own in surveys if own.outside is not None], axis=0)
    indexes = np.flatnonzero((outside > MOST_OUTSIDE * present) & (outside >= FEWEST_OUTSIDE))
    if len(indexes):
        named = [f"{layout.label(at)} ({outside[at] / present[at]:.0%})" for at in indexes.tolist()]
        more = f" and {len(named) - MOST_NAMED} more" if len(named) > MOST_NAMED else ""
        warnings.warn(
            "warm_start keeps the first fit's bins and levels, and many new values lie outside "
            f"them in column {', '.join(named[:MOST_NAMED])}{more}. The new trees cannot tell such "
            "values apart; to learn from them, fit afresh.",
            stacklevel=2,
        )
