"""Sum a node's rows: all of them, by bin, and to the left of each cut.

There are three ways to gather rows by bin. Values have a histogram. Classes have a histogram of
each, or, where most of that would be empty, a chain of each bin's rows. A loop over rows takes the
*adder* for its kind of histogram as an argument.

Each `sum_left_` function fills `tallies` and `scan.lefts` by cut, and for classes `rights`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.cpu.gains import GINI, concentration
from distrf.engines.cpu.intrinsics import bit_length, choose, prefetch, span
from distrf.engines.cpu.records import LOW_HALF, UNPACKED, Node, ScanSpace
from distrf.engines.cpu.vectors import LANES, lanes_of, load, store, total_of
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN

Adder: TypeAlias = Callable[[Any, int, int, Any], None]  # of a tag, to a member's bin
FEW_BINS = 48  # up to here, clearing each costs less than clearing them all
_ZEROS = (0,) * 8


@inline
def sum_values(rows: HostArray, tags: HostArray) -> Node:
    weight, total, differences = 0, 0, 0
    for index in range(len(tags)):
        weight += _count(tags[index])
        total += _product(tags[index])
        differences |= tags[index] ^ tags[0]
    return Node(rows, tags, weight, total, 2 if differences & LOW_HALF else 1, UNPACKED)


@inline
def pack_values(node: Node) -> Node:
    """Replace the node's tags by packed tallies, if they fit. Its descendants' then fit too."""
    bits, tags = bit_length(node.weight), node.tags
    if node.field_bits != UNPACKED or bit_length(node.total) + 2 * bits > 63:
        return node
    for index in range(len(tags)):
        tags[index] = (_product(tags[index]) << bits | _count(tags[index])) << bits | 1
    return Node(node.rows, tags, node.weight, node.total, node.n_present, bits)


@inline
def packed_node(rows: HostArray, tags: HostArray, tally: int, bits: int) -> Node:
    """As `sum_values`, for rows whose packed tallies add up to `tally`."""
    field = (1 << bits) - 1
    count, product = tags[0] >> bits & field, tags[0] >> 2 * bits
    weight, total = tally >> bits & field, tally >> 2 * bits
    differences = total * count ^ product * weight
    if not differences:  # the first row has the mean, so all may have
        for index in range(len(tags)):
            differences |= (tags[index] >> 2 * bits) * count ^ product * (
                tags[index] >> bits & field
            )
    return Node(rows, tags, weight, total, 2 if differences else 1, bits)


@inline
def sum_classes(rows: HostArray, tags: HostArray, criterion: int, scan: ScanSpace) -> Node:
    """Return the node with its weight and purity, and fill `scan.class_totals` and `present`."""
    totals, n_present = scan.class_totals, 0
    for label in range(len(totals)):
        totals[label] = 0
    for index in range(len(tags)):
        totals[at(tags[index] & LOW_HALF)] += tags[index] >> 32
    for label in range(len(totals)):
        scan.present[at(n_present)] = label
        n_present += totals[label] != 0
    weight, total = 0, 0
    for index in range(n_present):
        weight += totals[scan.present[index]]
        total += concentration(criterion, totals[scan.present[index]])
    return Node(rows, tags, weight, total, n_present, UNPACKED)


@inline
def tally_of(tag: int) -> int:
    return (tag & ~LOW_HALF) + 1


@inline
def _count(tag: int) -> int:
    return tag >> 32 & LOW_HALF  # with the mask, vectors multiply it in one step


@inline
def _product(tag: int) -> int:
    return _count(tag) * (tag & LOW_HALF)


@inline
def add_packed(histograms: HostArray, member: int, bin_: int, tag: int) -> None:
    span(histograms, member * 2 * BIN_SLOTS, BIN_SLOTS)[bin_] += tag


@inline
def add_unpacked(histograms: HostArray, member: int, bin_: int, tag: int) -> None:
    place, addends = 2 * (member * BIN_SLOTS + bin_), lanes_of((tally_of(tag), _product(tag)))
    store(histograms, place, load(histograms, place, 2) + addends)


@inline
def add_class(histograms: HostArray, member: int, bin_: int, tag: int) -> None:
    histograms[at(member), bin_, at(tag & LOW_HALF)] += tally_of(tag)


@inline
def add_column(
    add: Adder,
    column: HostArray,
    next_column: HostArray,
    node: Node,
    histograms: HostArray,
    seen: HostArray,
) -> None:
    """Add the node's rows to the first of the histograms."""
    for index in range(len(node.rows)):
        row = node.rows[index]
        prefetch(next_column, row)
        bin_ = column[row]
        add(histograms, 0, bin_, node.tags[index])
        seen[bin_] = 1


