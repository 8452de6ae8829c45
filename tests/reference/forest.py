"""From a table and parameters to trees, and from trees to predictions."""

import math
from dataclasses import dataclass

import numpy as np

from tests.reference import gains, hashing
from tests.reference.binning import MISSING, Bins, with_missed_values
from tests.reference.categories import Categories
from tests.reference.tree import LEAF, MIXED, ONE, Grower, as_arrays, clip, prune

MAX_TOTAL = 2**31 - 1
DEFAULTS = {
    "max_depth": None,
    "min_samples_split": 2,
    "min_samples_leaf": 1,
    "min_weight_fraction_leaf": 0.0,
    "max_leaf_nodes": None,
    "min_impurity_decrease": 0.0,
    "ccp_alpha": 0.0,
    "monotonic_cst": None,
    "bootstrap": True,
    "max_samples": None,
    "class_weight": None,
    "n_bins": 255,
    "row_groups": 1,
    "random_cuts": False,
    "category_views": False,
    "forest_version": 2,
}


@dataclass
class Forest:
    bins: list
    trees: list  # of (nodes, values)
    counts: list  # each tree's, for every row of the table
    n_classes: list
    offsets: list
    step: float
    categories: Categories | None

    def features(self, X, use="new"):
        """Return rows as numbers. See `Categories.values` for `use`."""
        return _features(X, self.categories, use)

    def leaves(self, X, use="new"):
        return self.leaves_of(self.features(X, use))

    def leaves_of(self, X):
        found = np.zeros((len(X), len(self.trees)), int)
        for (row, tree), index in np.ndenumerate(found):
            nodes = self.trees[tree][0]
            while (link := nodes[index][1]) < LEAF:
                test = nodes[index][0]
                bin_ = self.bins[test >> 9].of(float(X[row, test >> 9]))
                index = link + (not test >> 8 & 1 if bin_ == MISSING else bin_ > test & 255)
            found[row, tree] = index
        return found

    def leaf_values(self, X, use="new"):
        """(rows, trees, columns): every output's class shares, or means."""
        return self.values_of(self.leaves(X, use))

    def values_of(self, leaves):
        return np.array([[*map(self._value, self.trees, row)] for row in leaves.tolist()])

    def _value(self, tree, leaf):
        payload = tree[0][leaf][1] - LEAF
        if len(self.n_classes) == 1 and self.n_classes[0] <= 2:
            return [1 - payload / ONE, payload / ONE][: self.n_classes[0]]
        if len(self.offsets) == 1:
            return [self.offsets[0] + payload * self.step]
        if payload < MIXED:
            return np.eye(self.n_classes[0])[payload]
        row = np.array(tree[1][payload - MIXED])
        return row / ONE if self.n_classes else self.offsets + row * self.step


def fit(X, y, weights=None, **parameters):
    """`max_features` is a number, and `class_weight` None or "balanced_subsample".

    X may be a frame with columns of text, from forest version 2 on.
    """
    p = DEFAULTS | parameters
    y = np.asarray(y).reshape(len(X), -1)
    classify = p["criterion"] in ("gini", "entropy")
    weighted = np.ones(len(X), bool) if weights is None else weights > 0
    if classify:
        found = [np.unique(column, return_inverse=True) for column in y.T]
        n_classes, offsets, step = [len(classes) for classes, _ in found], [], 1.0
        targets = np.column_stack([indexes for _, indexes in found])
    else:
        n_classes, (targets, offsets, step) = [], _scale(y.astype(float), weighted, p["criterion"])
    categories, n_columns = None, X.shape[1]
    if text := _text(X):
        by_row = [1.0] * len(X) if weights is None else weights.tolist()
        how = by_row, p["n_bins"], p["category_views"]
        categories = Categories(text, n_columns, targets.tolist(), n_classes, *how)
    X = _features(X, categories, "growing")
    bins = _find_bins(X[:, :n_columns], weighted, p) + [None] * (X.shape[1] - n_columns)
    for at, feature in categories.features.items() if categories else ():
        if feature.n_bins is not None:
            bins[at] = Bins(range(feature.n_bins), 255)
    table = np.array(
        [[own.of(value) for own, value in zip(bins, row, strict=True)] for row in X.tolist()]
    )
    two_classes = p["criterion"] == "gini" and len(n_classes) == 1 and n_classes[0] <= 2
    plain_gain = getattr(gains, p["criterion"])

    forest = Forest(bins, [], [], n_classes, offsets, step, categories)
    groups = np.array([hashing.group(row, p["row_groups"]) for row in range(len(X))])
    for number in range(p["n_estimators"]):
        key = hashing.mix(p["random_state"], number)
        own = np.flatnonzero(groups == number % p["row_groups"])
        counts = np.zeros(len(X), np.int64)
        counts[own] = _draw(key, targets[own], None if weights is None else weights[own], p)
        rules = _rules(
            p, len(X) // p["row_groups"], int(counts.sum()), y.shape[1], step, two_classes
        )
        rules["directions"] = [*(p["monotonic_cst"] or ()), *[0] * X.shape[1]]
        gain = gains.two_class_gini if two_classes else plain_gain
        grower = Grower(table, targets, counts, bins, n_classes, gain, rules)
        root = grower.grow(np.flatnonzero(counts), hashing.mix(key, 0))
        leaf_cost = _in_units(p["ccp_alpha"] * y.shape[1], p["criterion"], step)
        prune(root, p["max_leaf_nodes"], leaf_cost, plain_gain, classify, p["forest_version"])
        if any(rules["directions"]):
            clip(root, rules["directions"], classify)
        forest.trees.append(as_arrays(root, classify))
        forest.counts.append(counts)
    return forest


