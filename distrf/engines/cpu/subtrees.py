"""Recover each split's sums and fall in impurity from a finished tree, by adding up its leaves.

Importances and pruning start from here, on the host, whichever engine grew the tree.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, writes
from distrf.engines.cpu.gains import class_gain, concentration, value_gain
from distrf.engines.rules import Criterion, Rules
from distrf.forest.trees import FEATURE_SHIFT, LEAF, MIXED, ExactSums, Tree
from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE

NO_NODES = np.empty(0, np.int64)


class Statistic(NamedTuple):
    """A node's sums are its weight, then each class's weight or each output's weighted sum."""

    criterion: Criterion
    n_classes: tuple[int, ...]
    n_outputs: int

    @classmethod
    def of(cls, rules: Rules) -> Statistic:
        return cls(rules.criterion, rules.n_classes, rules.n_outputs)

    @property
    def planes(self) -> HostArray:
        """How many classes each output has in the sums; 0 for a value."""
        if self.n_classes == (1,):
            return np.array([2])
        return np.array(self.n_classes or [0] * self.n_outputs)


class Subtrees(NamedTuple):
    decreases: HostArray  # by node: the fall in weighted impurity; 0 for a leaf
    sums: HostArray  # (n_wanted, 1 + planes)


class TreeSummer:
    """Adds up one tree. A leaf's sums are those in `exact`, or else are rebuilt from its value."""

    def __init__(self, tree: Tree, statistic: Statistic, exact: ExactSums | None = None) -> None:
        n_nodes, planes = len(tree.nodes), statistic.planes
        order, pending = np.empty(n_nodes, np.uint32), np.empty(n_nodes, np.uint32)
        n_sums = 1 + (sum(planes.tolist()) or len(planes))
        self._stack = np.empty((_preorder(tree.nodes, order, pending), n_sums), np.int64)
        given = _places(exact.leaves if exact else NO_NODES, n_nodes)
        sums = exact.sums if exact else self._stack[:0]
        self._whole = tree.nodes, tree.values, order, int(statistic.criterion), planes, given, sums

    def add_up(self, wanted: HostArray = NO_NODES) -> Subtrees:
        """Return every node's fall in impurity, and the sums of the nodes listed in `wanted`."""
        n_nodes, n_sums = len(self._whole[0]), self._stack.shape[1]
        found = Subtrees(np.zeros(n_nodes), np.empty((len(wanted), n_sums), np.int64))
        _add_up(*self._whole, _places(wanted, n_nodes), self._stack, *found)
        return found


def _places(listed: HostArray, n_nodes: int) -> HostArray:
    """Return each node's place in a list, or -1."""
    places = np.full(n_nodes, -1, np.int32)
    places[listed] = np.arange(len(listed))
    return places


def importances(tree: Tree, statistic: Statistic, n_features: int) -> HostArray:
    """Each feature's share of the tree's fall in impurity; zeros if there is none."""
    splits = tree.nodes[:, 1] < LEAF
    decreases = TreeSummer(tree, statistic).add_up().decreases[splits]
    totals = np.bincount(tree.nodes[splits, 0] >> FEATURE_SHIFT, decreases, n_features)
    return totals / (totals.sum() or 1.0)


@kernel((reads(types.uint32, 2), writes(types.uint32), writes(types.uint32)))
def _preorder(nodes: HostArray, order: HostArray, pending: HostArray) -> int:
    """List the nodes, parents first and left before right. Return the stack `_add_up` needs."""
    pending[0], n_pending, n_listed = 0, 1, 0
    while n_pending:
        n_pending -= 1
        order[n_listed], link = pending[n_pending], nodes[pending[n_pending], 1]
        n_listed += 1
        if link < LEAF:
            pending[n_pending], pending[n_pending + 1] = link + 1, link
            n_pending += 2
    for position in range(n_listed, len(order)):  # nodes that a damaged tree never reaches
        order[position] = len(nodes)
    height, tallest = 0, 0
    for position in range(n_listed - 1, -1, -1):
        height += 1 if nodes[order[position], 1] >= LEAF else -1
        tallest = max(tallest, height)
    return tallest


@kernel(
    (
        reads(types.uint32, 2),
        reads(types.uint32, 2),
        reads(types.uint32),
        types.int64,
        reads(types.int64),
        reads(types.int32),
        reads(types.int64, 2),
        reads(types.int32),
        writes(types.int64, 2),
        writes(types.float64),
        writes(types.int64, 2),
    )
)
def _add_up(
    nodes: HostArray,
    values: HostArray,
    order: HostArray,
    criterion: int,
    planes: HostArray,
    given: HostArray,
    given_sums: HostArray,
    slots: HostArray,
    stack: HostArray,
    decreases: HostArray,
    sums: HostArray,
) -> None:
    height = 0
    for position in range(len(order) - 1, -1, -1):
        node = order[position]
        if node == len(nodes):
            continue
        if nodes[node, 1] >= LEAF:
            _leaf_sums(
                i64(nodes[node, 0]), i64(nodes[node, 1]) - LEAF, values, planes, stack[height]
            )
            if given[node] >= 0:
                for column in range(given_sums.shape[1]):
                    stack[height, 1 + column] = given_sums[given[node], column]
            height += 1
        else:
            height -= 1
            left, right = stack[height], stack[height - 1]
            decreases[node] = _decrease(criterion, planes, left, right)
            for column in range(len(right)):
                right[column] += left[column]
        if slots[node] >= 0:
            for column in range(stack.shape[1]):
                sums[slots[node], column] = stack[height - 1, column]


@inline
def _leaf_sums(
    weight: int, payload: int, values: HostArray, planes: HostArray, sums: HostArray
) -> None:
    sums[0] = weight
    for column in range(len(sums) - 1):
        if values.shape[1] == 0:
            value = SHARE_ONE - payload if planes[0] and column == 0 else payload
        elif payload < MIXED:
            value = SHARE_ONE * (column == payload)
        else:
            value = i64(values[at(payload - MIXED), column])
        product = value * weight
        sums[1 + column] = (product + SHARE_ONE // 2) // SHARE_ONE if planes[0] else product


@inline
def _decrease(criterion: int, planes: HostArray, left: HostArray, right: HostArray) -> float:
    gain, first = 0.0, 1
    for n_classes in planes:
        if n_classes == 0:
            gain += value_gain(criterion, left[first], right[first], left[0], right[0])
            first += 1
            continue
        left_part, right_part, whole = 0, 0, 0
        for column in range(first, first + n_classes):
            left_part += concentration(criterion, left[column])
            right_part += concentration(criterion, right[column])
            whole += concentration(criterion, left[column] + right[column])
        gain += class_gain(criterion, left_part, right_part, whole, left[0], right[0])
        first += n_classes
    return max(gain, 0.0) / float(left[0] + right[0])
