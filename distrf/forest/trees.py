"""The arrays of one tree, and of many laid end to end.

A node is two uint32 words::

    split   feature << 9 | missing_left << 8 | cut      index of the left child; the right is next
    leaf    the total count of its rows                 LEAF | payload

The root is node 0. The children of the k-th split from the left are nodes 2k + 1 and 2k + 2, so
the arrays do not depend on the order in which nodes were grown.

With one output and at most two classes, a payload is the leaf's value: the mean target, or the
second class's share. Otherwise it is a pure leaf's class, or MIXED | a row of `values`; those rows
follow their leaves from left to right, and hold every output's mean or class shares.
"""

from __future__ import annotations

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE

LEAF = 1 << 31
MIXED = 1 << 30
FEATURE_SHIFT = 9
MISSING_LEFT = 1 << 8
MAX_FEATURES = 1 << (32 - FEATURE_SHIFT)


def value_width(n_classes: tuple[int, ...], n_outputs: int) -> int:
    """The length of a row of `values`; 0 where a payload holds the whole value."""
    if n_outputs == 1 and sum(n_classes) <= 2:
        return 0
    return sum(n_classes) or n_outputs


def describe_leaves(
    sums: HostArray, n_classes: tuple[int, ...], n_outputs: int
) -> tuple[HostArray, HostArray]:
    """Return the payloads and the `values` of leaves, from left to right.

    A row of `sums` is a leaf's weight, then each class's weight or each output's weighted sum.
    """
    weights, unit = sums[:, :1], SHARE_ONE if n_classes else 1
    means = (sums[:, 1:] * unit + weights // 2) // weights
    if value_width(n_classes, n_outputs) == 0:
        return means[:, -1], np.empty((0, 0), np.uint32)
    mixed = (np.count_nonzero(sums[:, 1:], axis=1) > 1) | (n_outputs > 1)
    payloads = np.where(mixed, MIXED + np.cumsum(mixed) - 1, means.argmax(axis=1))
    return payloads, means[mixed].astype(np.uint32)


class LeafTargets(NamedTuple):
    """The targets that fell in each leaf, for quantiles."""

    starts: HostArray  # (n_nodes + 1,) uint32: node i owns steps[starts[i] : starts[i + 1]]
    steps: HostArray  # (n, 2) uint32: a target, ascending in its leaf, and the count up to it


class ExactSums(NamedTuple):
    """The sums of some leaves' rows, which the leaves keep only as rounded means."""

    leaves: HostArray
    sums: HostArray  # (n_leaves, planes) int64: each class's weight, or each output's weighted sum


class Tree(NamedTuple):
    nodes: HostArray  # (n_nodes, 2) uint32
    values: HostArray  # (n_mixed, width) uint32
    redraws: int = 0  # bootstrap draws that came out empty
    leaf_targets: LeafTargets | None = None

    @property
    def nbytes(self) -> int:
        kept = sum(array.nbytes for array in self.leaf_targets) if self.leaf_targets else 0
        return int(self.nodes.nbytes + self.values.nbytes + kept)


@dataclass(frozen=True, eq=False)
class Packed:
    """Trees end to end. Tree t owns `nodes[node_starts[t] : node_starts[t + 1]]`, and so on."""

    nodes: HostArray
    node_starts: HostArray
    values: HostArray
    value_starts: HostArray
    redraws: HostArray
    target_starts: HostArray  # each tree's `starts`, so one longer than its nodes; or empty
    steps: HostArray
    step_starts: HostArray

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> Packed:
        none = LeafTargets(np.empty(0, np.uint32), np.empty((0, 2), np.uint32))
        kept = [tree.leaf_targets or none for tree in trees]
        return cls(
            *_join([tree.nodes for tree in trees]),
            *_join([tree.values for tree in trees]),
            np.array([tree.redraws for tree in trees], np.int64),
            np.concatenate([targets.starts for targets in kept]),
            *_join([targets.steps for targets in kept]),
        )

    def trees(self) -> list[Tree]:
        """Return views of each tree."""
        return [self._tree(index) for index in range(len(self.redraws))]

    def _tree(self, index: int) -> Tree:
        first, stop = self.node_starts[index : index + 2]
        values = self.values[self.value_starts[index] : self.value_starts[index + 1]]
        starts = self.target_starts[first + index : stop + index + 1]
        steps = self.steps[self.step_starts[index] : self.step_starts[index + 1]]
        kept = LeafTargets(starts, steps) if len(steps) else None
        return Tree(self.nodes[first:stop], values, int(self.redraws[index]), kept)


def leaf_sums(tree: Tree, leaves: HostArray) -> HostArray:
    """Return (n_leaves, width or 1): the integers that these leaves add to a prediction."""
    payloads, width = tree.nodes[leaves, 1].astype(np.int64) - LEAF, tree.values.shape[1]
    if width == 0:
        return payloads[:, None]
    sums, mixed = np.zeros((len(payloads), width), np.int64), payloads >= MIXED
    sums[mixed] = tree.values[payloads[mixed] - MIXED]
    sums[np.flatnonzero(~mixed), payloads[~mixed]] = SHARE_ONE
    return sums


def starts_of(arrays: Sequence[Sized]) -> HostArray:
    return np.cumsum([0, *map(len, arrays)], dtype=np.int64)


def _join(arrays: Sequence[HostArray]) -> tuple[HostArray, HostArray]:
    return np.concatenate(arrays), starts_of(arrays)
