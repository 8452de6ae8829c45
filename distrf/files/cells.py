"""Turn cells of text into values: missing ones, tidy text, numbers and times."""

from __future__ import annotations

import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distrf.files import dates
from distrf.files.options import TextOptions

MISSING = ("?", "n/a", "na", "nan", "null", "#n/a", "<na>", "\\n", "nat")
MISSING_AMONG_VALUES = ("none", "nil", "-", "--", ".", "\u2013", "\u2014")  # but levels among words
MOST_REMEMBERED = 256  # distinct cells of a column; for more, pyarrow's calls pay for themselves
MOST_REMEMBERED_BYTES = 1 << 13

_ODD_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")


def coded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return a column of text as its distinct cells, null among them, and a code for each row."""
    if not pa.types.is_dictionary(column.type):
        column = pc.dictionary_encode(column, null_encoding="encode")
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def remembering(convert: Callable[..., pa.Array], texts: pa.Array, *settings: object) -> pa.Array:
    """Return `convert(texts, *settings)`, where `convert` treats each text by itself.

    Most segments of a column have the same few cells, which are then converted only once.
    """
    if len(texts) > MOST_REMEMBERED or texts.get_total_buffer_size() > MOST_REMEMBERED_BYTES:
        return convert(texts, *settings)
    listed = texts.to_pylist()
    arrow, values = _converted(convert, frozenset(listed), *settings)
    return pa.array([values[text] for text in listed], arrow)


@functools.lru_cache(maxsize=512)
def _converted(
    convert: Callable[..., pa.Array], texts: frozenset[str | None], *settings: object
) -> tuple[pa.DataType, dict[str | None, object]]:
    listed = list(texts)
    values = convert(pa.array(listed, pa.string()), *settings)
    return values.type, dict(zip(listed, values.to_pylist(), strict=True))


@functools.lru_cache(maxsize=16)
def missing_spellings(options: TextOptions) -> frozenset[str]:
    """Return the cells that mean missing, in lower case."""
    given = MISSING if options.missing is None else options.missing
    return frozenset(["", *(spelling.strip().lower() for spelling in given)])


def tidy(cells: pa.Array) -> pa.Array:
    """Trim the cells, compose their accents, and make every space a plain one."""
    if not pc.all(is_ascii := pc.string_is_ascii(cells), min_count=0).as_py():
        is_odd = pc.invert(is_ascii.fill_null(True))
        texts = cells.filter(is_odd).to_pylist()
        tidied = [_ODD_SPACE.sub(" ", unicodedata.normalize("NFC", text)) for text in texts]
        cells = pc.replace_with_mask(cells, is_odd, pa.array(tidied, cells.type))
    if pc.any(pc.starts_with(cells, "  ")).as_py():  # after which DuckDB leaves the quotes on
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def as_text(cells: pa.Array, options: TextOptions) -> pa.Array:
    return without(tidy(cells), missing_spellings(options))


def as_numbers(cells: pa.Array, options: TextOptions, arrow: pa.DataType) -> pa.Array:
    if not (options.missing or options.thousands or options.decimal):
        with contextlib.suppress(pa.ArrowInvalid):  # most columns need no tidying
            return cells.cast(arrow)
    plain = plain_numbers(without(as_text(cells, options), MISSING_AMONG_VALUES), options)
    return pc.utf8_ltrim(plain, "+").cast(arrow)


def as_times(cells: pa.Array, options: TextOptions, spelling: str) -> pa.Array:
    values = without(as_text(cells, options), MISSING_AMONG_VALUES)
    texts = pc.unique(values).drop_null()
    times = pa.array(dates.parse(pd.Series(texts.to_pylist(), dtype=str), spelling))
    times = times.cast(pa.time64("us")) if spelling == dates.CLOCK else times
    return pc.take(times, pc.index_in(values, texts))


def plain_numbers(texts: pa.Array, options: TextOptions) -> pa.Array:
    """Spell numbers with a point and no marks. A mark in the wrong place spoils its number."""
    if options.thousands:
        mark = re.escape(options.thousands)
        is_grouped = matches(texts, rf"^[-+]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}(\D|$)")
        texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    if options.decimal_mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "!"), ",", ".")
    return pc.replace_substring(texts, "\u2212", "-")


def without(texts: pa.Array, spellings: Iterable[str]) -> pa.Array:
    """Make null the texts that, in lower case, are among the spellings."""
    is_unwanted = pc.is_in(pc.utf8_lower(texts), pa.array(list(spellings), texts.type))
    return pc.if_else(is_unwanted, None, texts) if is_unwanted.true_count else texts


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern)
