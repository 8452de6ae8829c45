"""Score every cut of one candidate in one node.

A scan lists the occupied bins, and sums the rows to the left of each cut: once or, if the node
has missing values, twice. Cut k is the one before `occupied[k]`::

    occupied     3   4   9   255
    cut        0   1   2   3        cut 0 and any past the last bin are never allowed

`gains[side, k]` is then its gain, summed over the outputs so far.
"""

from __future__ import annotations

from typing import NamedTuple

from distrf.engines.cpu.compiling import at, i64, inline
from distrf.engines.cpu.drawing import below, mix
from distrf.engines.cpu.flags import list_flags, take_flags
from distrf.engines.cpu.gains import (
    CONTRARY,
    GINI,
    NO_GAIN,
    class_gain,
    gini_gain,
    squared_error_gain,
    value_gain,
)
from distrf.engines.cpu.intrinsics import lowest_bit
from distrf.engines.cpu.records import CUT_LANES, UNPACKED, Limits, Node, ScanSpace
from distrf.engines.cpu.sums import (
    add_class,
    add_column,
    add_packed,
    add_unpacked,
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
_OFFSETS, _NO_GAINS = tuple(range(CUT_LANES)), (NO_GAIN,) * CUT_LANES


class Candidate(NamedTuple):
    column: HostArray
    next_column: HostArray  # of the candidate after it, to prefetch
    feature: int
    n_bins: int
    direction: int  # in which its cuts must move the mean; 0 for either
    key: int  # of its node
    member: int  # of its group: which of the histograms it has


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
    common = candidate.column, candidate.next_column, node
    if not limits.classes:
        if node.field_bits == UNPACKED:
            add_column(add_unpacked, *common, scan.histogram, scan.seen)
        else:
            add_column(add_packed, *common, scan.histogram, scan.seen)
    elif dense:
        add_column(add_class, *common, scan.class_tallies, scan.seen)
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
    by_bin, by_class = (
        scan.histogram[at(candidate.member)],
        scan.class_tallies[at(candidate.member)],
    )

    first_side = MISSING_GO_LEFT if cuts.has_missing else MISSING_GO_RIGHT
    for side in range(first_side if cuts.n_occupied > 1 else 2, 2):
        missing_left, tallies = side == MISSING_GO_LEFT, scan.left_tallies[side]
        if not limits.classes:
            sum_left_values(cuts.n_occupied, missing_left, node, by_bin, scan, tallies)
        elif dense:
            sum_left_classes(
                cuts.n_occupied, missing_left, node, limits.criterion, by_class, scan, tallies
            )
        else:
            sum_left_chains(missing_left, node, limits.criterion, scan, tallies)
        gains = scan.gains[side]
        first, stop = allowed_cuts(cuts, node, n_rows, limits, tallies, gains)
        if limits.quadratic:
            gain = _score_in_lanes(first, stop, node, limits, scan, side, add)
        else:
            gain = _score_in_turn(first, stop, node, limits, scan, side, add)
        if limits.constrained and candidate.direction:
            gain = _mark_contrary(first, stop, node, candidate, limits, scan, side)
        best = max(best, gain)

    if not limits.classes:
        clear_values(cuts.n_occupied, node, by_bin, scan)
    elif dense:
        clear_classes(cuts.n_occupied, by_class, scan)
    else:
        for bin_ in range(BIN_SLOTS):
            scan.last_rows[bin_] = 0
    return best, cuts


@inline
def list_cuts(candidate: Candidate, node: Node, random_cuts: bool, scan: ScanSpace) -> Cuts:
    occupied, n_occupied = scan.occupied, 0
    has_missing = scan.seen[MISSING_BIN] != 0
    for start in range(0, max(candidate.n_bins, has_missing * BIN_SLOTS, 1), 64):
        n_occupied = list_flags(take_flags(scan.seen, start), start, occupied, n_occupied)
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
    tallies, gains, bits = scan.left_tallies[side], scan.gains[side], node.field_bits
    weight, whole = float(node.weight), float(node.total)
    best, offsets = lanes_of(_NO_GAINS), lanes_of(_OFFSETS)
    for cut in range(first, stop, CUT_LANES):
        tally = load(tallies, cut, CUT_LANES)
        left_weight = small_floats(tally >> bits & (1 << bits) - 1)
        right_weight = weight - left_weight
        if limits.classes:
            left = as_floats(load(scan.lefts, cut, CUT_LANES))
            right = as_floats(load(scan.rights, cut, CUT_LANES))
            gain = gini_gain(left, right, whole, left_weight, right_weight)
        elif bits != UNPACKED:  # then the total is below 2**42, and its floats are exact
            left = small_floats(tally >> 2 * bits)
            gain = squared_error_gain(left, whole - left, left_weight, right_weight)
        else:
            sums = load(scan.lefts, cut, CUT_LANES)
            left, right = as_floats(sums), as_floats(node.total - sums)
            gain = squared_error_gain(left, right, left_weight, right_weight)
        if add:
            gain = load(gains, cut, CUT_LANES) + gain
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


@inline
def _mark_contrary(
    first: int,
    stop: int,
    node: Node,
    candidate: Candidate,
    limits: Limits,
    scan: ScanSpace,
    side: int,
) -> float:
    """Lower to CONTRARY the gains of cuts whose means are out of order, and return the best.

    The cut between all the values and the missing ones is free.
    """
    tallies, gains, best, bits = scan.left_tallies[side], scan.gains[side], NO_GAIN, node.field_bits
    by_class = scan.class_tallies[candidate.member]
    total = scan.class_totals[1] if limits.classes else node.total
    left = (by_class[MISSING_BIN, 1] >> 32) * (side == MISSING_GO_LEFT)
    for cut in range(1, stop):
        if limits.classes:
            left += by_class[scan.occupied[cut - 1], 1] >> 32
        else:
            left = scan.lefts[cut] if bits == UNPACKED else tallies[cut] >> 2 * bits
        if cut < first:
            continue
        left_weight = unpack(tallies[cut], bits)[1]
        right, right_weight = total - left, node.weight - left_weight
        fall = float(left) * float(right_weight) - float(right) * float(left_weight)
        if candidate.direction * fall > 0 and scan.occupied[cut] != MISSING_BIN:
            gains[cut] = min(gains[cut], CONTRARY)
        best = max(best, gains[cut])
    return best


@inline
def locate(scan: ScanSpace, cuts: Cuts, best: float) -> tuple[int, int]:
    """Return the first cut that has the best gain, and its side."""
    cut = cuts.first
    while True:
        go_right = as_bits(load(scan.gains[MISSING_GO_RIGHT], cut, CUT_LANES) >= best)
        go_left = as_bits(load(scan.gains[MISSING_GO_LEFT], cut, CUT_LANES) >= best)
        go_left *= cuts.has_missing
        if go_left | go_right:
            offset = lowest_bit(go_left | go_right)
            return cut + offset, MISSING_GO_LEFT if go_left >> offset & 1 else MISSING_GO_RIGHT
        cut += CUT_LANES
