"""A fit's memory is judged rightly before it is taken."""

import numpy as np
import scipy.sparse

from distrf import RandomForestClassifier
from distrf.engines.cpu.engine import CpuEngine
from distrf.table.rows import group_of_rows


def test_a_row_group_that_is_dealt_more_long_rows_is_streamed_if_it_does_not_fit():
    n_rows, n_features, n_groups = 64_000, 200, 8
    groups, X = group_of_rows(range(n_rows), n_groups), np.zeros((n_rows, n_features), np.int8)
    for group, n_long in enumerate([590] + [485] * (n_groups - 1)):
        X[np.flatnonzero(groups == group)[:n_long]] = 1
    X, y = scipy.sparse.csr_array(X), np.arange(n_rows) % 2
    model = RandomForestClassifier(n_groups, max_depth=2, row_groups=n_groups, random_state=0)
    whole = model.set_params(n_jobs=1, device="cpu").fit(X, y).forest_
    limit = model.fit_report_.workers[0].peak_bytes - 1
    (worker,) = model.set_params(max_memory=limit).fit(X, y).fit_report_.workers
    assert worker.placement != "device"
    assert model.forest_.fingerprint() == whole.fingerprint()


def test_a_row_group_of_a_sparse_table_is_sized_with_the_bins_of_all(monkeypatch):
    """A GPU holds them."""
    shapes, least_bytes = [], CpuEngine.least_bytes
    monkeypatch.setattr(CpuEngine, "least_bytes", lambda *a: shapes.append(a[1]) or least_bytes(*a))
    X = scipy.sparse.random_array((4_000, 200), density=0.01, format="csr", rng=0)
    model = RandomForestClassifier(8, max_depth=1, row_groups=8, device="cpu").fit(
        X, np.arange(4_000) % 2
    )
    assert shapes[0].n_stored < X.nnz < shapes[0].n_bins == model.forest_.schema.bins.counts.sum()
