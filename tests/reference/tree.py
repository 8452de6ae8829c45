"""Growing, pruning and numbering one tree."""

import math
from dataclasses import dataclass

import numpy as np

from tests.reference import hashing
from tests.reference.binning import MISSING

LEAF, MIXED, ONE = 2**31, 2**30, 2**30
CONTRARY = -1e300  # in place of the gain of a split against a constraint


@dataclass
class Node:
    key: int
    weight: int
    sums: list  # for each output: its classes' weights, or a list of its one weighted sum
    test: tuple = None  # feature, cut, whether missing values go left
    children: tuple = ()
    clipped: int = None  # a leaf's value under a constraint


@dataclass
class Grower:
    """`bins` is (rows, features), `targets` (rows, outputs), and `counts` the tree's draw."""

    bins: np.ndarray
    targets: np.ndarray
    counts: np.ndarray
    feature_bins: list
    n_classes: list  # empty for regression
    gain: callable
    rules: dict

    def grow(self, rows, key, depth=0):
        node = Node(key, *self.summed(rows))
        is_pure = (self.targets[rows] == self.targets[rows[0]]).all()
        if is_pure or depth >= self.rules["max_depth"] or len(rows) < self.rules["min_split_rows"]:
            return node
        features, k = hashing.permutation(key, self.bins.shape[1]), self.rules["max_features"]
        for first in range(0, len(features), k):
            splits = [s for f in features[first : first + k] for s in self.splits(rows, f, key)]
            if splits:
                break
        else:
            return node
        gain, test, goes_left = max(splits, key=lambda split: split[0])  # the first of equals
        if gain == CONTRARY:
            return node
        if self.rules["min_gain"] and gain < self.rules["min_gain"] * node.weight:
            return node
        node.test = test
        sides = enumerate((rows[goes_left], rows[~goes_left]))
        node.children = [self.grow(own, hashing.mix(key, side), depth + 1) for side, own in sides]
        return node

    def summed(self, rows):
        counts, targets = self.counts[rows], self.targets[rows].T
        if self.n_classes:
            pairs = zip(targets, self.n_classes, strict=True)
            sums = [np.bincount(y, counts, max(n, 2) if len(targets) == 1 else n) for y, n in pairs]
        else:
            sums = [np.array([counts @ y]) for y in targets]
        return int(counts.sum()), [own.astype(np.int64).tolist() for own in sums]

    def splits(self, rows, feature, key):
        """Yield the valid splits, lower cuts first and then missing values to the left first."""
        column = self.bins[rows, feature]
        occupied = sorted(set(column.tolist()) - {MISSING})
        missing = column == MISSING
        cuts = occupied
        if self.rules["random_cuts"] and occupied:
            n_choices = occupied[-1] - occupied[0] + bool(missing.any())
            cuts = [occupied[0] + hashing.below(hashing.mix(key, 2 + feature), n_choices)]
        for cut in cuts:
            for missing_left in (True, False) if missing.any() else (False,):
                goes_left = (column <= cut) | (missing & missing_left)
                if min(goes_left.sum(), (~goes_left).sum()) < self.rules["min_leaf_rows"]:
                    continue
                left, right = self.summed(rows[goes_left]), self.summed(rows[~goes_left])
                gain = total_gain(self.gain, left, right, bool(self.n_classes))
                if min(left[0], right[0]) < self.rules["min_leaf_weight"] or gain == -math.inf:
                    continue
                first_right = int(column[~goes_left].min())
                fall = float(left[1][0][-1]) * right[0] - float(right[1][0][-1]) * left[0]
                if self.rules["directions"][feature] * fall > 0 and first_right != MISSING:
                    gain = CONTRARY
                keeps_cut = self.rules["random_cuts"] and first_right != MISSING
                centred = (
                    cut if keeps_cut else self.feature_bins[feature].centred_cut(cut, first_right)
                )
                side = missing_left if missing.any() else left[0] >= right[0]
                yield gain, (feature, centred, side), goes_left


