"""Score one candidate for several outputs at once, with an output in each lane.

It serves squared error, and Gini where no output has more than two classes, which is twice the
squared error of 0 and 1. The outputs are taken in *runs* of OUTPUT_LANES.

A gain is its outputs' gains added in order, with a division for each. That is slow, so each cut
first gets an *estimate* with one division, and only those that may be the best get their gain.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from distrf.engines.cpu.compiling import at, inline
from distrf.engines.cpu.gains import GINI, NO_GAIN, class_gain, squared_error_gain
from distrf.engines.cpu.groups import add_columns
from distrf.engines.cpu.records import (
    CUT_LANES,
    LOW_HALF,
    OUTPUT_LANES,
    Limits,
    Node,
    NodeLocation,
    ScanSpace,
)
from distrf.engines.cpu.scanning import (
    MISSING_GO_LEFT,
    MISSING_GO_RIGHT,
    Candidate,
    Cuts,
    allowed_cuts,
    list_cuts,
)
from distrf.engines.cpu.sums import add_packed, tally_of
from distrf.engines.cpu.vectors import (
    Lanes,
    add_pairs,
    as_bits,
    as_floats,
    highest_of,
    lanes_of,
    load,
    load_widened,
    small_floats,
    store,
    where,
)
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN
from distrf.table.targets import TARGET_MAX

ROUNDING = 2.0**-46  # many times the relative error of the few operations in a gain or an estimate
_SQUARES = CUT_LANES * OUTPUT_LANES
_ZEROS = (0,) * OUTPUT_LANES
_OFFSETS, _NO_GAINS = tuple(range(CUT_LANES)), (NO_GAIN,) * CUT_LANES


class _Sums(NamedTuple):
    """Where one run of outputs is added up, and from what."""

    tallies: HostArray
    products: HostArray
    targets: HostArray
    run: int


@inline
def products_of(tag: int, targets: HostArray, run: int) -> Lanes:
    """Return a row's count times its targets in a run, and zeros past the last output."""
    first, n_outputs = run * OUTPUT_LANES, targets.shape[1]
    own = load_widened(
        targets, (tag & LOW_HALF) * n_outputs + first, n_outputs - first, OUTPUT_LANES
    )
    return own * (tag >> 32 & LOW_HALF)


@inline
def total_outputs(node: Node, targets: HostArray, scan: ScanSpace) -> None:
    """Fill `scan.output_totals`."""
    for run in range(len(scan.output_sums)):
        totals = lanes_of(_ZEROS)
        for index in range(len(node.tags)):
            totals = totals + products_of(node.tags[index], targets, run)
        store(scan.output_totals, run * OUTPUT_LANES, totals)


@inline
def scan_in_lanes(
    tried: Candidate,
    node: Node,
    targets: HostArray,
    limits: Limits,
    scan: ScanSpace,
    grouped: bool,
    floor: float,
) -> tuple[float, Cuts]:
    """Return the best gain and the cuts. A gain below `floor` may be given as NO_GAIN."""
    if not grouped:
        _add_rows(tried, node, targets, scan)
    cuts, best = list_cuts(tried, node, limits.random_cuts, scan), NO_GAIN
    first_side = MISSING_GO_LEFT if cuts.has_missing else MISSING_GO_RIGHT
    for side in range(first_side if cuts.n_occupied > 1 else 2, 2):
        tallies, gains = scan.left_tallies[side], scan.gains[side]
        _sum_left(tried.member, cuts.stop, side == MISSING_GO_LEFT, node.weight, scan, tallies)
        first, stop = allowed_cuts(cuts, node, len(node.rows), limits, tallies, gains)
        highest = _estimate(first, stop, node.weight, limits, scan, side)
        least = _least_estimate(max(highest, floor), float(node.weight), limits)
        if highest >= least:
            best = max(best, _settle(first, stop, least, node.weight, limits, scan, side))
    _clear(tried.member, cuts.n_occupied, scan)
    return best, cuts


@inline
def add_outputs(
    size: int, node: Node, location: NodeLocation, targets: HostArray, scan: ScanSpace
) -> None:
    """As `add_group`: tallies go to `scan.histogram`, and products to `scan.output_sums`."""
    table = scan.listed, location.cells, location.height
    for run in range(len(scan.output_sums)):
        sums = _Sums(scan.histogram, scan.output_sums[run], targets, run)
        add_columns(_addends, _add, size, *table, node.rows, node.tags, sums)


@inline
def _addends(tag: int, sums: _Sums) -> tuple[int, Lanes]:
    """Only the first run adds the tally."""
    return 0 if sums.run else tally_of(tag), products_of(tag, sums.targets, sums.run)


@inline
def _add(sums: _Sums, member: int, bin_: int, addends: tuple[int, Lanes]) -> None:
    start = (member * BIN_SLOTS + bin_) * OUTPUT_LANES
    store(sums.products, start, load(sums.products, start, OUTPUT_LANES) + addends[1])
    add_packed(sums.tallies, member, bin_, addends[0])


@inline
def _add_rows(tried: Candidate, node: Node, targets: HostArray, scan: ScanSpace) -> None:
    """Likewise for one candidate of a small node, whose bins it marks as seen."""
    for run in range(len(scan.output_sums)):
        sums = _Sums(scan.histogram, scan.output_sums[run], targets, run)
        for index in range(len(node.rows)):
            bin_ = tried.column[node.rows[index]]
            _add(sums, 0, bin_, _addends(node.tags[index], sums))
            scan.seen[bin_] = 1


