"""Workers copy a sparse table as it is, and grow the dense table's forest."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from distrf import RandomForestClassifier, tune
from distrf.table import rows
from tests.sparse_tables import assert_same_models, documents

X, Y = documents(15_000)  # which has more rows than its sample
COMMON = {"n_estimators": 4, "random_state": 0, "max_depth": 10, "device": "cpu"}
SCORED = {**COMMON, "oob_score": True, "oob_importance": True}

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def chunked(kind=scipy.sparse.csr_array):
    return da.from_array(kind(X), ((6000, 0, 1, 8999), -1), asarray=False)


@pytest.mark.parametrize("row_groups", [1, 2])
@pytest.mark.parametrize("where", ["chunks", "client"])
def test_workers_hold_a_sparse_table_and_give_the_dense_results(client, where, row_groups):
    assert rows.sample_size(*X.shape) < len(Y)
    dense = RandomForestClassifier(**SCORED, row_groups=row_groups).fit(X.toarray(), Y)
    model = RandomForestClassifier(**SCORED, row_groups=row_groups, client=client)
    model.fit(chunked() if where == "chunks" else X, Y)
    assert_same_models(model, dense)
    for worker in model.fit_report_.workers:
        assert worker.placement == "device"
        assert worker.peak_bytes < np.prod(X.shape) // row_groups


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_sparse_chunks_are_predicted_lazily(client, kind):
    model = RandomForestClassifier(**COMMON).fit(X, Y)
    found = model.predict_proba(chunked(kind)).compute()
    np.testing.assert_array_equal(found, model.predict_proba(X.toarray()))


def test_sparse_and_dense_chunks_may_be_mixed():
    mixed = chunked().map_blocks(
        lambda own: own.toarray() if own.shape[0] == 1 else own, dtype="f4"
    )
    assert_same_models(*(RandomForestClassifier(**COMMON).fit(own, Y) for own in (mixed, X)))


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_search_scores_sparse_rows_as_dense_ones(request, on_cluster):
    client = request.getfixturevalue("client") if on_cluster else None
    model, scores = RandomForestClassifier(**COMMON, client=client), []
    for own in (X[:3000], X[:3000].toarray()):
        space, held = {"max_samples": [0.5, 0.8]}, (own[2000:], Y[2000:3000])
        scores.append(tune(model, own[:2000], Y[:2000], space, validation=held)[1].score.tolist())
    assert scores[0] == scores[1]
