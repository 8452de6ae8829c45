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
    def spans(self) -> tuple[HostArray, HostArray]:
        """Each node's first leaf and the one after its last, with leaves counted from the left."""
        firsts, lasts = (self._outermost(side) // 2 for side in range(2))
        if not np.array_equal(lasts[1::2] + 1, firsts[2::2]):
            raise ValueError("The model is damaged: a tree's nodes are not numbered from the left.")
        return firsts, lasts + 1

    def _outermost(self, side: int) -> HostArray:
        """Return the leaf that each node leads to on one side, twice as far down in each round."""
        is_split = ~self.is_leaf
        found = np.where(is_split, self.left + side, np.arange(len(is_split)))
        waiting = np.flatnonzero(is_split.take(found))
        while len(waiting):
            found[waiting] = further = found.take(found.take(waiting))
            waiting = waiting.compress(is_split.take(further))
        return found

    @cached_property
    def leaves(self) -> HostArray:
        """(n_leaves,), from the left."""
        return np.flatnonzero(self.is_leaf)

    @cached_property
    def splits(self) -> HostArray:
        """(n_splits,), in the order of their numbers."""
        return np.flatnonzero(~self.is_leaf)

    @cached_property
    def depth(self) -> int:
        opened, closed = (np.bincount(own, minlength=len(self.leaves) + 1) for own in self.spans)
        return int(np.cumsum(opened - closed).max()) - 1

    @cached_property
    def leaf_weights(self) -> HostArray:
        return self.tree.nodes[:, 0].take(self.leaves).astype(np.int64)

    @cached_property
    def weights(self) -> HostArray:
        return self.add_up_leaves(self.leaf_weights).astype(np.float64)

    def add_up_leaves(self, amounts: HostArray) -> HostArray:
        """Take integers with a row for each leaf, and return their sums below each node."""
        before = np.zeros((len(amounts) + 1, *amounts.shape[1:]), np.int64)
        np.cumsum(amounts, axis=0, out=before[1:])
        firsts, stops = (before.take(own, axis=0) for own in self.spans)
        return np.subtract(stops, firsts, out=stops)

    def add_up_splits(self, amounts: HostArray) -> HostArray:
        """Take a float for each of the `splits`, and return their sums over each node's subtree."""
        splits, (firsts, stops) = self.splits, self.spans
        from_the_left, sums = np.zeros(len(splits) + 1), np.zeros(len(firsts))
        from_the_left[stops.take(self.left.take(splits)) - 1] = amounts
        # Differences of running sums would lose the small subtrees to rounding.
        bounds = np.column_stack([firsts.take(splits), stops.take(splits) - 1])
        sums[splits] = np.add.reduceat(from_the_left, bounds.ravel())[::2]
        return sums

    def leaf_sums(self) -> HostArray:
        return leaf_sums(self.tree, self.leaves)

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
