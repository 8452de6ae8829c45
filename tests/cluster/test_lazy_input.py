"""Rows of Dask collections are paired with their targets, or refused."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from distrf import RandomForestClassifier, RandomForestRegressor
from tests.clusters import in_pieces
from tests.problems import fingerprint, frame_and_labels, table


def test_a_lazy_collection_with_no_client_is_fitted_in_this_process():
    X, y = table(n_classes=0, missing=0.1)
    model = RandomForestRegressor(8, random_state=0, device="cpu")
    model.fit(da.from_array(X, 70), da.from_array(y, 111))
    assert model.forest_.fingerprint() == fingerprint(RandomForestRegressor, X, y)
    assert [worker.address for worker in model.fit_report_.workers] == ["local"]


def test_unknown_chunk_sizes_give_the_same_forest(client):
    X, y = table()
    lazy_X, lazy_y = da.from_array(X, (100, 4)), da.from_array(y, 100)
    kept, lazy_kept = X[:, 1] > 0, lazy_X[:, 1] > 0
    model = RandomForestClassifier(8, random_state=0).fit(lazy_X[lazy_kept], lazy_y[lazy_kept])
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X[kept], y[kept])
    np.testing.assert_array_equal(
        model.predict(lazy_X[lazy_kept]).compute(), model.predict(X[kept])
    )


def test_no_rows_is_an_error(client):
    X, y = frame_and_labels()
    lazy = dd.from_pandas(X.assign(y=y), 3).query("a > 99")
    with pytest.raises(ValueError, match="no rows"):
        RandomForestClassifier().fit(lazy[list(X)], lazy.y)


@pytest.mark.parametrize("y_form", ["frame", "array", "memory"])
def test_y_may_be_cut_differently(client, y_form):
    X, y = frame_and_labels(100)
    lazy_y = {
        "frame": in_pieces(y, (51, 0, 49)),
        "array": da.from_array(y.to_numpy(), 7),
        "memory": y,
    }[y_form]
    found = fingerprint(RandomForestClassifier, in_pieces(X, (50, 0, 50)), lazy_y)
    assert found == fingerprint(RandomForestClassifier, X, y)


def test_y_may_be_lazy_when_x_is_not():
    X, y = table()
    assert fingerprint(RandomForestClassifier, X, da.from_array(y, 50)) == fingerprint(
        RandomForestClassifier, X, y
    )


@pytest.mark.parametrize("derived", [False, True])
def test_columns_of_one_sampled_parquet_frame_are_never_mispaired(client, parquet_frame, derived):
    sampled = parquet_frame.sample(frac=0.5)
    y = ~sampled.y if derived else sampled.y
    model = RandomForestClassifier(5, max_features=None).fit(sampled[list("abcdef")], y)
    assert model.forest_.n_nodes < 5 * 20  # mispaired labels would take hundreds
    assert model.score(sampled[list("abcdef")], y) > 0.98


def test_only_the_columns_in_use_are_read(parquet_frame, monkeypatch):
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    asked, read = set(), ArrowDatasetEngine.read_partition

    def spy(fs, pieces, columns, *arguments, **options):
        asked.update(columns)
        return read(fs, pieces, columns, *arguments, **options)

    monkeypatch.setattr(ArrowDatasetEngine, "read_partition", spy)
    filtered = parquet_frame[parquet_frame.c > 0]
    RandomForestClassifier(2).fit(filtered[["a", "b"]], filtered.y)
    assert asked == {"a", "b", "c", "y"}


def test_rows_whose_indexes_disagree_are_refused(client):
    X, y = frame_and_labels(100)
    with pytest.raises(ValueError, match="different indexes"):
        RandomForestClassifier().fit(in_pieces(X, (50, 50)), in_pieces(y[::-1], (50, 50)))


def test_different_lengths_are_refused(client):
    X, y = table()
    with pytest.raises(ValueError, match="600 and 599 rows"):
        RandomForestClassifier().fit(da.from_array(X, 100), da.from_array(y[1:], 100))


@pytest.mark.parametrize("change", ["values", "order", "length"])
def test_input_that_differs_when_read_twice_is_refused(monkeypatch, change):
    monkeypatch.setattr("distrf.training.bundle.MOST_CACHE_BYTES", 0)
    X, y = frame_and_labels(100)
    reads = []

    def unsteady(part):
        reads.append(len(reads))
        changed = {
            "values": part.assign(a=len(reads)),
            "order": part.sample(frac=1),
            "length": part[len(reads) :],
        }
        return changed[change]

    lazy = in_pieces(X.assign(y=y), (100,)).map_partitions(
        unsteady, meta=X.assign(y=y)[:0], enforce_metadata=False
    )
    with pytest.raises(ValueError, match="differs each time it is read"):
        RandomForestClassifier().fit(lazy[list(X)], lazy.y)


@pytest.mark.parametrize("lazy", ["X", "y", "both"])
def test_rows_that_from_pandas_has_sorted_are_not_paired_with_unsorted_ones(lazy):
    X, y = (data.sample(frac=1, random_state=0) for data in frame_and_labels(100))
    pairs = {
        "X": (dd.from_pandas(X, 3), y),
        "y": (X, dd.from_pandas(y, 3)),
        "both": (dd.from_pandas(X, 3), in_pieces(y, (10, 90))),
    }
    with pytest.raises(ValueError, match="different indexes"):
        RandomForestClassifier(1).fit(*pairs[lazy])


@pytest.mark.parametrize("reorder", ["merge", "sort"])
def test_arrays_of_a_reordered_frame_are_refused_until_it_is_persisted(
    client, parquet_frame, reorder
):
    frame = parquet_frame.assign(k=(parquet_frame.b * 3).round())
    keys = dd.from_pandas(pd.DataFrame({"k": np.arange(-20, 20, dtype=np.float32)}), 4)
    frame = {
        "merge": lambda: frame.merge(keys, on="k", broadcast=False),
        "sort": lambda: frame.sort_values("k"),
    }[reorder]()
    model, features = RandomForestClassifier(1, max_features=None), ["a", "c"]
    for X in (frame[features], frame[features].values):
        with pytest.raises(ValueError, match="persist"):
            model.fit(X, frame.y.values)
    steady = frame.persist()
    assert model.fit(steady[features].values, steady.y.values).forest_.n_nodes < 20
