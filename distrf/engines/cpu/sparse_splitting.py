"""Choose the split of a sparse table's node, from its stored cells alone.

A candidate's histogram takes its stored cells, and its zero bin what they leave of the node's sums.
The builder's scan then scores it. Each round of candidates finds its cells in the cheapest way:

    COLUMNS   Search each candidate's whole column for the node's rows.
    MARKED    Mark the candidates, and chain their cells in one pass over the node's rows.
    ALL       Chain all of the node's cells, and find their features' ranks in the permutation.
              That serves every later round too, and never meets a feature that is all zeros.
"""

from __future__ import annotations

from typing import NamedTuple

from distrf.engines.cpu.compiling import at, i64, inline
from distrf.engines.cpu.drawing import candidate, candidate_rank, inverse_factors
from distrf.engines.cpu.gains import NO_GAIN
from distrf.engines.cpu.intrinsics import prefetch
from distrf.engines.cpu.records import LOW_HALF, UNPACKED, Data, Limits, Node, ScanSpace, Split
from distrf.engines.cpu.scanning import Candidate, Cuts, score_cuts
from distrf.engines.cpu.sparse_records import (
    FIRST_OUTPUT,
    LINK_COST,
    N_STORED,
    WEIGHT,
    Cells,
    SparseWork,
)
from distrf.engines.cpu.splitting import describe_split, no_split
from distrf.engines.cpu.sums import sum_classes
from distrf.table.arrays import HostArray

COLUMNS, MARKED, ALL = range(3)
DRAW_COST = 12  # of drawing a candidate, in reads of a stored cell
JUMP_COST = 24  # of coming to a row's or a column's cells
PREFETCHED_CELLS = 128  # of the next column; the processor foresees the rest
MARK = 1 << 62  # in `chains`, above a count


class SparseNode(NamedTuple):
    start: int  # of its positions
    end: int
    key: int
    sums: HostArray
    rows: HostArray  # of the whole tree, by position
    tags: HostArray


@inline
def target_of(tag: int, targets: HostArray, output: int) -> int:
    held = tag & LOW_HALF
    return i64(targets[at(held), output]) if targets.shape[1] > 1 else held


@inline
def find_sparse_split(
    node: SparseNode,
    cells: Cells,
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    space: SparseWork,
    stop: HostArray,
) -> tuple[Split, int]:
    """As `find_split`. Also return how many of its feature's cells are left in `space.found`."""
    best, best_listed, n_found = no_split(), 0, 0
    summed = _summed(node, FIRST_OUTPUT, data.n_classes[0], limits, scan, space)
    way, n_drawn, n_listed, first, last = COLUMNS, 0, 0, 0, 0
    while best.gain == NO_GAIN and not stop[0]:
        if way != ALL:
            _unchain(n_listed, space)
            way = _cheapest_way(node, n_drawn, cells, limits, space)
            n_listed = _list_candidates(node, way, n_drawn, cells, limits, space)
            n_drawn, first, last = n_drawn + n_listed, 0, 0 if way == ALL else n_listed
        if way == ALL:
            first, last = last, _bring_round_forward(space.listed, last, n_listed, limits)
        if first == last:
            break
        for member in range(first, last):
            listed = space.listed[at(member)]
            feature = listed & LOW_HALF
            if stop[0] or (way != COLUMNS and space.chains[at(feature)] == MARK):
                continue
            if way == COLUMNS:
                _prefetch_column(space.listed[at(min(member + 1, last - 1))] & LOW_HALF, cells)
            n_cells = _find_cells(node, way, feature, cells, space)
            if n_cells < limits.min_leaf_rows:  # the side without the zeros would be too small
                continue
            n_bins, direction = data.bin_counts[at(feature)], data.directions[at(feature)]
            tried = Candidate(data.cells, data.cells, feature, n_bins, direction, node.key, 0)
            zero_bin = i64(cells.by_row.zero_bins[at(feature)])
            gain, cuts = _score(tried, zero_bin, n_cells, node, summed, data, limits, scan, space)
            if gain > best.gain or (gain == best.gain and listed < best_listed):
                best = describe_split(gain, feature, cuts, limits.random_cuts, scan)
                best_listed = listed
    if best.gain > NO_GAIN:
        n_found = _find_cells(node, way, best.feature, cells, space)
    _unchain(n_listed, space)
    return best, n_found


