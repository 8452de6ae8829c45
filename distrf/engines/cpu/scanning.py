"""Score every cut of one candidate in one node.

A scan lists the occupied bins, and sums the rows to the left of each cut: once or, if the node
has missing values, twice. Cut k is the one before `occupied[k]`::

    occupied     3   4   9   255
    cut        0   1   2   3        cut 0 and any past the last bin are never allowed

`gains[side, k]` is then its gain, summed over the outputs so far.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.cpu.drawing import below, mix
from distrf.engines.cpu.gains import (
    CONTRARY,
    GINI,
    NO_GAIN,
    class_gain,
    gini_gain,
    squared_error_gain,
    value_gain,
)
from distrf.engines.cpu.intrinsics import count_bits, lowest_bit, take_flags
from distrf.engines.cpu.records import UNPACKED, Limits, Node, ScanSpace
from distrf.engines.cpu.sums import (
    add_classes,
    add_values,
    chain_rows,
    clear_classes,
    clear_values,
    sum_left_chains,
    sum_left_classes,
    sum_left_values,
)
from distrf.engines.cpu.vectors import (
    LANES,
    as_bits,
    as_floats,
    highest_of,
    lanes_of,
    load,
    small_floats,
    store,
    where,
)
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN

MISSING_GO_LEFT, MISSING_GO_RIGHT = 0, 1
DENSE_STEPS_PER_ROW = 2  # if scanning a class histogram takes more, chaining rows is faster
# For each byte, eight places: those of its set bits first.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint8
)
_OFFSETS = tuple(range(LANES))


class Candidate(NamedTuple):
    column: HostArray
    next_column: HostArray  # of the candidate after it, to prefetch
    feature: int
    n_bins: int
    direction: int  # in which its cuts must move the mean; 0 for either
    key: int  # of its node


class Cuts(NamedTuple):
    """Which of a candidate's cuts are scored: those in range(first, stop)."""

    n_occupied: int
    first: int
    stop: int
    has_missing: bool
    drawn: int  # the last bin on the left, if that is random
    field_bits: int  # of their tallies


@inline
def gather_rows(candidate: Candidate, node: Node, limits: Limits, scan: ScanSpace) -> bool:
    """Sum the node's rows by bin. Return whether classes are *dense*: not chained."""
    bin_steps = len(scan.class_totals) // LANES + (limits.criterion != GINI) * node.n_present
    dense = len(node.rows) * DENSE_STEPS_PER_ROW > candidate.n_bins * bin_steps
    dense |= candidate.direction != 0  # `_mark_contrary` reads the histogram
    if not limits.classes:
        add_values(candidate.column, candidate.next_column, node, scan)
    elif dense:
        add_classes(candidate.column, node.rows, node.tags, scan.class_tallies, scan.seen)
    else:
        chain_rows(candidate.column, node, scan)
    return dense


@inline
def score_cuts(
    candidate: Candidate,
    node: Node,
    n_rows: int,
    dense: bool,
    limits: Limits,
    scan: ScanSpace,
    add: bool,
) -> tuple[float, Cuts]:
    """Return the best gain of a node whose `n_rows` are summed by bin, and clear those sums.

    `add` keeps the gains of earlier outputs.
    """
    cuts, best = list_cuts(candidate, node, limits.random_cuts, scan), NO_GAIN

    first_side = MISSING_GO_LEFT if cuts.has_missing else MISSING_GO_RIGHT
    for side in range(first_side if cuts.n_occupied > 1 else 2, 2):
        missing_left, tallies = side == MISSING_GO_LEFT, scan.left_tallies[side]
        if not limits.classes:
            sum_left_values(cuts.n_occupied, missing_left, node, scan, tallies)
        elif dense:
            sum_left_classes(cuts.n_occupied, missing_left, node, limits.criterion, scan, tallies)
        else:
            sum_left_chains(missing_left, node, limits.criterion, scan, tallies)
        gains = scan.gains[side]
        first, stop = allowed_cuts(cuts, node, n_rows, limits, tallies, gains)
        if limits.quadratic:
            gain = _score_in_lanes(first, stop, node, limits, scan, side, add)
        else:
            gain = _score_in_turn(first, stop, node, limits, scan, side, add)
        if limits.constrained and candidate.direction:
            gain = _mark_contrary(first, stop, node, candidate.direction, limits, scan, side)
        best = max(best, gain)

    if not limits.classes:
        clear_values(node, scan)
    elif dense:
        clear_classes(cuts.n_occupied, scan)
    else:
        for bin_ in range(BIN_SLOTS):
            scan.last_rows[bin_] = 0
    return best, cuts


@inline
def list_cuts(candidate: Candidate, node: Node, random_cuts: bool, scan: ScanSpace) -> Cuts:
    occupied, n_occupied = scan.occupied, 0
    has_missing = scan.seen[MISSING_BIN] != 0
    for start in range(0, max(candidate.n_bins, has_missing * BIN_SLOTS, 1), 64):
        flags = take_flags(scan.seen, start)
        for offset in range(0, 64, 8):
            byte = flags >> offset & 0xFF
            store(occupied, n_occupied, load(_SET_BITS, 8 * byte, 8) + (start + offset))
            n_occupied += count_bits(byte)
    if not random_cuts or n_occupied == 1:
        return Cuts(n_occupied, 1, n_occupied, has_missing, 0, node.field_bits)
    lowest, highest = i64(occupied[0]), i64(occupied[at(n_occupied - 1 - has_missing)])
    hashed = mix(candidate.key, 2 + candidate.feature)
    drawn, cut = lowest + below(hashed, highest - lowest + has_missing), 1
    while occupied[at(cut)] <= drawn:
        cut += 1
    return Cuts(n_occupied, cut, cut + 1, has_missing, drawn, node.field_bits)


