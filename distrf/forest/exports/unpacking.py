"""A tree as one plain array for each field of a node. Nodes keep their numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distrf.forest.exports.inputs import Thresholds
from distrf.forest.trees import FEATURE_SHIFT, LEAF, MISSING_LEFT, Tree, leaf_sums
from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN
from distrf.table.targets import Scale, TargetCodec

_SIDES = np.array([[0], [1]])


@dataclass(frozen=True, eq=False)
class Unpacked:
    """Arrays are (n_nodes,) unless they say otherwise. A leaf has 0 for the fields of a split."""

    tree: Tree
    is_leaf: HostArray
    left: HostArray  # the right child is next
    feature: HostArray
    threshold: HostArray  # a value equal to it goes left
    missing_left: HostArray

    @classmethod
    def of(cls, tree: Tree, thresholds: Thresholds, missing_bins: HostArray) -> Unpacked:
        """In a view, missing values may have a bin of the ordinary kind."""
        is_leaf = tree.nodes[:, 1] >= LEAF
        is_split = ~is_leaf
        tests, left = (words * is_split for words in tree.nodes.T)
        feature, cuts = (tests >> FEATURE_SHIFT).astype(np.int64), tests & 0xFF
        threshold = thresholds.of(feature, cuts)
        threshold[np.flatnonzero(is_leaf)] = 0
        missing_left = tests & MISSING_LEFT > 0
        if (missing_bins != MISSING_BIN).any():
            bins = missing_bins.take(feature)
            missing_left = np.where(bins == MISSING_BIN, missing_left, bins <= cuts) & is_split
        return cls(tree, is_leaf, left.astype(np.int64), feature, threshold, missing_left)

    @cached_property
    def levels(self) -> list[tuple[HostArray, HostArray]]:
        """From the root down: the splits at a depth, and their (2, n_splits) children."""
        levels, children = [], np.zeros((1, 1), np.int64)
        while len(places := np.flatnonzero(left := self.left.take(children))):
            levels.append((children.take(places), children := left.take(places) + _SIDES))
        return levels

    @cached_property
    def weights(self) -> HostArray:
        return self.add_up((self.tree.nodes[:, 0] * self.is_leaf).astype(np.float64))

    def add_up(self, amounts: HostArray) -> HostArray:
        """Add to each node's row of `amounts`, in place, those of all the nodes below it."""
        rows = amounts[:, 0] if amounts.shape[1:] == (1,) else amounts  # which is quicker
        for splits, children in reversed(self.levels):
            left, right = rows.take(children, axis=0)
            rows[splits] += left + right
        return amounts

    def leaf_sums(self) -> HostArray:
        return leaf_sums(self.tree, np.flatnonzero(self.is_leaf))

    def leaf_values(self, targets: TargetCodec) -> HostArray:
        """Return each leaf's means, or every output's class shares side by side."""
        if isinstance(targets, Scale):
            return targets.decode(self.leaf_sums(), 1)
        return np.hstack(targets.decode(self.leaf_sums(), 1))


def baselines(scale: Scale) -> HostArray:
    """The point of each output's range that is nearest 0.

    Leaves that are measured from it keep their detail in float32, however far y is shifted.
    """
    return np.clip(0.0, scale.lows, scale.highs)