@inline
def _sum_left(
    member: int, stop: int, missing_left: bool, weight: int, scan: ScanSpace, tallies: HostArray
) -> None:
    """Fill, by cut, `tallies`, `scan.output_lefts` and `scan.squares`.

    Those are of each output's *excess*: its sum on the left, less what the node's mean would give.
    """
    for run in range(len(scan.output_sums)):
        sums, lefts = scan.output_sums[run, at(member)], scan.output_lefts[run]
        totals = load(scan.output_totals, run * OUTPUT_LANES, OUTPUT_LANES)
        means = as_floats(totals) / float(weight)
        tally, left = 0, lanes_of(_ZEROS)
        if missing_left:
            tally = scan.histogram[at(member), MISSING_BIN]
            left = load(sums, MISSING_BIN * OUTPUT_LANES, OUTPUT_LANES)
        for cut in range(1, stop):
            bin_ = scan.occupied[at(cut - 1)]
            tally += scan.histogram[at(member), bin_]
            left = left + load(sums, bin_ * OUTPUT_LANES, OUTPUT_LANES)
            tallies[at(cut)] = tally
            store(lefts, cut * OUTPUT_LANES, left)
            excess = as_floats(left) - means * float(tally >> 32)
            squares = excess * excess
            if run:
                squares = squares + load(scan.squares, cut * OUTPUT_LANES, OUTPUT_LANES)
            store(scan.squares, cut * OUTPUT_LANES, squares)


@inline
def _least_estimate(gain: float, weight: float, limits: Limits) -> float:
    """Return a bound under the estimate of any cut that may be as good as this gain or estimate.

    An output's spread is a difference of terms up to its greatest target times the weight's square,
    and the gain's root is the spreads' length over the root of at least half the weight. Gini's
    gain is itself a difference of terms up to the weight's square.
    """
    rounding = ROUNDING * limits.n_outputs * limits.n_outputs
    greatest = 1.0 if limits.classes else float(TARGET_MAX)
    root = math.sqrt(max(gain, 0.0)) - rounding * greatest * weight * math.sqrt(weight)
    root = max(root, 0.0)
    return root * root * (1.0 - rounding) - rounding * weight * weight * limits.classes


@inline
def _estimate(
    first: int, stop: int, weight: int, limits: Limits, scan: ScanSpace, side: int
) -> float:
    """Write the estimates of cuts `first` to `stop` as their gains, and return the highest."""
    factor = float(weight) * float(weight) * (2.0 if limits.classes else 1.0)
    best, offsets = lanes_of(_NO_GAINS), lanes_of(_OFFSETS)
    for cut in range(first, stop, CUT_LANES):
        left_weight = small_floats(load(scan.left_tallies[side], cut, CUT_LANES) >> 32)
        by_lane = load(scan.squares, cut * OUTPUT_LANES, _SQUARES)
        squares = add_pairs(add_pairs(add_pairs(by_lane))) * factor
        estimates = squares / (left_weight * (float(weight) - left_weight))
        estimates = where(offsets < stop - cut, estimates, NO_GAIN)
        store(scan.gains[side], cut, estimates)
        best = where(estimates > best, estimates, best)
    return highest_of(best)


@inline
def _settle(
    first: int, stop: int, least: float, weight: int, limits: Limits, scan: ScanSpace, side: int
) -> float:
    """Replace each estimate of at least `least` by its gain, and return the best of those."""
    gains, best = scan.gains[side], NO_GAIN
    for start in range(first, stop, CUT_LANES):
        if not as_bits(load(gains, start, CUT_LANES) >= least):
            continue
        for cut in range(start, min(start + CUT_LANES, stop)):
            if gains[at(cut)] >= least:
                left_weight = scan.left_tallies[side, at(cut)] >> 32
                gains[at(cut)] = _gain(cut, left_weight, weight - left_weight, limits, scan)
                best = max(best, gains[at(cut)])
    return best


@inline
def _gain(cut: int, left_weight: int, right_weight: int, limits: Limits, scan: ScanSpace) -> float:
    gain = 0.0
    for output in range(limits.n_outputs):
        place = cut * OUTPUT_LANES + output % OUTPUT_LANES
        left, total = scan.output_lefts[output // OUTPUT_LANES, place], scan.output_totals[output]
        if limits.classes:
            parts = _squares(left, left_weight), _squares(total - left, right_weight)
            whole = _squares(total, left_weight + right_weight)
            gain += class_gain(GINI, *parts, whole, left_weight, right_weight)
        else:
            weights = float(left_weight), float(right_weight)
            gain += squared_error_gain(float(left), float(total - left), *weights)
    return gain


@inline
def _squares(ones: int, weight: int) -> int:
    """The two classes' concentration."""
    return ones * ones + (weight - ones) * (weight - ones)


@inline
def _clear(member: int, n_occupied: int, scan: ScanSpace) -> None:
    for run in range(len(scan.output_sums)):
        for index in range(n_occupied):
            bin_ = scan.occupied[index]
            store(scan.output_sums[run, at(member)], bin_ * OUTPUT_LANES, lanes_of(_ZEROS))
            scan.histogram[at(member), bin_] = 0