@inline
def allowed_cuts(
    cuts: Cuts, node: Node, node_rows: int, limits: Limits, tallies: HostArray, gains: HostArray
) -> tuple[int, int]:
    """Narrow the cuts to those that leave enough on both sides. The others get no gain."""
    first, stop = cuts.first, cuts.stop
    while first < stop:
        n_rows, weight = unpack(tallies[at(first)], node.field_bits)
        if _is_enough(n_rows, weight, limits):
            break
        gains[at(first)] = NO_GAIN
        first += 1
    while first < stop:
        n_rows, weight = unpack(tallies[at(stop - 1)], node.field_bits)
        if _is_enough(node_rows - n_rows, node.weight - weight, limits):
            break
        stop -= 1
        gains[at(stop)] = NO_GAIN
    return first, stop


@inline
def unpack(tally: int, field_bits: int) -> tuple[int, int]:
    """Return a tally's rows and weight."""
    field = (1 << field_bits) - 1
    return tally & field, tally >> field_bits & field


@inline
def _is_enough(n_rows: int, weight: int, limits: Limits) -> bool:
    return (n_rows >= limits.min_leaf_rows) & (weight >= limits.min_leaf_weight)


@inline
def _score_in_lanes(
    first: int, stop: int, node: Node, limits: Limits, scan: ScanSpace, side: int, add: bool
) -> float:
    """Write the Gini or squared-error gains of cuts `first` to `stop`, and return the best."""
    tallies, gains = scan.left_tallies[side], scan.gains[side]
    weight, whole, bits = float(node.weight), float(node.total), node.field_bits
    best, offsets = lanes_of((NO_GAIN, NO_GAIN, NO_GAIN, NO_GAIN)), lanes_of(_OFFSETS)
    for cut in range(first, stop, LANES):
        tally = load(tallies, cut, LANES)
        left_weight = small_floats(tally >> bits & (1 << bits) - 1)
        right_weight = weight - left_weight
        if not limits.classes and bits != UNPACKED:  # then the total is below 2**42, and its floats are exact
            left = small_floats(tally >> 2 * bits)
            gain = squared_error_gain(left, whole - left, left_weight, right_weight)
        elif limits.classes:
            left = as_floats(load(scan.lefts, cut, LANES))
            right = as_floats(load(scan.rights, cut, LANES))
            gain = gini_gain(left, right, whole, left_weight, right_weight)
        else:
            sums = load(scan.lefts, cut, LANES)
            left, right = as_floats(sums), as_floats(node.total - sums)
            gain = squared_error_gain(left, right, left_weight, right_weight)
        if add:
            gain = load(gains, cut, LANES) + gain
        gain = where(offsets < stop - cut, gain, NO_GAIN)
        store(gains, cut, gain)
        best = where(gain > best, gain, best)
    return highest_of(best)


@inline
def _score_in_turn(
    first: int,
    stop: int,
    node: Node,
    limits: Limits,
    scan: ScanSpace,
    side: int,
    add: bool,
) -> float:
    tallies, gains, best = scan.left_tallies[side], scan.gains[side], NO_GAIN
    for cut in range(first, stop):
        tally, bits = tallies[at(cut)], node.field_bits
        left = scan.lefts[at(cut)] if bits == UNPACKED else tally >> 2 * bits
        left_weight = unpack(tally, bits)[1]
        right_weight = node.weight - left_weight
        if limits.classes:
            right = scan.rights[at(cut)]
            gain = class_gain(limits.criterion, left, right, node.total, left_weight, right_weight)
        else:
            gain = value_gain(limits.criterion, left, node.total - left, left_weight, right_weight)
        if add:
            gain = gains[at(cut)] + gain
        gains[at(cut)] = gain
        best = gain if gain > best else best
    return best


@helper
def _mark_contrary(
    first: int, stop: int, node: Node, direction: int, limits: Limits, scan: ScanSpace, side: int
) -> float:
    """Lower to CONTRARY the gains of cuts whose means are out of order, and return the best.

    The cut between all the values and the missing ones is free.
    """
    tallies, gains, best, bits = scan.left_tallies[side], scan.gains[side], NO_GAIN, node.field_bits
    total = scan.class_totals[1] if limits.classes else node.total
    left = (scan.class_tallies[MISSING_BIN, 1] >> 32) * (side == MISSING_GO_LEFT)
    for cut in range(1, stop):
        if limits.classes:
            left += scan.class_tallies[scan.occupied[cut - 1], 1] >> 32
        else:
            left = scan.lefts[cut] if bits == UNPACKED else tallies[cut] >> 2 * bits
        if cut < first:
            continue
        left_weight = unpack(tallies[cut], bits)[1]
        right, right_weight = total - left, node.weight - left_weight
        fall = float(left) * float(right_weight) - float(right) * float(left_weight)
        if direction * fall > 0 and scan.occupied[cut] != MISSING_BIN:
            gains[cut] = min(gains[cut], CONTRARY)
        best = max(best, gains[cut])
    return best


@inline
def locate(scan: ScanSpace, cuts: Cuts, best: float) -> tuple[int, int]:
    """Return the first cut that has the best gain, and its side."""
    cut = cuts.first
    while True:
        go_right = as_bits(load(scan.gains[MISSING_GO_RIGHT], cut, LANES) >= best)
        go_left = as_bits(load(scan.gains[MISSING_GO_LEFT], cut, LANES) >= best)
        go_left *= cuts.has_missing
        if go_left | go_right:
            offset = lowest_bit(go_left | go_right)
            return cut + offset, MISSING_GO_LEFT if go_left >> offset & 1 else MISSING_GO_RIGHT
        cut += LANES
