"""A sparse matrix's columns are surveyed as their dense cells would be."""

import numpy as np
import pytest
import scipy.sparse

from distrf.table import stored
from distrf.table.arrays import in_turn

SHARES = [0, 1, 0.01, 0.5, 0, 0.03, 0.1, 0.26, 1, 0]


def cells(dtype, shares):
    rng = np.random.default_rng(0)
    X = rng.integers(-90, 90, (200, len(shares))) * (rng.random((200, len(shares))) < shares)
    X[:, 1] = np.abs(X[:, 1]) + shares[1]  # all above zero, or all zero
    X = X.astype(dtype)
    if X.dtype.kind == "f" and any(shares):
        X[:, 8], X[::9, 3], X[5, 6], X[6, 6] = np.nan, np.nan, np.inf, -np.inf
    return X


@pytest.mark.parametrize("shares", [SHARES, [0] * len(SHARES)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, bool])
def test_extremes_and_distinct_values_count_the_zeros_and_not_nan(dtype, shares, monkeypatch):
    monkeypatch.setattr(stored, "STORED_AT_ONCE", 300)
    X = cells(dtype, shares)
    matrix = scipy.sparse.csc_array(X)
    np.testing.assert_array_equal(stored.extremes(matrix), [np.fmin.reduce(X), np.fmax.reduce(X)])
    found = stored.column_values(matrix, lambda own: [*zip(*own[1:], strict=True)], in_turn)
    expected = {(at, float(value)) for (_, at), value in np.ndenumerate(X) if not np.isnan(value)}
    assert [pair for run in found for pair in run] == sorted(expected)
