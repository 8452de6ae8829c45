"""Choose a node's split among its candidates."""

from __future__ import annotations

import math

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.cpu.drawing import candidate, draw_candidates
from distrf.engines.cpu.few_rows import best_of_few, gather_few, has_few_rows
from distrf.engines.cpu.gains import CONTRARY, ENTROPY, NO_GAIN
from distrf.engines.cpu.groups import add_group, group_size, is_worth_grouping, mark_seen
from distrf.engines.cpu.intrinsics import span
from distrf.engines.cpu.keeping import fetch_group
from distrf.engines.cpu.outputs import add_outputs, scan_in_lanes, total_outputs
from distrf.engines.cpu.records import (
    DRAWN,
    LISTED,
    LOW_HALF,
    NOT_KEPT,
    UNPACKED,
    Data,
    Limits,
    Node,
    NodeLocation,
    ScanSpace,
    Split,
    Work,
)
from distrf.engines.cpu.scanning import (
    MISSING_GO_LEFT,
    Candidate,
    Cuts,
    gather_rows,
    locate,
    score_cuts,
    unpack,
)
from distrf.engines.cpu.sums import pack_values, sum_classes, sum_values
from distrf.forest.trees import FEATURE_SHIFT, MISSING_LEFT
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN

MANY_CANDIDATES = 6  # from here, drawing them in lanes is faster than one by one
EXACT_WEIGHT = 4096  # below this, a Gini gain is exact up to its division


@inline
def no_split() -> Split:
    return Split(NO_GAIN, 0, 0, 0, False, False, 0, 0, 0)


@inline
def sum_node(rows: HostArray, tags: HostArray, data: Data, limits: Limits, scan: ScanSpace) -> Node:
    if limits.several:
        return _sum_outputs(rows, tags, data.targets)
    return _sum_output(rows, tags, limits, scan)


@inline
def _sum_output(rows: HostArray, tags: HostArray, limits: Limits, scan: ScanSpace) -> Node:
    if limits.classes:
        return sum_classes(rows, tags, limits.criterion, scan)
    return sum_values(rows, tags)


@helper
def _sum_outputs(rows: HostArray, tags: HostArray, targets: HostArray) -> Node:
    """Give only the weight and the purity; the outputs are summed only if the node is scanned."""
    weight, differences = 0, 0
    for index in range(len(tags)):
        weight += tags[index] >> 32
    first = targets[at(tags[0] & LOW_HALF)]
    for index in range(1, len(tags)):
        for output in range(len(first)):
            differences |= targets[at(tags[index] & LOW_HALF), output] ^ first[output]
        if differences:
            break
    return Node(rows, tags, weight, 0, 2 if differences else 1, UNPACKED)


@inline
def find_split(
    node: Node,
    location: NodeLocation,
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    work: Work,
    stop: HostArray,
) -> Split:
    """Return the best split among `max_features` random features, drawing more until one is valid.

    Its gain is NO_GAIN if no feature has one.
    """
    best = no_split()
    n_features, unbeatable = len(work.constant_until), _unbeatable_gain(node, limits)
    if limits.in_lanes:
        total_outputs(node, data.targets, scan)
    grouped = is_worth_grouping(node, limits, scan)
    n_drawn, round_end = 0, 0
    while n_drawn < n_features and best.gain < unbeatable and not stop[0]:
        if n_drawn == round_end:
            if best.gain > NO_GAIN:
                break
            round_end = min(round_end + limits.max_features, n_features)
        most = group_size(round_end - n_drawn) if grouped else LISTED if len(node.rows) > 2 else 1
        n_drawn, n_listed = _list_candidates(n_drawn, round_end, most, location, limits, scan, work)
        if not n_listed:
            continue
        if (limits.plain or limits.in_lanes) and has_few_rows(node, limits):
            complete, any_varies = gather_few(n_listed, node, location, scan, work)
            if complete:
                if any_varies:
                    best = best_of_few(n_listed, node, data.targets, limits, scan, best)
                continue
        if limits.one_value and location.shelf != NOT_KEPT:
            fetch_group(n_listed, location.shelf, scan, work)
        elif limits.in_lanes:
            if grouped:
                add_outputs(n_listed, node, location, data.targets, scan)
        elif grouped:
            add_group(n_listed, location.cells, location.height, node, limits, scan)
        for member in range(n_listed):
            feature = scan.listed[member]
            gain, cuts = _scan(member, grouped, node, location, data, limits, scan, best.gain)
            if cuts.n_occupied == 1:
                work.constant_until[at(feature)] = location.end
            if gain > best.gain:
                best = describe_split(gain, feature, cuts, limits.random_cuts, scan)
                if gain >= unbeatable and not grouped:  # scoring is what clears a histogram
                    break
    return best


