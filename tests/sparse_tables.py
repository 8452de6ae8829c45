"""Sparse tables, and ways to tell and to choose the form in which they are binned."""

import contextlib
from unittest import mock

import numpy as np
import scipy.sparse

from distrf.engines.cpu.engine import CpuEngine
from distrf.table import sparse


def documents(n_rows=1200, n_features=300, n_classes=3, seed=0):
    """Return X, with about 4% of its cells stored, and y, which is positive if `n_classes` is 0.

    Some columns are common and most are rare. They hold counts, fractions, both signs, or NaN.
    """
    rng = np.random.default_rng(seed)
    shape, kinds = (n_rows, n_features), np.arange(n_features) % 4
    values = rng.geometric(0.5, shape), rng.random(shape), rng.standard_normal(shape), -1
    X = np.choose(kinds, values) * (rng.random(shape) < 2.5 / (2 + np.arange(n_features)))
    signal = X @ rng.standard_normal(n_features) + rng.standard_normal(n_rows)
    X[(X != 0) & (rng.random(shape) < 0.05)] = np.nan
    ranks = np.argsort(np.argsort(signal)) / n_rows
    y = (ranks * n_classes).astype(int) if n_classes else np.exp(2 * ranks)
    return scipy.sparse.csr_array(X.astype(np.float32)), y


def always_sparse():
    """Keep every sparse matrix of numbers sparse, however small or full."""
    return mock.patch.multiple(sparse, CELLS_PER_STORED=0, FEWEST_FEATURES=0)


@contextlib.contextmanager
def never_dense():
    """Fail if this process makes a dense table."""
    with mock.patch.object(CpuEngine, "new_bins", side_effect=AssertionError("a dense table")):
        yield


def assert_same_models(model, expected):
    assert model.forest_.fingerprint() == expected.forest_.fingerprint()
    assert model.forest_.origin == expected.forest_.origin  # which has the table's checksum
    assert model.forest_.schema.missing_shares == expected.forest_.schema.missing_shares
    columns = (own.forest_.schema.layout.columns for own in (model, expected))
    assert all(a.is_boolean == b.is_boolean for a, b in zip(*columns, strict=True))
    for name in ("oob_decision_function_", "oob_prediction_", "oob_importances_"):
        np.testing.assert_array_equal(getattr(model, name, 0), getattr(expected, name, 0))
