"""Cut a delimited file between its rows, and fetch the bytes of an extent as UTF-8."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, TextIO

import pyarrow as pa
import xxhash
from fsspec.compression import compr

from distrf.files.dialects import LONGEST_ROW, Dialect
from distrf.files.listing import File
from distrf.files.options import TextOptions

_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_SEARCH_BYTES = 1 << 14  # read at a time in search of a line's end


@dataclass(frozen=True)
class Extent:
    """Bytes where the file `has_offsets`, and else a text stream's `tell` and characters."""

    start: int
    length: int
    first_line: int = 1  # unknown, and left at 1, for an extent that `to_line_ends` made


def has_offsets(file: File, options: TextOptions) -> bool:
    """Whether the file's own bytes are UTF-8, so that any part can be read without the rest."""
    is_plain = file.compression is None and codecs.lookup(options.encoding).name == "utf-8"
    return is_plain and file.size is not None


def digest(block: bytes) -> int:
    hasher = xxhash.xxh3_64()
    hasher.update(block)  # which, unlike the constructor, always lets other threads run
    return hasher.intdigest()


def count_lines(block: bytes) -> int:
    n_returns = block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0
    return block.count(b"\n") + n_returns


def fetch(file: File, options: TextOptions, extent: Extent) -> bytes:
    if has_offsets(file, options):
        with _naming_faults(file, options), file.open(reads_ahead=False) as stream:
            stream.seek(extent.start)
            return bytes(stream.read(extent.length))
    with reading_text(file, options) as text:
        text.seek(extent.start)
        return text.read(extent.length).encode()


def cut_evenly(file: File, n_above: int, most_bytes: int) -> list[Extent]:
    """Cut with no regard for lines. The first extent also has the `n_above` bytes of the head."""
    n_bytes = file.size - n_above
    n_extents = max(1, math.ceil(n_bytes / most_bytes))
    cuts = [0, *(n_above + n_bytes * at // n_extents for at in range(1, n_extents)), file.size]
    return [Extent(start, stop - start) for start, stop in itertools.pairwise(cuts)]


def to_line_ends(file: File, options: TextOptions, extent: Extent) -> Extent:
    """Move both ends forward to the start of a line, which may still be inside a quoted cell."""
    if extent.length == file.size:
        return extent
    with _naming_faults(file, options), file.open(reads_ahead=False) as stream:
        start = extent.start and _next_line(stream, extent.start, file.size)
        return Extent(start, _next_line(stream, extent.start + extent.length, file.size) - start)


def _next_line(stream: BinaryIO, position: int, size: int) -> int:
    for start in range(position, size, _SEARCH_BYTES):
        stream.seek(start)
        if found := _LINE_END.search(stream.read(_SEARCH_BYTES + 1)):
            return start + found.end()
    return size


def cut_between_rows(
    file: File, options: TextOptions, dialect: Dialect, n_lines_above: int, most_characters: int
) -> Iterator[tuple[Extent, bytes]]:
    """Read the file from its start, and yield blocks that never end inside a quoted cell."""
    in_bytes, offset, line = has_offsets(file, options), 0, 1
    with reading_text(file, options) as stream:
        start = stream.tell()
        above = "".join(stream.readline() for _ in range(n_lines_above))
        while rows := stream.read(most_characters) + stream.readline():
            if dialect.ends_in_quotes(rows.encode()):
                rows += _rest_of_row(stream, dialect)
            block = (above + rows).encode()
            place = (offset, len(block)) if in_bytes else (start, len(above) + len(rows))
            yield Extent(*place, line), block
            above, start = "", stream.tell()
            offset, line = offset + len(block), line + count_lines(block)


def _rest_of_row(stream: TextIO, dialect: Dialect) -> str:
    """Read on from a line break inside a quoted cell, to the end of its row."""
    lines, n_characters = [], 0
    while n_characters < LONGEST_ROW and (line := stream.readline()):
        lines.append(line)
        n_characters += len(line)
        if dialect.quote in line and not dialect.ends_in_quotes((dialect.quote + line).encode()):
            break
    return "".join(lines)


@contextlib.contextmanager
def reading_text(file: File, options: TextOptions) -> Iterator[TextIO]:
    """Open the file as text whose line endings are left as they are."""
    with _naming_faults(file, options), file.open() as stored:
        stream = compr[file.compression](stored, mode="r") if file.compression else stored
        with io.TextIOWrapper(stream, options.encoding, newline="") as text:
            yield text


def require_utf8(file: File, options: TextOptions, block: bytes) -> None:
    with _naming_faults(file, options):
        try:
            if not block.isascii():
                pa.array([block], pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:
            block.decode()  # whose error says which byte


@contextlib.contextmanager
def _naming_faults(file: File, options: TextOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise wrong_encoding(file, options, str(error)) from None
    except ValueError:
        raise
    except Exception as error:  # each decompressor has its own
        raise OSError(f"{file} cannot be read: {error}") from error


def wrong_encoding(file: File, options: TextOptions, cause: str) -> ValueError:
    return ValueError(
        f"{file} is not {options.encoding} text ({cause}). Name its encoding with --encoding; "
        'spreadsheets write cp1252, or utf-16 for "Unicode text".'
    )
