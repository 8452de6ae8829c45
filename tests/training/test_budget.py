"""A fit's memory is judged rightly before it is taken."""

import numpy as np
import scipy.sparse

from distrf import RandomForestClassifier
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