def total_gain(gain, left, right, classify):
    total = 0.0
    for ours, theirs in zip(left[1], right[1], strict=True):
        total += gain(*((ours, theirs) if classify else (ours[0], theirs[0])), left[0], right[0])
    return total


def mean(total, weight):
    return (total + weight // 2) // weight


def value(node, classify):
    """A node's mean target, or its share of the second class."""
    return mean(node.sums[0][-1] * (ONE if classify else 1), node.weight)


def rebuild(node, classify):
    """Give each node the sums that the leaves' stored values imply."""
    if node.children:
        left, right = (rebuild(child, classify) for child in node.children)
        node.sums = [np.add(*pair).tolist() for pair in zip(left.sums, right.sums, strict=True)]
    elif not classify:
        node.sums = [[mean(own[0], node.weight) * node.weight] for own in node.sums]
    else:
        shares = [[mean(n * ONE, node.weight) for n in own] for own in node.sums]
        if len(shares) == 1 and len(shares[0]) == 2:
            shares[0][0] = ONE - shares[0][1]
        node.sums = [[mean(share * node.weight, ONE) for share in own] for own in shares]
    return node


def prune(root, max_leaves, leaf_cost, gain, classify, forest_version):
    """Keep splits best first, and of those the subtrees that gain more than their leaves cost.

    Version 1 rebuilds the nodes' sums from the leaves as those are stored.
    """

    def decrease(node):
        left, right = ((child.weight, child.sums) for child in node.children)
        return max(total_gain(gain, left, right, classify), 0.0) / node.weight

    def profit(node):
        if not node.children:
            return 0.0
        left, right = map(profit, node.children)
        if (total := decrease(node) - leaf_cost * root.weight + (left + right)) <= 0:
            node.children = ()
        return max(total, 0.0)

    is_too_large = sum(not node.children for node in in_order(root)) > (max_leaves or math.inf)
    if forest_version == 1 and (is_too_large or leaf_cost):
        rebuild(root, classify)
    if is_too_large:
        frontier = [root]
        for _ in range(max_leaves - 1):
            splits = (node for node in frontier if node.children)
            best = max(splits, key=lambda node: (decrease(node), -node.key))
            frontier = [node for node in frontier if node is not best] + best.children
        for node in frontier:
            node.children = ()
    if leaf_cost:
        profit(root)


def clip(root, directions, classify):
    """A constrained split's sides may not cross the point midway between their means."""

    def bound(node, low, high):
        if not node.children:
            node.clipped = min(max(stored[id(node)], low), high)
            return
        feature, cut, _ = node.test
        direction = directions[feature] * (cut != MISSING - 1)
        middle = min(max(sum(value(child, classify) for child in node.children) // 2, low), high)
        sides = [(low, middle), (middle, high)][::direction] if direction else [(low, high)] * 2
        for child, own in zip(node.children, sides, strict=True):
            bound(child, *own)

    stored = {id(node): value(node, classify) for node in in_order(root)}
    bound(rebuild(root, classify), 0, LEAF - 1)


def in_order(node):
    if not node.children:
        return [node]
    return [*in_order(node.children[0]), node, *in_order(node.children[1])]


def as_arrays(root, classify):
    """Return the nodes, and the rows of the mixed leaves' values."""
    splits = [node for node in in_order(root) if node.children]
    links = {id(node): 2 * rank + 1 for rank, node in enumerate(splits)}
    nodes, values = [], []
    for node in [root, *(child for split in splits for child in split.children)]:
        if node.children:
            feature, cut, missing_left = node.test
            nodes.append([feature << 9 | missing_left << 8 | cut, links[id(node)]])
            continue
        row = [
            mean(total * (ONE if classify else 1), node.weight)
            for own in node.sums
            for total in own
        ]
        if len(node.sums) == 1 and len(row) <= 2:
            payload = row[-1] if node.clipped is None else node.clipped
        elif len(node.sums) == 1 and np.count_nonzero(node.sums[0]) == 1:
            payload = int(np.argmax(row))
        else:
            payload = MIXED | len(values)
            values.append(row)
        nodes.append([node.weight, LEAF | payload])
    return nodes, values
