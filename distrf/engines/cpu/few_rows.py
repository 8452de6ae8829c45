"""Score all the listed candidates of a node of few rows at once, with a candidate in each lane.

There is no histogram. Each row stands for the cut after its bin, and is compared with every other
row to find the sums to the left of that cut. It serves Gini and squared error, and the latter with
several outputs too.
"""

from __future__ import annotations

from typing import Any

from distrf.engines.cpu.compiling import at, inline
from distrf.engines.cpu.gains import NO_GAIN, gini_gain, squared_error_gain
from distrf.engines.cpu.intrinsics import choose, lowest_bit, span
from distrf.engines.cpu.outputs import products_of
from distrf.engines.cpu.records import (
    FEW_ROWS,
    LISTED,
    LOW_HALF,
    OUTPUT_LANES,
    UNPACKED,
    Limits,
    Node,
    NodeLocation,
    ScanSpace,
    Split,
    Work,
)
from distrf.engines.cpu.scanning import unpack
from distrf.engines.cpu.sums import tally_of
from distrf.engines.cpu.vectors import (
    as_bits,
    as_floats,
    highest_of,
    lane,
    lanes_of,
    load,
    small_floats,
    store,
    where,
)
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN

_ZEROS, _NO_GAINS, _MEMBERS = (0,) * LISTED, (NO_GAIN,) * LISTED, tuple(range(LISTED))


@inline
def has_few_rows(node: Node, limits: Limits) -> bool:
    if limits.in_lanes:
        fits = not limits.classes and 2 < len(node.rows) <= FEW_ROWS // 2
    else:
        fits = limits.classes or node.field_bits != UNPACKED
    return fits & (len(node.rows) <= FEW_ROWS) & (not limits.random_cuts)


@inline
def gather_few(
    n_listed: int, node: Node, location: NodeLocation, scan: ScanSpace, work: Work
) -> tuple[bool, bool]:
    """Fill `scan.few_bins`, and note the features that are constant.

    Return whether no value is missing, which `best_of_few` needs, and whether any feature varies.
    """
    for member in range(n_listed):
        column = span(location.cells, scan.listed[member] * location.height, location.height)
        for index in range(len(node.rows)):
            scan.few_bins[index, member] = column[node.rows[index]]
    firsts, missing, varying = load(scan.few_bins, 0, LISTED), 0, 0
    for index in range(len(node.rows)):
        bins = load(scan.few_bins, index * LISTED, LISTED)
        missing |= as_bits(bins == MISSING_BIN)
        varying |= ~as_bits(bins == firsts)
    for member in range(n_listed):
        until = choose(varying >> member & 1 != 0, 0, location.end)
        work.constant_until[at(scan.listed[member])] = until
    listed = (1 << n_listed) - 1
    return not missing & listed, varying & listed != 0


@inline
def best_of_few(
    n_listed: int, node: Node, targets: HostArray, limits: Limits, scan: ScanSpace, best: Split
) -> Split:
    """Return the first of the gathered candidates' best splits, if it is better than `best`."""
    if limits.in_lanes:
        _multiply_outputs(node, targets, scan)
    elif limits.classes:
        _sum_left_classes(node, scan)
    bits, field = node.field_bits, (1 << node.field_bits) - 1
    gains, lasts, tallies = lanes_of(_NO_GAINS), lanes_of(_ZEROS), lanes_of(_ZEROS)
    for index in range(len(node.rows)):
        bins = load(scan.few_bins, index * LISTED, LISTED)
        if limits.in_lanes:
            tally, gain = _score_outputs(bins, node, limits.n_outputs, scan)
        elif limits.classes:
            tally, gain = _score_classes(index, node, scan)
        else:
            tally, gain = _score_values(bins, node, scan)
        n_rows, weight = tally & field, tally >> bits & field
        allowed = _in_range(n_rows, limits.min_leaf_rows, len(node.rows))
        allowed = allowed & _in_range(weight, limits.min_leaf_weight, node.weight)
        better = allowed & ((gain > gains) | (gain == gains) & (bins < lasts))
        gains, lasts = where(better, gain, gains), where(better, bins, lasts)
        tallies = where(better, tally, tallies)

    gains = where(lanes_of(_MEMBERS) < n_listed, gains, NO_GAIN)
    highest = highest_of(gains)
    if highest <= best.gain:
        return best
    member = lowest_bit(as_bits(gains == highest))
    last_left, first_right = lane(lasts, member), MISSING_BIN
    for index in range(len(node.rows)):
        bin_ = scan.few_bins[index, at(member)]
        first_right = min(first_right, choose(bin_ > last_left, bin_, MISSING_BIN))
    feature, tally = scan.listed[at(member)], lane(tallies, member)
    return Split(
        highest, feature, last_left, first_right, False, False, *unpack(tally, bits), tally
    )


