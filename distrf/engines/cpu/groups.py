"""Sum a large node's rows by bin for a *group* of candidates in one pass.

A row and its tag are read once for all the members, and additions to different members' histograms
do not wait for one another.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from distrf.engines.cpu.compiling import at, helper, inline
from distrf.engines.cpu.intrinsics import span
from distrf.engines.cpu.records import GROUP, UNPACKED, Limits, Node, ScanSpace
from distrf.engines.cpu.sums import Adder, add_class, add_packed, add_unpacked
from distrf.engines.cpu.vectors import (
    LANES,
    Lanes,
    as_bits,
    as_flags,
    evens,
    lane,
    lanes_of,
    load,
    store,
)
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN

ROWS_PER_WORD = 48  # of a bin; with fewer, it is faster to mark each row's bin as seen


@inline
def is_worth_grouping(node: Node, limits: Limits, scan: ScanSpace) -> bool:
    if limits.in_lanes:
        return len(node.rows) > ROWS_PER_WORD
    if limits.several:
        return False
    words = len(scan.class_totals) if limits.classes else 1 + (node.field_bits == UNPACKED)
    has_room = not limits.classes or len(scan.class_tallies) == GROUP
    return has_room & (len(node.rows) > ROWS_PER_WORD * words)


@inline
def group_size(n_left: int) -> int:
    """Return how many to take of the candidates that are left, so that none ends up alone."""
    return GROUP if n_left >= 2 * GROUP or n_left <= GROUP else (n_left + 1) // 2


@inline
def add_group(
    size: int, cells: HostArray, height: int, node: Node, limits: Limits, scan: ScanSpace
) -> None:
    """Fill the histograms of the first `size` features of `scan.listed`."""
    common = size, scan.listed, cells, height, node.rows, node.tags
    if limits.classes:
        add_columns(as_it_is, add_class, *common, scan.class_tallies)
    elif node.field_bits == UNPACKED:
        add_columns(as_it_is, add_unpacked, *common, scan.histogram)
    else:
        add_columns(as_it_is, add_packed, *common, scan.histogram)


@inline
def as_it_is(tag: int, _sums: HostArray) -> int:
    return tag


@helper
def add_columns(
    prepare: Callable[[int, Any], Any],
    add: Adder,
    size: int,
    features: HostArray,
    cells: HostArray,
    height: int,
    rows: HostArray,
    tags: HostArray,
    sums: Any,
) -> None:
    """Add rows to the histograms of `size` features.

    `prepare` turns a tag into what `add` takes, once for all of them.
    """
    common = prepare, add, load(features, 0, GROUP) * height, cells, rows, tags, sums
    # A constant size lets the compiler unroll the loop over the members.
    if size == 1:
        _add_rows(1, *common)
    elif size == 2:
        _add_rows(2, *common)
    elif size == 3:
        _add_rows(3, *common)
    elif size == 4:
        _add_rows(4, *common)
    else:
        _add_rows(GROUP, *common)


@inline
def _add_rows(
    size: int,
    prepare: Callable[[int, Any], Any],
    add: Adder,
    starts: Lanes,
    cells: HostArray,
    rows: HostArray,
    tags: HostArray,
    sums: Any,
) -> None:
    for index in range(len(rows)):
        row, addend = rows[index], prepare(tags[index], sums)
        for member in range(size):
            add(sums, member, span(cells, lane(starts, member), 0)[row], addend)


@inline
def mark_seen(member: int, n_bins: int, node: Node, limits: Limits, scan: ScanSpace) -> None:
    """Fill `scan.seen` from a member's histogram."""
    if limits.classes and not limits.in_lanes:
        for index in range(n_bins + 1):
            bin_ = index if index < n_bins else MISSING_BIN
            by_class, found = scan.class_tallies[at(member), at(bin_)], lanes_of((0, 0, 0, 0))
            for start in range(0, len(by_class), LANES):
                found = found | load(by_class, start, LANES)
            scan.seen[at(bin_)] = as_bits(found > 0)
        return
    histogram = scan.histogram[at(member)]
    for start in range(0, BIN_SLOTS, 8):
        if not limits.in_lanes and node.field_bits == UNPACKED:
            tallies = evens(load(histogram, 2 * start, 16))
        else:
            tallies = load(histogram, start, 8)
        store(scan.seen, start, as_flags(tallies > 0))
