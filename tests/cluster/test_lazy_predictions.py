"""Predictions on Dask collections."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import distrf
from distrf import RandomForestClassifier, RandomForestRegressor
from tests.clusters import assert_nothing_is_left
from tests.problems import frame_and_labels, table


def test_predictions_are_lazy_and_keep_a_frames_index_and_partitions(client):
    X, y = frame_and_labels()
    X.index = pd.Index(np.arange(900) * 3, name="id")
    model = RandomForestClassifier(5).fit(X, y.map({0: "low", 1: "mid", 2: "top"}))
    lazy = dd.from_pandas(X, 4)
    labels, shares, leaves = model.predict(lazy), model.predict_proba(lazy), model.apply(lazy)
    assert labels.divisions == shares.divisions == lazy.divisions
    assert labels.compute().to_dict() == dict(zip(X.index, model.predict(X), strict=True))
    expected = pd.DataFrame(model.predict_proba(X), X.index, ["low", "mid", "top"])
    pd.testing.assert_frame_equal(shares.compute(), expected)
    np.testing.assert_array_equal(shares["mid"].compute(), expected["mid"])
    np.testing.assert_array_equal(leaves.compute(), model.apply(X))


def test_assigned_predictions_stay_with_their_rows(client, parquet_frame):
    frame, features = parquet_frame[parquet_frame.b > 0], ["a", "c"]
    model = RandomForestRegressor(5).fit(frame[features], frame.a)
    for scored in (
        frame.assign(p=model.predict(frame[features])),
        frame.assign(p=model.predict(frame[features]))[["p", *features]],
    ):
        rows = scored.compute()
        assert len(rows) == len(frame)
        np.testing.assert_array_equal(rows.p, model.predict(rows[features]))


def count_decodes():
    """Run on a worker: count, from now on, the forests that it unpickles."""
    from distrf.forest import encoding

    original = getattr(encoding.decode_trees, "original", encoding.decode_trees)
    seen = getattr(encoding.decode_trees, "seen", [])

    def counting(arrays):
        counting.seen.append(1)
        return original(arrays)

    counting.original, counting.seen = original, []
    encoding.decode_trees = counting
    return len(seen)


def test_the_model_reaches_each_worker_once(client):
    X, y = table(1000)
    model = RandomForestClassifier(5).fit(X, y)
    client.run(count_decodes)
    np.testing.assert_array_equal(model.predict(da.from_array(X, 10)).compute(), model.predict(X))
    assert max(client.run(count_decodes).values()) == 1


def test_fits_and_predictions_on_one_array_leave_no_keys(client):
    X, y = (da.from_array(array, 250).map_blocks(np.copy) for array in table())
    model = RandomForestClassifier(3)
    for _ in range(5):
        model.fit(X, y).predict_proba(X).compute()
        assert model.score(X, y) > 0.8
    assert_nothing_is_left(client)


def test_one_row_needs_no_cluster():
    X, y = table()
    with Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0") as client:
        model = RandomForestClassifier(20, client=client).fit(X, y)
    assert model.predict(X[:1]) == y[0]
    assert model.score(X, y) > 0.95
    with pytest.raises(distrf.ClusterError, match="closed"):
        model.fit(X, y)
