"""A fit on a cluster gives the forest of a fit in one process, however the data is split."""

import pickle
import subprocess
import sys
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from distrf import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tests.clusters import assert_nothing_is_left, in_pieces
from tests.problems import fingerprint, frame_and_labels, table


@pytest.mark.parametrize("sort_by", ["label", "feature"])
@pytest.mark.parametrize("n_rows", [900, 250_000])
def test_sorted_rows_give_the_same_forest(client, sort_by, n_rows):
    X, y = table(n_rows)
    order = np.argsort(y if sort_by == "label" else X[:, 0], kind="stable")
    X, y, chunks = X[order], y[order], (tuple(np.bincount(y)),)
    lazy = da.from_array(X, (*chunks, 4)), da.from_array(y, chunks)
    assert fingerprint(RandomForestClassifier, *lazy, max_depth=8) == fingerprint(
        RandomForestClassifier, X, y, max_depth=8
    )


def test_rows_in_memory_are_fitted_on_the_cluster_only_if_a_client_is_given(client):
    X, y = table()
    alone = RandomForestClassifier(9, random_state=0).fit(X, y)
    spread = RandomForestClassifier(9, random_state=0, client=client).fit(X, y)
    assert alone.fit_report_.workers[0].address == "local"
    assert {worker.address for worker in spread.fit_report_.workers} == set(client.nthreads())
    assert spread.forest_.fingerprint() == alone.forest_.fingerprint()
    assert_nothing_is_left(client)


def test_a_class_in_one_partition_gets_its_column(client):
    X, y = table(n_classes=5)
    labels = np.array(["f", "e", "d", "b", "a"])[y]
    labels[300:310], X[300:310] = "c", 9
    model = RandomForestClassifier(10).fit(da.from_array(X, 100), da.from_array(labels, 100))
    shares = model.predict_proba(da.from_array(X, 100)).compute()
    assert model.classes_.tolist() == list("abcdef")
    assert shares.shape == (600, 6)
    assert (shares[300:310].argmax(axis=1) == 2).all()


@pytest.mark.parametrize("sizes", [(900,), (0, 400, 0, 500, 0)])
def test_few_or_empty_partitions_give_the_same_forest(client, sizes):
    X, y = frame_and_labels()
    lazy = in_pieces(X, sizes)
    model = RandomForestClassifier(8, random_state=0).fit(lazy, in_pieces(y, sizes))
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y)
    assert tuple(map(len, dask.compute(*model.predict(lazy).to_delayed()))) == sizes


