"""Each node's impurity, in scikit-learn's units."""

from __future__ import annotations

import numpy as np
from scipy.special import entr, kl_div

from distrf.forest.exports.unpacking import Unpacked
from distrf.table.arrays import HostArray

# What it costs to predict `b` for a target `a`. The three deviances are halved.
_LOSSES = {
    "squared_error": lambda a, b: (a - b) ** 2,
    "poisson": kl_div,
    "gamma": lambda a, b: (a - b) / b - np.log(a / b),
    "inverse_gaussian": lambda a, b: ((a - b) / b) ** 2 / (2 * a),
}


def class_impurities(shares: HostArray, criterion: str) -> HostArray:
    """Return (n_nodes,) impurities, given (n_nodes, n_outputs, n_classes) shares."""
    parts = shares * (1 - shares) if criterion == "gini" else entr(shares) / np.log(2)
    # NumPy is slow to add along a short axis.
    by_output = parts[..., 0] + parts[..., 1] if parts.shape[2] == 2 else parts.sum(axis=2)
    return _mean_of_outputs(by_output)


def value_impurities(tree: Unpacked, means: HostArray, criterion: str) -> HostArray:
    """Return (n_nodes,) impurities, given (n_nodes, n_outputs) means.

    A forest does not keep the spread inside a leaf, so that counts as 0. It would add the same to
    a split as to its children, and so every fall in impurity is still the true one.
    """
    lefts = tree.left[tree.splits]
    falls, of_splits = np.zeros(len(lefts)), means.take(tree.splits, axis=0)
    for children in (lefts, lefts + 1):
        losses = _mean_of_outputs(_LOSSES[criterion](means.take(children, axis=0), of_splits))
        falls += tree.weights[children] * np.maximum(losses, 0)
    return tree.add_up_splits(falls) / tree.weights


def _mean_of_outputs(values: HostArray) -> HostArray:
    return values[:, 0] if values.shape[1] == 1 else values.mean(axis=1)