@inline
def _cheapest_way(
    node: SparseNode, n_drawn: int, cells: Cells, limits: Limits, space: SparseWork
) -> int:
    """Rounds that found no split count against those to come, which may be as many again."""
    n_stored, size = node.sums[N_STORED], limits.max_features
    if n_stored >= len(space.links):
        return COLUMNS
    by_columns = size * (len(cells.rows) // len(space.chains) + JUMP_COST)
    by_rows = n_stored + (node.end - node.start) * JUMP_COST
    by_rounds = (n_drawn // size + 1) * (size * DRAW_COST + min(by_columns, by_rows))
    if by_rows + n_stored * LINK_COST <= by_rounds:
        return ALL
    return MARKED if by_rows < by_columns else COLUMNS


@inline
def _list_candidates(
    node: SparseNode, way: int, n_drawn: int, cells: Cells, limits: Limits, space: SparseWork
) -> int:
    """Fill `space.listed` with the next round or, for ALL, all that may split; return how many."""
    n_features, bits, n_listed = len(space.chains), limits.shuffle_bits, 0
    if way != ALL:
        n_listed = min(limits.max_features, n_features - n_drawn)
        for member in range(n_listed):
            feature = candidate(node.key, n_drawn + member, n_features, bits)
            space.listed[member] = (n_drawn + member) << 32 | feature
            if way == MARKED:
                space.chains[at(feature)] = MARK
    if way != COLUMNS:
        n_listed += _chain_cells(node, way == ALL, cells, space)
    if way != ALL:
        return n_listed
    factors, n_kept = inverse_factors(node.key), 0
    for member in range(n_listed):
        feature = space.listed[member]
        rank = candidate_rank(node.key, factors, feature, n_features, bits)
        if rank < n_drawn or (space.chains[at(feature)] ^ MARK) >> 32 < limits.min_leaf_rows:
            space.chains[at(feature)] = 0
            continue
        space.listed[at(n_kept)] = rank << 32 | feature
        n_kept += 1
    return n_kept


@inline
def _chain_cells(node: SparseNode, takes_all: bool, cells: Cells, space: SparseWork) -> int:
    """Chain the marked features' cells, or all. List the others that it marks; return how many."""
    table, n_links, n_new = cells.by_row, 0, 0
    for position in range(node.start, node.end):
        row = i64(node.rows[at(position)])
        for place in range(table.starts[at(row)], table.starts[at(row + 1)]):
            feature = at(table.features[at(place)])
            chain = space.chains[feature]
            if takes_all:
                space.listed[at(n_new)] = feature
                n_new += chain == 0
            elif chain == 0:
                continue
            n_links += 1
            space.links[at(n_links)] = (chain & LOW_HALF) << 32 | position
            space.link_bins[at(n_links)] = table.bins[at(place)]
            space.chains[feature] = MARK | ((chain >> 32) + 1) << 32 | n_links
    return n_new


@inline
def _unchain(n_listed: int, space: SparseWork) -> None:
    for member in range(n_listed):
        space.chains[at(space.listed[member] & LOW_HALF)] = 0


@inline
def _bring_round_forward(listed: HostArray, first: int, stop: int, limits: Limits) -> int:
    """Move the earliest round in `listed[first:stop]` to its front, and return where that ends."""
    least, last = MARK, first
    for member in range(first, stop):
        least = min(least, listed[at(member)])
    bound = ((least >> 32) // limits.max_features + 1) * limits.max_features
    for member in range(first, stop):
        if listed[at(member)] >> 32 < bound:
            listed[at(member)], listed[at(last)] = listed[at(last)], listed[at(member)]
            last += 1
    return last


@inline
def _prefetch_column(feature: int, cells: Cells) -> None:
    first = cells.starts[at(feature)]
    for place in range(first, min(first + PREFETCHED_CELLS, cells.starts[at(feature + 1)]), 16):
        prefetch(cells.rows, place)
        prefetch(cells.bins, place)


@inline
def _find_cells(node: SparseNode, way: int, feature: int, cells: Cells, space: SparseWork) -> int:
    """Fill `space.found` and `found_bins` with a feature's stored cells; return how many."""
    n_found = 0
    if way == COLUMNS:
        for place in range(cells.starts[at(feature)], cells.starts[at(feature + 1)]):
            position = space.positions[at(cells.rows[at(place)])]
            space.found[at(n_found)], space.found_bins[at(n_found)] = (
                position,
                cells.bins[at(place)],
            )
            n_found += at(i64(position) - node.start) < at(node.end - node.start)
        return n_found
    link = space.chains[at(feature)] & LOW_HALF
    while link:
        held = space.links[at(link)]
        space.found[at(n_found)], space.found_bins[at(n_found)] = held, space.link_bins[at(link)]
        link, n_found = held >> 32, n_found + 1
    return n_found


@inline
def _summed(
    node: SparseNode, first: int, n_classes: int, limits: Limits, scan: ScanSpace, space: SparseWork
) -> Node:
    """Return what a scan needs of the output whose sums begin at `first`."""
    tags = space.class_tags[:n_classes]
    if not n_classes:
        return Node(node.rows, tags, node.sums[WEIGHT], node.sums[at(first)], 2, UNPACKED)
    for label in range(n_classes):
        tags[label] = node.sums[at(first + label)] & ~LOW_HALF | label
    return sum_classes(node.rows, tags, limits.criterion, scan)


@inline
def _score(
    tried: Candidate,
    zero_bin: int,
    n_found: int,
    node: SparseNode,
    summed: Node,
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    space: SparseWork,
) -> tuple[float, Cuts]:
    """Score the cells in `space.found`. `summed` serves if there is one output."""
    found, first, n_rows = (
        (NO_GAIN, Cuts(0, 0, 0, False, 0, 0)),
        FIRST_OUTPUT,
        node.end - node.start,
    )
    for output in range(limits.n_outputs):
        n_classes = data.n_classes[output]
        if limits.n_outputs > 1:
            summed = _summed(node, first, n_classes, limits, scan, space)
        for label in range(n_classes):
            scan.class_tallies[0, at(zero_bin), label] = node.sums[at(first + label)]
        tally, total = summed.weight << 32 | n_rows, summed.total
        for index in range(n_found):
            tag, bin_ = node.tags[space.found[index]], i64(space.found_bins[index])
            own, target = tag & ~LOW_HALF | 1, target_of(tag, data.targets, output)
            scan.seen[at(bin_)] = 1
            if n_classes:
                scan.class_tallies[0, at(bin_), at(target)] += own
                scan.class_tallies[0, at(zero_bin), at(target)] -= own
            else:
                scan.histogram[0, at(2 * bin_)] += own
                scan.histogram[0, at(2 * bin_ + 1)] += (tag >> 32) * target
                tally, total = tally - own, total - (tag >> 32) * target
        if not n_classes:
            scan.histogram[0, at(2 * zero_bin)], scan.histogram[0, at(2 * zero_bin + 1)] = (
                tally,
                total,
            )
        scan.seen[at(zero_bin)] = n_found < n_rows
        found = score_cuts(tried, summed, n_rows, True, limits, scan, output > 0)
        first += max(1, n_classes)
    return found
