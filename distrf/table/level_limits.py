"""Refuse a category that is too large, as soon as any part of the table shows it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distrf.table.adapters import Features
from distrf.table.cells import Level
from distrf.table.frame import Frame, label_of
from distrf.table.layout import Layout, column_cells
from distrf.table.tiles import runs

MOST_LEVELS = 1 << 22  # of one column. Exports cut between codes, at halves that float32 holds
MOST_LEVEL_BYTES = 256 << 20  # of one column's levels together, as UTF-8
JOINED_LEVELS = 1024


def require_small(label: str, n_levels: int, n_bytes: int) -> None:
    if n_levels > MOST_LEVELS:
        problem = f"has more than {MOST_LEVELS:,} levels"
    elif n_bytes > MOST_LEVEL_BYTES:
        problem = f"has levels that take more than {MOST_LEVEL_BYTES >> 20} MiB together"
    else:
        return
    raise ValueError(
        f"Column {label} {problem}, which is the limit. Drop it if it is an identifier or free "
        "text, or shorten or group its values."
    )


def text_bytes(levels: Iterable[Level]) -> int:
    texts = [level for level in levels if type(level) is str]
    joined = ("".join(texts[some]) for some in runs(len(texts), JOINED_LEVELS))
    return sum(len(text.encode(errors="replace")) for text in joined)


def require_few_enough(layout: Layout) -> None:
    for at, column in enumerate(() if layout.is_plain else layout.columns):
        require_small(layout.label(at), len(column.levels or ()), text_bytes(column.levels or ()))


def require_small_rows(features: Features, categorical: Collection[int]) -> None:
    """Check converted rows, before their levels become Python's objects."""
    names = getattr(features, "names", None)
    for at in categorical if features.shape[0] > MOST_LEVELS else ():
        if (cells := column_cells(features, at)).kind == "number":
            require_small(label_of(names, at), len(pd.unique(cells.values)) - 1, 0)  # less a gap
    has_cells = isinstance(features, Frame) and isinstance(features.data, tuple)
    for at, cells in enumerate(features.data if has_cells else ()):
        if not isinstance(cells.dictionary, pa.Array):
            continue
        if len(cells.dictionary) > MOST_LEVELS or cells.dictionary.nbytes > MOST_LEVEL_BYTES:
            used = (cells if cells.is_ordered else cells.trimmed()).dictionary
            n_bytes = pc.sum(pc.binary_length(used)).as_py() or 0
            require_small(label_of(names, at), len(used or ()), n_bytes)
