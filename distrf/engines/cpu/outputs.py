"""Score one candidate for several outputs at once, with an output in each lane.

It serves squared error, and Gini where no output has more than two classes, which is twice the
squared error of 0 and 1. The outputs are taken in *groups* of OUTPUT_LANES.

A gain is its outputs' gains added in order, with a division for each. That is slow, so each cut
first gets an *estimate* with one division, and only those that may be the best get their gain.
"""

from __future__ import annotations

from distrf.engines.cpu.compiling import at, inline
from distrf.engines.cpu.gains import GINI, NO_GAIN, class_gain, squared_error_gain
from distrf.engines.cpu.intrinsics import prefetch
from distrf.engines.cpu.records import CUT_LANES, LOW_HALF, OUTPUT_LANES, Limits, Node, ScanSpace
from distrf.engines.cpu.scanning import (
    MISSING_GO_LEFT,
    MISSING_GO_RIGHT,
    Candidate,
    Cuts,
    allowed_cuts,
    list_cuts,
)
from distrf.engines.cpu.sums import tally_of
from distrf.engines.cpu.vectors import (
    Lanes,
    as_bits,
    as_floats,
    highest_of,
    lanes_of,
    load,
    load_widened,
    small_floats,
    store,
    total_of,
    where,
)
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN

ROUNDING = 2.0**-46  # for each output: many times what an estimate and a gain can differ by
_ZEROS = (0,) * OUTPUT_LANES
_OFFSETS, _NO_GAINS = tuple(range(CUT_LANES)), (NO_GAIN,) * CUT_LANES


@inline
def _products(tag: int, targets: HostArray, group: int) -> Lanes:
    """Return a row's count times its targets in a group, and zeros past the last output."""
    first, n_outputs = group * OUTPUT_LANES, targets.shape[1]
    own = load_widened(
        targets, (tag & LOW_HALF) * n_outputs + first, n_outputs - first, OUTPUT_LANES
    )
    return own * (tag >> 32 & LOW_HALF)


@inline
def total_outputs(node: Node, targets: HostArray, scan: ScanSpace) -> None:
    """Fill `scan.output_totals`."""
    for group in range(len(scan.output_sums)):
        totals = lanes_of(_ZEROS)
        for index in range(len(node.tags)):
            totals = totals + _products(node.tags[index], targets, group)
        store(scan.output_totals, group * OUTPUT_LANES, totals)


@inline
def scan_in_lanes(
    tried: Candidate, node: Node, targets: HostArray, limits: Limits, scan: ScanSpace, floor: float
) -> tuple[float, Cuts]:
    """Return the best gain and the cuts. A gain below `floor` may be given as NO_GAIN."""
    _add_rows(tried, node, targets, scan)
    cuts, best = list_cuts(tried, node, limits.random_cuts, scan), NO_GAIN
    first_side = MISSING_GO_LEFT if cuts.has_missing else MISSING_GO_RIGHT
    for side in range(first_side if cuts.n_occupied > 1 else 2, 2):
        tallies, gains = scan.left_tallies[side], scan.gains[side]
        _sum_left(cuts.stop, side == MISSING_GO_LEFT, node.weight, scan, tallies)
        first, stop = allowed_cuts(cuts, node, len(node.rows), limits, tallies, gains)
        highest = _estimate(first, stop, node.weight, limits, scan, side)
        # Gini's gain is a difference of terms as large as the weight's square.
        scale = float(node.weight) * float(node.weight) if limits.classes else highest
        least = max(highest, floor) - ROUNDING * limits.n_outputs * limits.n_outputs * scale
        if highest >= least:
            best = max(best, _settle(first, stop, least, node.weight, limits, scan, side))
    _clear(cuts.n_occupied, scan)
    return best, cuts


@inline
def _add_rows(tried: Candidate, node: Node, targets: HostArray, scan: ScanSpace) -> None:
    """Add the rows' tallies to `scan.histogram`, and their products to `scan.output_sums`."""
    for group in range(len(scan.output_sums)):
        sums = scan.output_sums[group]
        for index in range(len(node.rows)):
            row, tag = node.rows[index], node.tags[index]
            bin_ = tried.column[row]
            start = bin_ * OUTPUT_LANES
            store(sums, start, load(sums, start, OUTPUT_LANES) + _products(tag, targets, group))
            if group == 0:
                prefetch(tried.next_column, row)
                scan.histogram[0, bin_] += tally_of(tag)
                scan.seen[bin_] = 1


@inline
def _sum_left(
    stop: int, missing_left: bool, weight: int, scan: ScanSpace, tallies: HostArray
) -> None:
    """Fill, by cut, `tallies`, `scan.output_lefts`, and `scan.squares` with the dividends' sum."""
    for group in range(len(scan.output_sums)):
        sums, lefts = scan.output_sums[group], scan.output_lefts[group]
        totals = load(scan.output_totals, group * OUTPUT_LANES, OUTPUT_LANES)
        tally, left = 0, lanes_of(_ZEROS)
        if missing_left:
            tally = scan.histogram[0, MISSING_BIN]
            left = load(sums, MISSING_BIN * OUTPUT_LANES, OUTPUT_LANES)
        for cut in range(1, stop):
            bin_ = scan.occupied[at(cut - 1)]
            tally += scan.histogram[0, bin_]
            left = left + load(sums, bin_ * OUTPUT_LANES, OUTPUT_LANES)
            tallies[at(cut)] = tally
            store(lefts, cut * OUTPUT_LANES, left)
            left_weight, right_weight = float(tally >> 32), float(weight - (tally >> 32))
            spreads = as_floats(left) * right_weight - as_floats(totals - left) * left_weight
            squares = total_of(spreads * spreads)
            scan.squares[at(cut)] = scan.squares[at(cut)] + squares if group else squares


@inline
def _estimate(
    first: int, stop: int, weight: int, limits: Limits, scan: ScanSpace, side: int
) -> float:
    """Write the estimates of cuts `first` to `stop` as their gains, and return the highest."""
    best, offsets = lanes_of(_NO_GAINS), lanes_of(_OFFSETS)
    for cut in range(first, stop, CUT_LANES):
        left_weight = small_floats(load(scan.left_tallies[side], cut, CUT_LANES) >> 32)
        squares = load(scan.squares, cut, CUT_LANES) * (2.0 if limits.classes else 1.0)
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
def _clear(n_occupied: int, scan: ScanSpace) -> None:
    for group in range(len(scan.output_sums)):
        for index in range(n_occupied):
            bin_ = scan.occupied[index]
            store(scan.output_sums[group], bin_ * OUTPUT_LANES, lanes_of(_ZEROS))
            scan.histogram[0, bin_] = 0