@pytest.mark.parametrize(("n_trees", "n_workers"), [(1, 4), (7, 7)])
def test_exactly_the_trees_asked_for_are_grown(n_trees, n_workers):
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster) as client:
        model = RandomForestClassifier(n_trees, client=client).fit(*table())
    assert model.forest_.n_trees == n_trees
    assert [w.trees for w in model.fit_report_.workers if w.trees] == [1] * n_trees


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_uneven_and_zero_weights_give_the_same_forest(client, bootstrap, class_weight):
    X, y = table()
    weights = np.repeat([100, 0, 1.1], 200) * np.linspace(1, 2, 600)
    options = {"bootstrap": bootstrap, "class_weight": class_weight}
    lazy = da.from_array(X, 200), da.from_array(y, 200), da.from_array(weights, 130)
    assert fingerprint(RandomForestClassifier, *lazy, **options) == fingerprint(
        RandomForestClassifier, X, y, weights, **options
    )


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_levels_that_differ_between_partitions_give_the_same_forest(client, dtype):
    X, y = frame_and_labels(1500)
    X["city"] = np.array(list("pqrstuvw"))[np.arange(1500) // 300 + y]
    X.loc[:299, "city"], X.loc[300:599, "b"] = None, np.nan
    lazy = dd.from_pandas(X, 5).astype({"city": dtype})
    assert fingerprint(RandomForestClassifier, lazy, y) == fingerprint(RandomForestClassifier, X, y)


@pytest.mark.parametrize(
    "parameters",
    [
        {"criterion": "poisson", "max_leaf_nodes": 12},
        {"bootstrap": True, "row_groups": 2, "max_samples": 0.5},
        {"row_groups": 5, "min_weight_fraction_leaf": 0.05},
    ],
)
def test_every_kind_of_forest_is_the_same_on_a_cluster(client, parameters):
    X, y = table(n_classes=0)
    y = np.exp(np.column_stack([y, -y]))
    lazy = da.from_array(X, 170), da.from_array(y, (170, 1))
    assert fingerprint(ExtraTreesRegressor, *lazy, **parameters) == fingerprint(
        ExtraTreesRegressor, X, y, **parameters
    )
    assert_nothing_is_left(client)


@pytest.mark.parametrize("row_groups", [1, 4])
def test_out_of_bag_results_quantiles_and_warm_starts_are_the_same_on_a_cluster(client, row_groups):
    X, y = table(n_classes=0)
    model = RandomForestRegressor(
        40, random_state=0, oob_score=True, quantiles=True, row_groups=row_groups
    )
    alone, lazy = clone(model).fit(X, y), (da.from_array(X, 170), da.from_array(y, 170))
    model.set_params(n_estimators=30, warm_start=True).fit(*lazy).set_params(n_estimators=40).fit(
        *lazy
    )
    assert model.forest_.fingerprint() == alone.forest_.fingerprint()
    assert model.oob_score_ == alone.oob_score_
    np.testing.assert_array_equal(model.oob_prediction_, alone.oob_prediction_)
    lazy_quantiles = model.predict_quantiles(lazy[0], [0.1, 0.9]).compute()
    np.testing.assert_array_equal(lazy_quantiles, alone.predict_quantiles(X, [0.1, 0.9]))


def test_only_the_chosen_workers_train(client):
    address = sorted(client.nthreads())[1]
    X, y = table()
    model = RandomForestClassifier(6, workers=[address]).fit(da.from_array(X, 100), y)
    assert [(w.address, w.trees) for w in model.fit_report_.workers] == [(address, 6)]
    by_name = RandomForestClassifier(6, client=client, workers=[0, 2]).fit(X, y)
    assert len(by_name.fit_report_.workers) == 2
    with pytest.raises(ValueError, match="workers names 'absent'"):
        RandomForestClassifier(client=client, workers=["absent"]).fit(X, y)


def test_many_fits_in_a_row_and_two_at_once_leave_nothing(client):
    X, y = table(200)
    lazy, found = (da.from_array(X, 70), da.from_array(y, 70)), {}

    def fit_five(first):
        for seed in range(first, first + 5):
            found[seed] = fingerprint(
                RandomForestClassifier, *lazy, random_state=seed, client=client
            )

    threads = [threading.Thread(target=fit_five, args=(first,)) for first in (0, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {
        s: fingerprint(RandomForestClassifier, X, y, random_state=s) for s in range(10)
    }
    assert_nothing_is_left(client)


def test_a_missing_target_in_one_partition_is_named_and_nothing_keeps_running(client):
    X, y = table(n_classes=0)
    y[437] = np.nan
    with pytest.raises(ValueError, match=r"missing value.*row 437") as kept:
        RandomForestRegressor().fit(da.from_array(X, 50), da.from_array(y, 50))
    assert_nothing_is_left(client)
    assert kept.tb is not None


def test_bad_parameters_are_refused_before_any_cluster_work(client):
    X, y = table()
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    for name, value in [
        ("criterion", "mse"),
        ("max_features", 0),
        ("n_streams", 0),
        ("categorical_features", [9]),
    ]:
        with pytest.raises(ValueError, match=name):
            RandomForestClassifier(**{name: value}).fit(da.from_array(X, 50), y)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == before


def test_a_pickle_and_a_file_need_no_cluster_and_no_cupy(client, tmp_path):
    X, y = table()
    model = RandomForestClassifier(5, client=client).fit(X, y).set_params(device="cuda")
    (tmp_path / "both").write_bytes(pickle.dumps((model, X)))
    model.save(tmp_path / "model")
    script = """
import pickle, sys
sys.modules["cupy"] = None
import distrf
model, X = pickle.load(open(sys.argv[1] + "/both", "rb"))
for own in model, distrf.load(sys.argv[1] + "/model"):
    assert own.client is None
    print(own.predict(X.repeat(400, axis=0))[::400].tolist())
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == [str(model.predict(X).tolist())] * 2, done.stderr
    assert model.client is client


def test_an_estimator_with_a_client_is_cloned_and_searched(client):
    model = RandomForestClassifier(4, client=client)
    assert clone(model).client is client
    search = GridSearchCV(model, {"max_depth": [1, 6]}, cv=2).fit(*table())
    assert search.best_estimator_.fit_report_.workers[0].address.startswith("tcp://")
    assert pickle.loads(pickle.dumps(search)).best_params_ == search.best_params_
