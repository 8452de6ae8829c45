"""Move a node's rows: part them between its children, or copy their bins to a smaller table."""

from __future__ import annotations

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.cpu.intrinsics import choose, span
from distrf.engines.cpu.records import REPACK_BELOW, Data, Limits, Node, Split, Work
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN

CACHED_BYTES = 1 << 20  # a table of this size is not worth repacking
WHOLE_TABLE = -1


@inline
def partition(
    column: HostArray, node: Node, split: Split, rows: HostArray, tags: HostArray
) -> None:
    """Copy the node's rows and tags, the left ones first.

    It is stable, so rows stay in memory order, and has no branch to mispredict.
    """
    cut = split.last_left, split.missing_left, split.left_rows
    _part_rows(column, node.rows, node.tags, *cut, rows, tags)


@helper
def _part_rows(
    column: HostArray,
    rows: HostArray,
    tags: HostArray,
    last_left: int,
    missing_left: bool,
    left_rows: int,
    new_rows: HostArray,
    new_tags: HostArray,
) -> None:
    n_right = 0
    for index in range(len(rows)):
        row = rows[index]
        goes_right = column[row] > last_left
        if missing_left:
            goes_right &= column[row] != MISSING_BIN
        position = at(choose(goes_right, left_rows + n_right, index - n_right))
        new_rows[position], new_tags[position] = row, tags[index]
        n_right += goes_right


@inline
def is_worth_repacking(n_rows: int, height: int, limits: Limits, work: Work) -> bool:
    uncached = height * len(work.constant_until) > CACHED_BYTES
    return limits.repack and uncached and n_rows * REPACK_BELOW < height


@inline
def repack(rows: HostArray, offset: int, height: int, data: Data, work: Work) -> int:
    """Copy the rows' bins to just above their table, and return the copy's offset."""
    n_features, cells, packed_offset = len(work.constant_until), data.cells, 0
    if offset != WHOLE_TABLE:
        cells, packed_offset = (
            span(work.packed_cells, offset, height * n_features),
            offset + height * n_features,
        )
    packed = span(work.packed_cells, packed_offset, len(rows) * n_features)
    for feature in range(0, n_features, 4):
        last = n_features - 1
        features = feature, min(feature + 1, last), min(feature + 2, last), min(feature + 3, last)
        _copy_columns(rows, features, cells, height, packed)
    for index in range(len(rows)):
        rows[index] = index
    return packed_offset


@helper
def _copy_columns(
    rows: HostArray, features: tuple[int, ...], cells: HostArray, height: int, packed: HostArray
) -> None:
    """Copy the rows' bins of several features at once, so that each row's index is read once."""
    for index in range(len(rows)):
        row = i64(rows[index])
        for feature in features:
            packed[at(feature * len(rows) + index)] = cells[at(feature * height + row)]