@inline
def sum_left_values(
    n_occupied: int,
    missing_left: bool,
    node: Node,
    histogram: HostArray,
    scan: ScanSpace,
    tallies: HostArray,
) -> None:
    """Fill `tallies` by cut, and `scan.lefts` too unless the tallies are packed."""
    if node.field_bits != UNPACKED:
        tally = histogram[MISSING_BIN] * missing_left
        for index in range(n_occupied - 1):
            tally += histogram[scan.occupied[index]]
            tallies[index + 1] = tally
        return
    tally = histogram[2 * MISSING_BIN] * missing_left
    left = histogram[2 * MISSING_BIN + 1] * missing_left
    for index in range(n_occupied - 1):
        bin_ = scan.occupied[index]
        tally, left = tally + histogram[2 * bin_], left + histogram[2 * bin_ + 1]
        tallies[index + 1], scan.lefts[index + 1] = tally, left


@inline
def clear_values(n_occupied: int, node: Node, histogram: HostArray, scan: ScanSpace) -> None:
    words = 2 if node.field_bits == UNPACKED else 1
    if n_occupied > FEW_BINS:
        for start in range(0, words * BIN_SLOTS, 8):
            store(histogram, start, lanes_of(_ZEROS))
        return
    for index in range(n_occupied):  # which may clear a packed bin's neighbour too
        store(histogram, words * scan.occupied[index], lanes_of((0, 0)))


@inline
def sum_left_classes(
    n_occupied: int,
    missing_left: bool,
    node: Node,
    criterion: int,
    histogram: HostArray,
    scan: ScanSpace,
    tallies: HostArray,
) -> None:
    lefts, totals = scan.class_lefts, scan.class_totals
    for label in range(len(lefts)):
        lefts[label] = histogram[MISSING_BIN, label] * missing_left
    for cut in range(1, n_occupied):
        in_bin = histogram[scan.occupied[at(cut - 1)]]
        tally = squares = products = lanes_of((0, 0, 0, 0))
        for start in range(0, len(lefts), LANES):
            now = load(lefts, start, LANES) + load(in_bin, start, LANES)
            store(lefts, start, now)
            tally, squares = tally + now, squares + (now >> 32) * (now >> 32)
            products = products + (now >> 32) * (load(totals, start, LANES) & LOW_HALF)
        left = total_of(squares)
        right = node.total - 2 * total_of(products) + left  # the sum of (total - now)²
        if criterion != GINI:
            left, right = 0, 0
            for position in range(node.n_present):
                label = scan.present[position]
                left += concentration(criterion, lefts[label] >> 32)
                right += concentration(criterion, totals[label] - (lefts[label] >> 32))
        tallies[at(cut)] = total_of(tally)
        scan.lefts[at(cut)], scan.rights[at(cut)] = left, right


@inline
def clear_classes(n_occupied: int, histogram: HostArray, scan: ScanSpace) -> None:
    for index in range(n_occupied):
        in_bin = histogram[scan.occupied[index]]
        for start in range(0, len(in_bin), LANES):
            store(in_bin, start, lanes_of((0, 0, 0, 0)))


@inline
def chain_rows(column: HostArray, node: Node, scan: ScanSpace) -> None:
    for index in range(len(node.rows)):
        bin_ = column[node.rows[index]]
        scan.earlier_rows[index], scan.last_rows[bin_] = scan.last_rows[bin_], index + 1
        scan.seen[bin_] = 1


@inline
def sum_left_chains(
    missing_left: bool, node: Node, criterion: int, scan: ScanSpace, tallies: HostArray
) -> None:
    """Fill `tallies`, `scan.lefts` and `scan.rights` by cut, from the chains of `chain_rows`.

    One loop follows all the chains, since a branch at each one's end would be mispredicted.
    """
    for position in range(node.n_present):
        scan.class_lefts[scan.present[position]] = 0
    chains = node.tags, scan.occupied, scan.last_rows, scan.earlier_rows
    sums = scan.class_lefts, scan.class_totals, tallies, scan.lefts, scan.rights
    _follow_chains(missing_left, node.total, criterion, *chains, *sums)


@helper
def _follow_chains(
    missing_left: bool,
    whole: int,
    criterion: int,
    tags: HostArray,
    occupied: HostArray,
    last_rows: HostArray,
    earlier_rows: HostArray,
    class_lefts: HostArray,
    class_totals: HostArray,
    tallies: HostArray,
    lefts: HostArray,
    rights: HostArray,
) -> None:
    cut = 0 if missing_left else 1  # that follows the bin being moved
    link = i64(last_rows[MISSING_BIN if missing_left else occupied[0]])
    tally, left, right = 0, 0, whole
    for _ in range(len(tags)):
        tag, earlier = tags[at(link - 1)], i64(earlier_rows[at(link - 1)])
        label, count = at(tag & LOW_HALF), tag >> 32
        before, total = class_lefts[label], class_totals[label]
        now = class_lefts[label] = before + count
        tally += tag - i64(label) + 1
        if criterion == GINI:  # the same differences, with half the multiplications
            moved = count * (before + now)
            left, right = left + moved, right + moved - 2 * count * total
        else:
            left += concentration(criterion, now) - concentration(criterion, before)
            right += concentration(criterion, total - now)
            right -= concentration(criterion, total - before)
        tallies[at(cut)], lefts[at(cut)], rights[at(cut)] = tally, left, right
        link = choose(earlier == 0, i64(last_rows[occupied[at(cut)]]), earlier)
        cut += earlier == 0