@inline
def _list_candidates(
    n_drawn: int,
    round_end: int,
    most: int,
    location: NodeLocation,
    limits: Limits,
    scan: ScanSpace,
    work: Work,
) -> tuple[int, int]:
    """Fill `scan.listed` with features not known to be constant, and then any one, to prefetch.

    Return how many have now been drawn, and how many are listed.
    """
    key, n_features, bits = location.key, len(work.constant_until), limits.shuffle_bits
    at_once, n_listed = limits.max_features >= MANY_CANDIDATES and len(location.spare_tags) > 2, 0
    while (n_drawn < round_end) & (n_listed < most):
        if at_once:
            if n_drawn % DRAWN == 0:
                draw_candidates(key, n_drawn, n_features, bits, scan.drawn)
            feature = i64(scan.drawn[at(n_drawn % DRAWN)])
        else:
            feature = candidate(key, n_drawn, n_features, bits)
        scan.listed[at(n_listed)] = scan.listed[at(n_listed + 1)] = feature
        n_listed += location.end > work.constant_until[at(feature)]
        n_drawn += 1
    return n_drawn, n_listed


@inline
def _scan(
    member: int,
    grouped: bool,
    node: Node,
    location: NodeLocation,
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    floor: float,
) -> tuple[float, Cuts]:
    """Return a listed candidate's cuts and their best gain, which is needed only above `floor`."""
    feature, following = scan.listed[member], scan.listed[member + 1]
    column = span(location.cells, feature * location.height, location.height)
    next_column = span(location.cells, following * location.height, location.height)
    n_bins, direction = data.bin_counts[at(feature)], data.directions[at(feature)]
    tried = Candidate(
        column, next_column, feature, n_bins, direction, location.key, member * grouped
    )
    if grouped:
        mark_seen(member, n_bins, node, limits, scan)
    if limits.in_lanes:
        return scan_in_lanes(tried, node, data.targets, limits, scan, grouped, floor)
    if limits.several:
        return _scan_outputs(tried, node, data, limits, scan, location.spare_tags)
    dense = grouped or gather_rows(tried, node, limits, scan)
    return score_cuts(tried, node, len(node.rows), dense, limits, scan, False)


@inline
def _unbeatable_gain(node: Node, limits: Limits) -> float:
    """Return a gain at which `find_split` may stop, as no later candidate could do better."""
    if len(node.rows) == 2:
        return CONTRARY / 2  # all other cuts have one gain
    if node.weight < EXACT_WEIGHT and not limits.several and limits.criterion != ENTROPY:
        if limits.classes:
            return float(node.weight * node.weight - node.total)
        if limits.share_unit > 1:
            return float(node.total * (node.weight - node.total))
    return math.inf


@inline
def _scan_outputs(
    tried: Candidate,
    node: Node,
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    tags: HostArray,
) -> tuple[float, Cuts]:
    """Scan one output after another. `tags` is scratch."""
    found = NO_GAIN, Cuts(0, 0, 0, False, 0, 0)
    for output in range(limits.n_outputs):
        for index in range(len(tags)):
            row = node.tags[index] & LOW_HALF
            tags[index] = node.tags[index] - row + data.targets[at(row), output]
        summed = _sum_output(node.rows, tags, limits, scan)
        if not limits.classes:
            summed = pack_values(summed)
        dense = gather_rows(tried, summed, limits, scan)
        found = score_cuts(tried, summed, len(tags), dense, limits, scan, output > 0)
    return found


@inline
def describe_split(
    gain: float, feature: int, cuts: Cuts, random_cuts: bool, scan: ScanSpace
) -> Split:
    cut, side = locate(scan, cuts, gain)
    last_left, first_right = i64(scan.occupied[at(cut - 1)]), i64(scan.occupied[at(cut)])
    if random_cuts and first_right != MISSING_BIN:
        last_left, first_right = cuts.drawn, cuts.drawn + 1
    tally = scan.left_tallies[at(side), at(cut)]
    n_rows, weight = unpack(tally, cuts.field_bits)
    missing_left = side == MISSING_GO_LEFT
    return Split(
        gain, feature, last_left, first_right, missing_left, cuts.has_missing, n_rows, weight, tally
    )


@inline
def may_split(n_rows: int, weight: int, depth: int, limits: Limits) -> bool:
    large_enough = n_rows >= limits.min_split_rows
    return (depth < limits.max_depth) & large_enough & (weight >= 2 * limits.min_leaf_weight)


@inline
def is_worth_making(split: Split, weight: int, limits: Limits) -> bool:
    enough = limits.min_gain == 0 or split.gain >= limits.min_gain * float(weight)
    return split.gain > CONTRARY and enough


@inline
def as_test(split: Split, weight: int, data: Data) -> int:
    """Return the first word of the split of a node of this weight."""
    missing_left = split.missing_left if split.saw_missing else 2 * split.left_weight >= weight
    return split.feature << FEATURE_SHIFT | MISSING_LEFT * missing_left | _centre_cut(split, data)


@inline
def _centre_cut(split: Split, data: Data) -> int:
    """Return the edge nearest the midpoint, by value, of the bins on either side."""
    if split.first_right == MISSING_BIN:
        return MISSING_BIN - 1
    low, high = split.last_left, split.first_right - 1
    if low == high:
        return low
    first, edges = data.bin_starts[at(split.feature)], data.edges
    middle = data.highs[at(first + low)] * 0.5 + data.lows[at(first + high + 1)] * 0.5
    while low < high:
        probe = (low + high) >> 1
        passed = middle >= edges[at(first + probe)] * 0.5 + edges[at(first + probe + 1)] * 0.5
        low, high = (probe + 1, high) if passed else (low, probe)
    return low
