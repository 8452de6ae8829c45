"""Workers copy a sparse table as it is, or else spread it, and grow the dense table's forest."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from distrf import DeviceError, RandomForestClassifier, tune
from distrf.cluster import tasks
from distrf.cluster.spreading import choice
from distrf.service import lease
from distrf.table import rows
from distrf.training import budget
from tests.sparse_tables import assert_same_models, documents
from tests.streaming import held, peak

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


@pytest.mark.parametrize("where", ["chunks", "client"])
def test_a_sparse_table_that_fits_no_worker_is_spread(client, where):
    own = scipy.sparse.vstack([X] * 2, "csr"), np.tile(Y, 2)
    parameters = {**COMMON, "max_depth": 4, "max_features": 3, "oob_score": True, "n_jobs": 1}
    whole = RandomForestClassifier(**parameters).fit(*own)
    limit = peak(whole) * 3 // 4
    model = RandomForestClassifier(**parameters, max_memory=limit, client=client)
    chunks = da.from_array(own[0], (4000, -1), asarray=False)
    model.fit(chunks if where == "chunks" else own[0], own[1])
    assert "device" not in held(model)
    assert peak(model) <= limit
    assert sum(worker.rows for worker in model.fit_report_.workers) == len(own[1])
    assert_same_models(model, whole)


def test_a_sparse_table_is_not_spread_for_speed(client, monkeypatch):
    monkeypatch.setattr(choice, "LEAST_BYTES", 0)
    model = RandomForestClassifier(1, max_depth=2, device="cpu", client=client)
    assert held(model.fit(X.toarray(), Y)) == {"host"}
    assert held(model.fit(X, Y)) == {"device"}


def test_a_job_whose_driver_has_no_gpu_asks_for_the_stored_values_memory():
    with mock.patch.object(budget, "fits_whole", wraps=budget.fits_whole) as asked:
        RandomForestClassifier(**COMMON).fit(X, Y)
    with mock.patch.object(tasks, "worker_engine", side_effect=DeviceError("No GPU.")):
        on_host, *_ = lease._estimate(None, asked.call_args.args[0])
    assert 5 * X.nnz < on_host < np.prod(X.shape) // 3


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
