"""Split a node whose rows were counted elsewhere, with the builder's own scans and stop rules."""

from __future__ import annotations

import numpy as np
from numba import types

from distrf.engines.counting import ROW_MASK, Choice, Root, Totals
from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import candidate
from distrf.engines.cpu.gains import NO_GAIN
from distrf.engines.cpu.growing import as_data, as_limits
from distrf.engines.cpu.records import (
    DATA,
    LIMITS,
    SCAN_SPACE,
    UNPACKED,
    Data,
    Limits,
    Node,
    ScanSpace,
    allocate,
    scan_arrays,
)
from distrf.engines.cpu.scanning import Candidate, Cuts, score_cuts
from distrf.engines.cpu.splitting import (
    as_test,
    describe_split,
    is_worth_making,
    may_split,
    no_split,
)
from distrf.engines.cpu.sums import sum_classes
from distrf.engines.rules import Rules, Shape, shuffle_bits
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, Bins


class HostChooser:
    def __init__(self, bins: Bins, rules: Rules) -> None:
        self._rules, self._shape = rules, Shape(0, len(bins.counts), BIN_SLOTS, 0, 0, False)
        self._data = as_data(np.empty((0, 0), np.uint8), np.empty((0, 0), np.int32), bins, rules)
        n_classes = max((2, *rules.n_classes))
        self._scan = ScanSpace(**allocate(scan_arrays(0, n_classes), np.zeros))
        self._tags = np.empty(n_classes, np.int64)

    def candidates(self, key: int, n_tried: int) -> HostArray:
        features, n_features = np.empty(self._rules.max_features, np.uint32), self._shape.n_features
        _list_candidates(np.uint64(key), n_tried, n_features, shuffle_bits(n_features), features)
        return features

    def may_split(self, root: Root, totals: Totals) -> bool:
        limits = as_limits(self._rules, self._shape, root)
        return may_split(totals.n_rows, totals.weight, 0, limits)

    def choose(self, root: Root, features: HostArray, cells: HostArray) -> Choice | None:
        totals = Totals.of(cells[0], self._rules)
        if self._rules.two_class_gini:  # the builder takes its classes for the values 0 and 1
            cells = np.stack([cells.sum(axis=2), cells[:, :, 1] >> 32], axis=2)
        node = np.uint64(root.key), totals.n_rows, totals.weight
        limits = as_limits(self._rules, self._shape, root)
        choice = Choice(
            *_choose(cells, features, *node, self._data, limits, self._scan, self._tags)
        )
        return choice if choice.member >= 0 else None


@kernel((types.uint64, types.int64, types.int64, types.int64, writes(types.uint32)))
def _list_candidates(key: int, first: int, n_features: int, bits: int, features: HostArray) -> None:
    for member in range(len(features)):
        features[member] = candidate(key, min(first + member, n_features - 1), n_features, bits)


@kernel(
    (
        reads(types.int64, 3),
        reads(types.uint32),
        types.uint64,
        types.int64,
        types.int64,
        DATA,
        LIMITS,
        SCAN_SPACE,
        writes(types.int64),
    )
)
def _choose(
    cells: HostArray,
    features: HostArray,
    key: int,
    n_rows: int,
    weight: int,
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    tags: HostArray,
) -> tuple[int, int, bool]:
    """Return the fields of a Choice, whose member is -1 if none is valid. `tags` is scratch."""
    best, chosen = no_split(), -1
    for member in range(len(features)):
        feature = i64(features[member])
        n_bins, direction = data.bin_counts[at(feature)], data.directions[at(feature)]
        tried = Candidate(data.cells, data.cells, feature, n_bins, direction, key, 0)
        gain, cuts, first = NO_GAIN, Cuts(0, 0, 0, False, 0, 0), 0
        for output in range(limits.n_outputs):
            n_classes = data.n_classes[output]
            if n_classes:
                node = _take_classes(cells[member], first, limits, scan, tags[:n_classes])
            else:
                node = _take_values(cells[member], 1 + output, weight, scan, tags)
            gain, cuts = score_cuts(tried, node, n_rows, True, limits, scan, output > 0)
            first += n_classes
        if gain > best.gain:
            best, chosen = describe_split(gain, feature, cuts, limits.random_cuts, scan), member
    if chosen < 0:
        return chosen, 0, False
    return chosen, i64(as_test(best, weight, data)), is_worth_making(best, weight, limits)


@inline
def _take_values(
    bins: HostArray, column: int, weight: int, scan: ScanSpace, tags: HostArray
) -> Node:
    """Put one output's histogram where a scan expects it, and return its node."""
    total = 0
    for bin_ in range(BIN_SLOTS):
        scan.histogram[0, 2 * bin_], scan.histogram[0, 2 * bin_ + 1] = (
            bins[bin_, 0],
            bins[bin_, column],
        )
        scan.seen[bin_] = bins[bin_, 0] != 0
        total += bins[bin_, column]
    return Node(scan.earlier_rows, tags, weight, total, 2, UNPACKED)


@inline
def _take_classes(
    bins: HostArray, first: int, limits: Limits, scan: ScanSpace, tags: HostArray
) -> Node:
    """Likewise for classes. The node has one tag for each class, which holds its weight."""
    for label in range(len(tags)):
        tags[label] = label
    for bin_ in range(BIN_SLOTS):
        for label in range(len(tags)):
            tally = scan.class_tallies[0, bin_, label] = bins[bin_, first + label]
            scan.seen[bin_] |= tally != 0
            tags[label] += tally & ~ROW_MASK
    return sum_classes(scan.earlier_rows, tags, limits.criterion, scan)
