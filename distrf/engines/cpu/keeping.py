"""Keep large nodes' histograms of every feature, where most features are candidates anyway.

Only the smaller child's rows are then summed: the larger's histograms are its parent's less those.
`work.kept` is a stack of such nodes, and a node's *shelf* is its place there. Its tallies are not
packed.
"""

from __future__ import annotations

from distrf.engines.cpu.compiling import at, inline
from distrf.engines.cpu.groups import add_columns, as_it_is
from distrf.engines.cpu.intrinsics import span
from distrf.engines.cpu.records import GROUP, NOT_KEPT, PARENT_ROWS, NodeLocation, ScanSpace, Work
from distrf.engines.cpu.sums import add_unpacked
from distrf.engines.cpu.vectors import lanes_of, load, store
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS

KEPT_ROWS = 256  # with fewer, summing the rows again costs less than fetching what was kept
_ZEROS = (0,) * 8


@inline
def keep_children(
    rows: HostArray,
    tags: HostArray,
    n_left: int,
    location: NodeLocation,
    scan: ScanSpace,
    work: Work,
    stop: HostArray,
) -> tuple[int, int]:
    """Return the shelves of a kept node's children, whose rows are given with the left's first."""
    n_few, shelf = min(n_left, len(rows) - n_left), location.shelf
    keeps_both = n_few >= KEPT_ROWS
    if len(rows) - n_few < PARENT_ROWS or shelf + keeps_both >= len(work.kept):
        return NOT_KEPT, NOT_KEPT
    # The left child is grown first, so it goes above the right.
    left, right = (shelf + 1, shelf) if keeps_both else (shelf, shelf)
    if n_few == n_left:
        first, few, many = 0, left if keeps_both else NOT_KEPT, right
    else:
        first, few, many = n_left, right if keeps_both else NOT_KEPT, left
    few_rows, few_tags = span(rows, first, n_few), span(tags, first, n_few)
    keep_rows(few_rows, few_tags, few, many, location, scan, work, stop)
    return (few, many) if n_few == n_left else (many, few)


@inline
def keep_rows(
    rows: HostArray,
    tags: HostArray,
    own: int,
    rest: int,
    location: NodeLocation,
    scan: ScanSpace,
    work: Work,
    stop: HostArray,
) -> None:
    """Put the histograms of some of a node's rows on one shelf, and of the rest on another.

    Either may be NOT_KEPT. Features that are constant in the node are left out.
    """
    n_features, n_listed = len(work.constant_until), 0
    for feature in range(n_features):
        if stop[0]:
            break
        scan.listed[at(n_listed)] = feature
        n_listed += location.end > work.constant_until[feature]
        if n_listed == GROUP or (n_listed and feature == n_features - 1):
            table = location.cells, location.height
            add_columns(
                as_it_is, add_unpacked, n_listed, scan.listed, *table, rows, tags, scan.histogram
            )
            for member in range(n_listed):
                _shelve(
                    scan.histogram[member],
                    scan.listed[member],
                    location.shelf,
                    own,
                    rest,
                    work.kept,
                )
            n_listed = 0


@inline
def _shelve(
    histogram: HostArray, feature: int, whole: int, own: int, rest: int, kept: HostArray
) -> None:
    """It clears `histogram`."""
    for start in range(0, 2 * BIN_SLOTS, 8):
        sums = load(histogram, start, 8)
        store(histogram, start, lanes_of(_ZEROS))
        if rest != NOT_KEPT:
            others = load(kept[at(whole), at(feature)], start, 8) - sums
            store(kept[at(rest), at(feature)], start, others)
        if own != NOT_KEPT:
            store(kept[at(own), at(feature)], start, sums)


@inline
def fetch_group(size: int, shelf: int, scan: ScanSpace, work: Work) -> None:
    """As `add_group`, for a kept node."""
    for member in range(size):
        kept = work.kept[at(shelf), at(scan.listed[member])]
        for start in range(0, 2 * BIN_SLOTS, 8):
            store(scan.histogram[member], start, load(kept, start, 8))
