"""Score every cut of one candidate in one node.

A search lists the occupied bins, and scans them once or, if the node has missing values, twice.
`gains[j, side]` is then the gain of cutting after `occupied[j]`, summed over the outputs so far.
"""

from __future__ import annotations

from typing import NamedTuple

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.cpu.drawing import below, mix
from distrf.engines.cpu.gains import NO_GAIN, class_gain, concentration, value_gain
from distrf.engines.cpu.intrinsics import count_bits, lowest_bit, take_flags
from distrf.engines.cpu.records import LOW_HALF, Limits, Node, Search
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN

MISSING_GO_LEFT, MISSING_GO_RIGHT = 0, 1
FEW_ROWS = 1024  # up to here, marking each row's bin costs less than reading all the tallies
DENSE_CELLS_PER_ROW = 3  # past this many cells to a row, chaining rows beats a class histogram


class Cuts(NamedTuple):
    """Which of a candidate's cuts are scored: those after occupied[first:stop]."""

    n_occupied: int
    first: int
    stop: int
    has_missing: bool
    drawn: int  # the cut, if it is random


@inline
def sum_values(rows: HostArray, tags: HostArray) -> Node:
    weight, total, differences = 0, 0, 0
    for index in range(len(tags)):
        weight += tags[index] >> 32
        total += (tags[index] >> 32) * (tags[index] & LOW_HALF)
        differences |= tags[index] ^ tags[0]
    return Node(rows, tags, weight, total, 2 if differences & LOW_HALF else 1)


@inline
def sum_classes(rows: HostArray, tags: HostArray, criterion: int, search: Search) -> Node:
    """Also fills `class_totals` and `present`."""
    totals, n_present = search.class_totals, 0
    for label in range(len(totals)):
        totals[label] = 0
    for index in range(len(tags)):
        label = at(tags[index] & LOW_HALF)
        search.present[at(n_present)] = label
        n_present += totals[label] == 0
        totals[label] += tags[index] >> 32
    weight, total = 0, 0
    for index in range(n_present):
        weight += totals[search.present[index]]
        total += concentration(criterion, totals[search.present[index]])
    return Node(rows, tags, weight, total, n_present)


@inline
def _tally(tag: int) -> int:
    return (tag & ~LOW_HALF) + 1


@inline
def _add_value(bin_: int, tag: int, tallies: HostArray, sums: HostArray) -> None:
    tallies[bin_] += _tally(tag)
    sums[bin_] += (tag >> 32) * (tag & LOW_HALF)


@helper
def _add_many_values(
    column: HostArray, rows: HostArray, tags: HostArray, tallies: HostArray, sums: HostArray
) -> None:
    """Not inlined, so that its loop has the registers to itself."""
    for index in range(len(rows)):
        _add_value(column[rows[index]], tags[index], tallies, sums)


@inline
def _mark_tallied(search: Search) -> None:
    for bin_ in range(BIN_SLOTS):
        search.seen[bin_] = search.tallies[bin_] != 0


@inline
def _list_cuts(search: Search, random_cuts: bool, key: int, feature: int) -> Cuts:
    occupied, n_occupied = search.occupied, 0
    for start in range(0, BIN_SLOTS, 64):
        bits, written = take_flags(search.seen, start), n_occupied
        n_occupied += count_bits(bits)
        while True:  # eight at a time, past the end if need be, as a branch for each costs more
            for offset in range(8):
                occupied[at(written + offset)] = start + lowest_bit(bits)
                bits &= bits - 1
            written += 8
            if bits == 0:
                break
    has_missing = occupied[at(n_occupied - 1)] == MISSING_BIN
    if not random_cuts or n_occupied == 1:
        return Cuts(n_occupied, 0, n_occupied - 1, has_missing, 0)
    lowest, highest = i64(occupied[0]), i64(occupied[at(n_occupied - 1 - has_missing)])
    drawn = lowest + below(mix(key, 2 + feature), highest - lowest + has_missing)
    last = 0
    while occupied[at(last + 1)] <= drawn:
        last += 1
    return Cuts(n_occupied, last, last + 1, has_missing, drawn)


@inline
def _allowed(left_tally: int, node: Node, limits: Limits) -> bool:
    left_rows, left_weight = left_tally & LOW_HALF, left_tally >> 32
    enough_rows = min(left_rows, len(node.rows) - left_rows) >= limits.min_leaf_rows
    lighter = min(left_weight, node.weight - left_weight)
    return enough_rows & ((limits.min_leaf_weight == 1) | (lighter >= limits.min_leaf_weight))


