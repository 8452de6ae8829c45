"""What each tree's out-of-bag score loses when a column's values are those of other rows."""

import numpy as np

from tests.reference import hashing


def importances(forest, X, y, random_state, row_groups=1):
    """Return (trees, columns), for the trees that left a row out."""
    features, y = forest.features(X, "out_of_bag"), np.asarray(y).reshape(len(X), -1)
    first = [row for row in range(len(X)) if hashing.group(row, row_groups) == 0]
    n_donors = min(len(first), max(256, min(2**16, 2**22 // features.shape[1])))
    donors = [first[at] for at in hashing.by_strata(len(first), n_donors)]
    views = forest.categories.features if forest.categories else {}
    readers = [views[at].columns if at in views else (at,) for at in range(features.shape[1])]
    found = []
    for number, counts in enumerate(forest.counts):
        if not len(rows := np.flatnonzero(counts == 0)):
            continue
        key = hashing.mix(hashing.mix(hashing.mix(random_state, number), 0), 2**32)
        hashes = [hashing.mix(key, row // row_groups) for row in rows.tolist()]
        donated = features[[donors[hashing.below(own, len(donors))] for own in hashes]]
        scores = [
            _score(forest, number, np.where(is_swapped, donated, features[rows]), y, rows)
            for is_swapped in ([at in own for own in readers] for at in range(-1, X.shape[1]))
        ]
        found.append(scores[0] - np.array(scores[1:]))
    return np.array(found)


def _score(forest, number, features, y, rows):
    values = forest.values_of(forest.leaves_of(features))[:, number]
    if not forest.n_classes:
        variances = np.where(np.ptp(y, axis=0) > 0, y.var(axis=0), np.inf)
        return np.mean(1 - ((values - y[rows]) ** 2).mean(axis=0) / variances)
    shares = np.split(values, np.cumsum(forest.n_classes)[:-1], axis=1)
    truth = [np.unique(column, return_inverse=True)[1][rows] for column in y.T]
    return np.all([own.argmax(axis=1) for own in shares] == np.array(truth), axis=0).mean()
