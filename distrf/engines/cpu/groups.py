"""Sum a large node's rows by bin for a *group* of candidates in one pass.

A row and its tag are read once for all the members, and additions to different members' histograms
do not wait for one another. Each histogram is then moved to where a scan expects it.
"""

from __future__ import annotations

from distrf.engines.cpu.compiling import at, helper, inline
from distrf.engines.cpu.intrinsics import span
from distrf.engines.cpu.records import GROUP, LOW_HALF, UNPACKED, Limits, Node, ScanSpace
from distrf.engines.cpu.sums import Adder, add_packed, add_unpacked, tally_of
from distrf.engines.cpu.vectors import LANES, Lanes, as_bits, as_flags, evens, lane, lanes_of, load, store
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN

ROWS_PER_WORD = 48  # of a bin; with fewer, moving a histogram costs more than the group saves
_ZEROS = (0,) * 8


@inline
def is_worth_grouping(node: Node, limits: Limits, scan: ScanSpace) -> bool:
    words = len(scan.class_totals) if limits.classes else 1 + (node.field_bits == UNPACKED)
    has_room = GROUP * BIN_SLOTS * words <= len(scan.grouped)
    return has_room & (len(node.rows) > ROWS_PER_WORD * words)


@inline
def group_size(n_left: int) -> int:
    """Return how many to take of the candidates that are left, so that none ends up alone."""
    return GROUP if n_left >= 2 * GROUP or n_left <= GROUP else (n_left + 1) // 2


@inline
def add_group(
    size: int, cells: HostArray, height: int, node: Node, limits: Limits, scan: ScanSpace
) -> None:
    """Fill `scan.grouped` for the first `size` features of `scan.listed`."""
    common = size, scan.listed, cells, height, node.rows, node.tags, scan.grouped
    if limits.classes:
        add_columns(_add_class, len(scan.class_totals), *common)
    elif node.field_bits == UNPACKED:
        add_columns(add_unpacked, 2, *common)
    else:
        add_columns(add_packed, 1, *common)


@helper
def add_columns(
    add: Adder,
    words: int,
    size: int,
    features: HostArray,
    cells: HostArray,
    height: int,
    rows: HostArray,
    tags: HostArray,
    sums: HostArray,
) -> None:
    """Add rows to the histograms of `size` features, which have `words` for each bin."""
    common = add, words, load(features, 0, GROUP) * height, cells, rows, tags, sums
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
    add: Adder,
    words: int,
    starts: Lanes,
    cells: HostArray,
    rows: HostArray,
    tags: HostArray,
    sums: HostArray,
) -> None:
    for index in range(len(rows)):
        row, tag = rows[index], tags[index]
        for member in range(size):
            own = span(sums, member * BIN_SLOTS * words, BIN_SLOTS * words)
            add(own, words * span(cells, lane(starts, member), 0)[row], tag)


@inline
def _add_class(histogram: HostArray, place: int, tag: int) -> None:
    histogram[at(place + (tag & LOW_HALF))] += tally_of(tag)


@inline
def take_member(member: int, n_bins: int, node: Node, limits: Limits, scan: ScanSpace) -> None:
    """Leave what `add_values` or `add_classes` would have, and zeros in the member's place."""
    if limits.classes:
        _take_classes(member, n_bins, scan)
        return
    words, zeros = 1 + (node.field_bits == UNPACKED), lanes_of(_ZEROS)
    first = member * words * BIN_SLOTS
    for start in range(0, words * BIN_SLOTS, 8):
        store(scan.histogram, start, load(scan.grouped, first + start, 8))
        store(scan.grouped, first + start, zeros)
    mark_seen(words == 2, scan)


@inline
def mark_seen(in_pairs: bool, scan: ScanSpace) -> None:
    """Fill `scan.seen` from `scan.histogram`."""
    for start in range(0, BIN_SLOTS, 8):
        if in_pairs:
            tallies = evens(load(scan.histogram, 2 * start, 16))
        else:
            tallies = load(scan.histogram, start, 8)
        store(scan.seen, start, as_flags(tallies > 0))


@inline
def _take_classes(member: int, n_bins: int, scan: ScanSpace) -> None:
    n_classes, zeros = len(scan.class_totals), lanes_of((0, 0, 0, 0))
    for index in range(n_bins + 1):
        bin_, found = index if index < n_bins else MISSING_BIN, zeros
        first = (member * BIN_SLOTS + bin_) * n_classes
        for start in range(0, n_classes, LANES):
            tallies = load(scan.grouped, first + start, LANES)
            store(scan.class_tallies, bin_ * n_classes + start, tallies)
            store(scan.grouped, first + start, zeros)
            found = found + tallies
        scan.seen[at(bin_)] = as_bits(found > 0)