@inline
def search_values(
    column: HostArray, node: Node, limits: Limits, search: Search, draw: tuple[int, int], add: bool
) -> tuple[float, Cuts]:
    """Return the best gain. `draw` is the node's key and the feature; `add` keeps earlier gains."""
    tallies, sums = search.tallies, search.sums
    if len(node.rows) > FEW_ROWS:
        _add_many_values(column, node.rows, node.tags, tallies, sums)
        _mark_tallied(search)
    else:
        for index in range(len(node.rows)):
            bin_ = column[node.rows[index]]
            _add_value(bin_, node.tags[index], tallies, sums)
            search.seen[bin_] = 1
    cuts, best = _list_cuts(search, limits.random_cuts, draw[0], draw[1]), NO_GAIN

    for side in range(MISSING_GO_LEFT if cuts.has_missing else MISSING_GO_RIGHT, 2):
        last_scan = side == MISSING_GO_RIGHT
        tally, left = (0, 0) if last_scan else (tallies[MISSING_BIN], sums[MISSING_BIN])
        for index in range(cuts.stop):
            bin_ = search.occupied[index]
            tally, left = tally + tallies[bin_], left + sums[bin_]
            if last_scan:
                tallies[bin_] = sums[bin_] = 0
            gain = NO_GAIN
            if (index >= cuts.first) & _allowed(tally, node, limits):
                weight = tally >> 32
                gain = value_gain(
                    limits.criterion, left, node.total - left, weight, node.weight - weight
                )
            best = _record(search, index, side, gain, add, best)
    for index in range(cuts.stop, cuts.n_occupied):
        tallies[search.occupied[at(index)]] = sums[search.occupied[at(index)]] = 0
    return best, cuts


@inline
def search_classes(
    column: HostArray, node: Node, limits: Limits, search: Search, draw: tuple[int, int], add: bool
) -> tuple[float, Cuts]:
    """As `search_values`. Small nodes chain each bin's rows, and never loop over the classes."""
    dense = len(node.rows) * DENSE_CELLS_PER_ROW > BIN_SLOTS * node.n_present
    if dense:
        for index in range(len(node.rows)):
            bin_, tag = column[node.rows[index]], node.tags[index]
            search.tallies[bin_] += _tally(tag)
            search.class_weights[bin_, at(tag & LOW_HALF)] += tag >> 32
        _mark_tallied(search)
    else:
        for index in range(len(node.rows)):
            bin_ = column[node.rows[index]]
            search.earlier_rows[index], search.last_rows[bin_] = search.last_rows[bin_], index + 1
            search.seen[bin_] = 1
    cuts, best = _list_cuts(search, limits.random_cuts, draw[0], draw[1]), NO_GAIN

    for side in range(MISSING_GO_LEFT if cuts.has_missing else MISSING_GO_RIGHT, 2):
        for index in range(node.n_present):
            search.class_lefts[search.present[index]] = 0
        moved = (0, 0, node.total)
        for index in range(-1 if side == MISSING_GO_LEFT else 0, cuts.stop):
            bin_ = search.occupied[at(index if index >= 0 else cuts.n_occupied - 1)]
            moved = _move_bin(bin_, dense, moved, node, limits.criterion, search)
            tally, left, right = moved
            gain = NO_GAIN
            if (index >= cuts.first) & _allowed(tally, node, limits):
                weight = tally >> 32
                gain = class_gain(
                    limits.criterion, left, right, node.total, weight, node.weight - weight
                )
            if index >= 0:
                best = _record(search, index, side, gain, add, best)

    if dense:
        for index in range(cuts.n_occupied):
            bin_ = search.occupied[index]
            search.tallies[bin_] = 0
            for label in range(node.n_present):
                search.class_weights[bin_, search.present[label]] = 0
    else:
        for bin_ in range(BIN_SLOTS):
            search.last_rows[bin_] = 0
    return best, cuts


@inline
def _move_bin(
    bin_: int, dense: bool, moved: tuple[int, int, int], node: Node, criterion: int, search: Search
) -> tuple[int, int, int]:
    """Move a bin's rows to the left. `moved` is the left tally and both concentrations."""
    tally, left, right = moved
    if dense:
        tally, left, right = tally + search.tallies[bin_], 0, 0
        for index in range(node.n_present):
            label = search.present[index]
            now = search.class_lefts[label] + search.class_weights[bin_, label]
            search.class_lefts[label] = now
            left += concentration(criterion, now)
            right += concentration(criterion, search.class_totals[label] - now)
        return tally, left, right
    link = i64(search.last_rows[bin_])
    while link:
        tag, link = node.tags[at(link - 1)], i64(search.earlier_rows[at(link - 1)])
        label = at(tag & LOW_HALF)
        before, total = search.class_lefts[label], search.class_totals[label]
        now = search.class_lefts[label] = before + (tag >> 32)
        tally += _tally(tag)
        left += concentration(criterion, now) - concentration(criterion, before)
        right += concentration(criterion, total - now) - concentration(criterion, total - before)
    return tally, left, right


@inline
def _record(search: Search, index: int, side: int, gain: float, add: bool, best: float) -> float:
    if add:
        gain = search.gains[at(index), at(side)] + gain
    search.gains[at(index), at(side)] = gain
    return gain if gain > best else best


@inline
def locate(search: Search, cuts: Cuts, best: float) -> tuple[int, int]:
    """Return the index and side of the first cut that has the best gain."""
    index = cuts.first
    while True:
        if cuts.has_missing and search.gains[at(index), MISSING_GO_LEFT] == best:
            return index, MISSING_GO_LEFT
        if search.gains[at(index), MISSING_GO_RIGHT] == best:
            return index, MISSING_GO_RIGHT
        index += 1