@inline
def _in_range(left: Any, least: int, whole: int) -> Any:
    return (left >= least) & (whole - least >= left)


@inline
def _score_values(bins: Any, node: Node, scan: ScanSpace) -> tuple[Any, Any]:
    """Return the packed tallies and the gains of the cuts after these bins."""
    tally, bits = lanes_of(_ZEROS), node.field_bits
    for other in range(len(node.rows)):
        is_left = bins >= load(scan.few_bins, other * LISTED, LISTED)
        tally = where(is_left, tally + node.tags[other], tally)
    left, weight = small_floats(tally >> 2 * bits), small_floats(tally >> bits & (1 << bits) - 1)
    right, right_weight = float(node.total) - left, float(node.weight) - weight
    return tally, squared_error_gain(left, right, weight, right_weight)


@inline
def _multiply_outputs(node: Node, targets: HostArray, scan: ScanSpace) -> None:
    """Fill `scan.output_lefts` by row, with its count times its targets."""
    for run in range(len(scan.output_lefts)):
        for index in range(len(node.rows)):
            products = products_of(node.tags[index], targets, run)
            store(scan.output_lefts[run], index * OUTPUT_LANES, products)


@inline
def _score_outputs(bins: Any, node: Node, n_outputs: int, scan: ScanSpace) -> tuple[Any, Any]:
    tally = lanes_of(_ZEROS)
    for other in range(len(node.rows)):
        is_left = bins >= load(scan.few_bins, other * LISTED, LISTED)
        tally = where(is_left, tally + tally_of(node.tags[other]), tally)
    weight, gain = small_floats(tally >> 32), small_floats(lanes_of(_ZEROS))
    for output in range(n_outputs):
        products, left = scan.output_lefts[at(output // OUTPUT_LANES)], lanes_of(_ZEROS)
        for other in range(len(node.rows)):
            is_left = bins >= load(scan.few_bins, other * LISTED, LISTED)
            product = products[at(other * OUTPUT_LANES + output % OUTPUT_LANES)]
            left = where(is_left, left + product, left)
        sums = as_floats(left), as_floats(scan.output_totals[output] - left)
        gain = gain + squared_error_gain(*sums, weight, float(node.weight) - weight)
    return tally, gain


@inline
def _sum_left_classes(node: Node, scan: ScanSpace) -> None:
    """Add each row's tally to `scan.few_tallies`, by its class's place in `scan.present`."""
    for place in range(node.n_present):
        scan.class_lefts[scan.present[place]] = place
    for other in range(len(node.rows)):
        tag, others = node.tags[other], load(scan.few_bins, other * LISTED, LISTED)
        tallies = scan.few_tallies[at(scan.class_lefts[at(tag & LOW_HALF)])]
        for start in range(0, len(node.rows) * LISTED, LISTED):
            is_left, tally = (
                load(scan.few_bins, start, LISTED) >= others,
                load(tallies, start, LISTED),
            )
            store(tallies, start, where(is_left, tally + tally_of(tag), tally))


@inline
def _score_classes(index: int, node: Node, scan: ScanSpace) -> tuple[Any, Any]:
    """Likewise for the cuts after a row's bins. It clears that row's part of `scan.few_tallies`."""
    tally = left = products = lanes_of(_ZEROS)
    for place in range(node.n_present):
        own = load(scan.few_tallies[place], index * LISTED, LISTED)
        store(scan.few_tallies[place], index * LISTED, lanes_of(_ZEROS))
        tally, left = tally + own, left + (own >> 32) * (own >> 32)
        products = products + (own >> 32) * (scan.class_totals[scan.present[place]] & LOW_HALF)
    weight, right = small_floats(tally >> 32), node.total - 2 * products + left
    weights = weight, float(node.weight) - weight
    return tally, gini_gain(as_floats(left), as_floats(right), float(node.total), *weights)