def _text(X):
    columns = enumerate(X[name] for name in getattr(X, "columns", ()))
    return {
        at: [own if isinstance(own, str) else None for own in column]
        for at, column in columns
        if column.dtype.kind == "O"
    }


def _features(X, categories, use):
    if categories is None:
        return np.asarray(X, np.float64)
    columns, text = dict(enumerate(X[name] for name in X)), _text(X)
    columns |= {at: categories.values(at, text, use) for at in categories.features}
    return np.column_stack([*columns.values()]).astype(np.float64)


def _find_bins(X, weighted, p):
    rows, n_bins = hashing.sample(*X.shape), p["n_bins"]
    if len(rows) == len(X):
        return [Bins(column.tolist(), n_bins) for column in X[weighted].T]
    sampled = np.vstack([X[rows], np.fmin.reduce(X), np.fmax.reduce(X)]).T.tolist()
    if p["forest_version"] > 1:
        sampled = [*map(with_missed_values, sampled, X.T.tolist(), [n_bins] * len(sampled))]
    return [Bins(column, n_bins) for column in sampled]


def _scale(y, weighted, criterion):
    """Use the least power of two as the step that keeps every target below 2**31."""
    lows, highs = y[weighted].min(axis=0), y[weighted].max(axis=0)
    offsets = lows if criterion == "squared_error" else np.zeros_like(lows)
    reach = (highs - offsets).max()
    step = (
        next(2.0**e for e in range(-1070, 999) if reach <= MAX_TOTAL * 2.0**e)
        if reach
        else 2.0**-30
    )
    clipped = np.clip(y, lows, highs)
    targets = np.rint((clipped - offsets) / step).astype(np.int64)
    if criterion != "squared_error":
        targets = np.maximum(targets, clipped > 0)
    return targets, offsets.tolist(), step


def _draw(key, targets, weights, p):
    n_rows = len(targets)
    weights = np.ones(n_rows) if weights is None else weights
    if not p["bootstrap"]:
        return _as_counts(weights)
    draws = n_rows if p["max_samples"] is None else p["max_samples"]
    total = _total(weights)
    if isinstance(draws, float):
        draws = max(1, int(draws * total))
    rates = [max(round(w * (draws / total * 2**32)), w > 0) for w in weights.tolist()]
    for attempt in range(1, 1000):
        counts = [
            hashing.poisson(hashing.mix(key, attempt), row, rate) for row, rate in enumerate(rates)
        ]
        if any(counts):
            break
    if p["class_weight"] != "balanced_subsample":
        return counts
    balanced = drawn = np.array(counts, float)
    for column in targets.T:
        balanced = balanced * (drawn.sum() / np.maximum(np.bincount(column, drawn), 1))[column]
    return _as_counts(balanced)


def _total(weights):
    unit = 2.0 ** (62 - len(weights).bit_length() - math.frexp(weights.max())[1])
    return sum(round(w * unit) for w in weights.tolist()) / unit


def _as_counts(weights):
    if (weights % 1 == 0).all() and weights.sum() <= MAX_TOTAL:
        return weights
    for power in range(32 - math.frexp(weights.max())[1], -2000, -1):
        counts = np.maximum(np.rint(weights * 2.0**power), weights > 0)
        if counts.sum() <= MAX_TOTAL and _total(weights) * 2.0**power < 2**31:
            return counts
    raise AssertionError


def _rules(p, n_rows, weight, n_outputs, step, two_classes):
    def in_rows(limit):
        return limit if isinstance(limit, int) else math.ceil(limit * n_rows)

    min_gain = _in_units(p["min_impurity_decrease"] * n_outputs, p["criterion"], step)
    return {
        "max_features": p["max_features"],
        "max_depth": min(p["max_depth"] or math.inf, (p["max_leaf_nodes"] or math.inf) - 1),
        "min_split_rows": in_rows(p["min_samples_split"]),
        "min_leaf_rows": in_rows(p["min_samples_leaf"]),
        "min_leaf_weight": p["min_weight_fraction_leaf"] * weight,
        "min_gain": (min_gain / 2 if two_classes else min_gain) * weight,
        "random_cuts": p["random_cuts"],
    }


def _in_units(decrease, criterion, step):
    return {
        "gini": decrease,
        "entropy": decrease * math.log(2) * 2**24,
        "squared_error": decrease / step / step,
        "poisson": decrease / step,
        "gamma": decrease,
        "inverse_gaussian": decrease * 2 * step,
    }[criterion]
