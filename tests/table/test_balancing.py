"""Weighing each kind of row once gives the counts that weighing every row does."""

import numpy as np
import pytest

from distrf.table import rates
from distrf.table.arrays import to_host


@pytest.mark.parametrize("n_classes", [(1,), (2,), (50,), (3, 1, 4), (1,) * 70, (40, 40)], ids=str)
@pytest.mark.parametrize("mean", [0.0, 0.002, 1.0, 40.0, 1e5])
def test_kinds_of_rows_give_the_counts_that_rows_give(n_classes, mean, device, monkeypatch):
    xp = pytest.importorskip("cupy") if device == "cuda" else np
    random, n_rows = np.random.default_rng(0), 9001
    counts = random.poisson(mean, n_rows).astype(np.uint32)
    targets = (random.random((n_rows, len(n_classes))) ** 4 * n_classes).astype(np.int32)
    monkeypatch.setattr(rates, "KINDS_AT_ONCE", 1000)
    found = rates.balance_counts(xp.asarray(counts), xp.asarray(targets), n_classes)
    monkeypatch.setattr(rates, "ROWS_TO_A_KIND", n_rows)
    expected = rates.balance_counts(counts, targets, n_classes)
    np.testing.assert_array_equal(to_host(found), expected, strict=True)
    np.testing.assert_array_equal(expected > 0, counts > 0)
