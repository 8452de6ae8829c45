"""Scripts for cuML's Dask forests run, and grow the forest that their parameters describe."""

import pickle
import threading

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import futures_of
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import distrf
from distrf.compat import RandomForestClassifier, RandomForestRegressor
from tests.clusters import in_pieces
from tests.problems import fingerprint, table

pytestmark = pytest.mark.filterwarnings("error:.* is ignored", "error:n_bins")

CLASSIFIER, REGRESSOR = RandomForestClassifier, RandomForestRegressor


def small(estimator, **parameters):
    X, y = table(n_classes=3 if estimator is CLASSIFIER else 0)
    y = y if estimator is CLASSIFIER else np.exp(y)
    return estimator(**{"n_estimators": 8, "random_state": 0} | parameters), X, y


def assert_translates(estimator, theirs, ours):
    model, X, y = small(estimator, **theirs)
    expected = fingerprint(getattr(distrf, estimator.__name__), X, y, **{"n_bins": 128} | ours)
    assert model.fit(X, y).forest_.fingerprint() == expected


@pytest.mark.parametrize(
    ("estimator", "number", "name", "criterion"),
    [
        (CLASSIFIER, 0, "gini", "gini"),
        (CLASSIFIER, 1, "entropy", "entropy"),
        (REGRESSOR, 2, "mse", "squared_error"),
        (REGRESSOR, 4, "poisson", "poisson"),
        (REGRESSOR, 5, "gamma", "gamma"),
        (REGRESSOR, 6, "inverse_gaussian", "inverse_gaussian"),
    ],
)
def test_a_criterion_goes_by_name_or_number(estimator, number, name, criterion):
    for spelling in (number, str(number), name):
        assert_translates(estimator, {"split_criterion": spelling}, {"criterion": criterion})


@pytest.mark.parametrize("estimator", [CLASSIFIER, REGRESSOR])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"max_leaves": 9, "n_bins": 8}, {"max_leaf_nodes": 9, "n_bins": 8}),
        ({"max_depth": -1, "max_features": "auto", "max_samples": 1}, {}),
        ({"max_depth": 3, "max_features": 0.5}, {"max_depth": 3, "max_features": 0.5}),
        ({"rows_sample": 0.5}, {"max_samples": 0.5}),
        ({"min_rows_per_node": 30}, {"min_samples_split": 30}),
        ({"min_rows_per_node": 0.1}, {"min_samples_split": 0.1}),
        ({"seed": 7, "random_state": None}, {"random_state": 7}),
        ({"bootstrap": False, "min_samples_leaf": 4}, {"bootstrap": False, "min_samples_leaf": 4}),
        ({"n_streams": 8, "max_batch_size": 64, "output_type": "cupy", "handle": None}, {}),
    ],
)
def test_parameters_grow_the_forest_that_they_describe(estimator, theirs, ours):
    assert_translates(estimator, theirs, ours)


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ({"n_bins": 512}, {"n_bins": 255}, "n_bins=512 is lowered"),
        ({"bootstrap": False, "rows_sample": 0.5}, {"bootstrap": False}, "rows_sample is ignored"),
        ({"min_impurity_decrease": 0.01}, {"min_impurity_decrease": 0.01}, "as scikit-learn reads"),
    ],
)
def test_a_value_that_is_not_taken_as_it_stands_warns(theirs, ours, message):
    with pytest.warns(UserWarning, match=message) as caught:
        assert_translates(CLASSIFIER, theirs, ours)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("handle", threading.Lock(), "n_streams"),
        ("split_algo", 0, "n_bins"),
        ("quantile_per_tree", True, "n_bins"),
        ("bootstrap_features", False, "max_features"),
        ("use_experimental_backend", True, "Leave it out"),
        ("accuracy_metric", "mse", "sklearn.metrics"),
    ],
)
def test_a_parameter_that_is_gone_says_what_replaces_it(name, value, advice):
    with pytest.warns(UserWarning, match=f"{name} is ignored: .*{advice}") as caught:
        model, X, y = small(REGRESSOR, **{name: value})
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=f"{name} is ignored"):
        model.set_params(**{name: value})
    assert pickle.loads(pickle.dumps(clone(model).fit(X, y))).forest_.n_trees == 8


@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [
        (CLASSIFIER, {"split_criterion": "mse"}),
        (REGRESSOR, {"split_criterion": 0}),
        (REGRESSOR, {"split_criterion": 3}),
        (CLASSIFIER, {"max_leaves": 0}),
        (CLASSIFIER, {"rows_sample": 0}),
        (CLASSIFIER, {"min_rows_per_node": -3}),
        (CLASSIFIER, {"n_bins": 1}),
        (CLASSIFIER, {"n_streams": 0}),
        (CLASSIFIER, {"max_features": 0}),
        (CLASSIFIER, {"rows_sample": 0.5, "max_samples": 0.7}),
    ],
)
def test_a_bad_value_is_refused_by_the_name_that_was_given(estimator, parameters):
    model, X, y = small(estimator, **parameters)
    with pytest.raises(ValueError, match=next(iter(parameters))):
        model.fit(X, y)
    assert model.get_combined_model() is None
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_cumls_keywords_are_taken_and_others_are_not():
    model, X, y = small(CLASSIFIER, class_weight={0: 5})
    weights = np.arange(len(X)) % 3
    model.fit(X, y, convert_dtype=True, broadcast_data=True, sample_weight=weights)
    same = {"n_bins": 128, "class_weight": {0: 5}}
    ours = fingerprint(distrf.RandomForestClassifier, X, y, weights, **same)
    assert model.forest_.fingerprint() == ours
    new = {"layout": "layered", "default_chunk_size": 8, "align_bytes": 128, "broadcast_data": True}
    old = {"algo": "auto", "predict_model": "GPU", "fil_sparse_format": True, "output_class": True}
    expected = model.get_combined_model().predict(X)
    np.testing.assert_array_equal(model.predict(X, delayed=False, **new, **old), expected)
    with pytest.raises(TypeError, match="'delay'"):
        model.predict(X, delay=False)
    with pytest.raises(TypeError, match="'broadcast'"):
        model.fit(X, y, broadcast=True)
    with pytest.raises(ValueError, match="predict_proba"):
        model.predict(X, output_class=False)
    with pytest.raises(ValueError, match="threshold needs two classes, and y had 3"):
        model.predict(X, threshold=0.3)


@pytest.mark.parametrize("container", [np.asarray, da.from_array, dd.from_array])
def test_threshold_moves_the_line_between_two_classes(container):
    X, y = table(n_classes=2)
    model = CLASSIFIER(8, random_state=0, max_depth=4).fit(X, np.array(["no", "yes"])[y])
    expected = np.where(model.predict_proba(X)[:, 1] > 0.8, "yes", "no")
    assert (expected != model.predict(X)).any()
    assert np.asarray(model.predict(container(X), threshold=0.8)).tolist() == expected.tolist()
    with pytest.raises(ValueError, match="threshold must be from 0 to 1"):
        model.predict(X, threshold=80)


@pytest.mark.parametrize(
    ("verbose", "shown"), [(False, False), (4, False), (True, True), (6, True)]
)
def test_verbose_takes_cumls_levels(verbose, shown):
    model, X, y = small(CLASSIFIER, verbose=verbose)
    assert model.fit(X, y).get_combined_model().verbose is shown


def test_chosen_workers_grow_every_tree_in_spite_of_an_empty_partition(client, tmp_path):
    chosen = list(client.nthreads())[:1]
    model, X, y = small(CLASSIFIER, client=client, workers=chosen, ignore_empty_partitions=False)
    X = pd.DataFrame(X, columns=list("abcdef"))
    frame = in_pieces(X, [0, 400, 200])
    model = clone(model).fit(frame, in_pieces(pd.Series(y), [0, 400, 200]))
    assert {worker.address: worker.trees for worker in model.fit_report_.workers} == {chosen[0]: 8}
    assert model.classes_.tolist() == [0, 1, 2]

    combined = model.get_combined_model()
    assert type(combined) is distrf.RandomForestClassifier
    assert (combined.client, combined.workers) == (None, None)
    for method in ("predict", "predict_proba"):
        lazy, started = (getattr(model, method)(frame, delayed=flag) for flag in (True, False))
        assert (len(futures_of(lazy)), len(futures_of(started))) == (0, 3)
        np.testing.assert_array_equal(started.compute(), getattr(combined, method)(X))
    revived = pickle.loads(pickle.dumps(model))
    assert revived.client is None
    assert model.client is client
    np.testing.assert_array_equal(revived.predict(X), combined.predict(X))


@pytest.mark.parametrize("estimator", [CLASSIFIER, REGRESSOR])
def test_it_can_be_grid_searched(estimator):
    model, (X, y) = estimator(8, random_state=0), table()
    assert is_classifier(model) == (estimator is CLASSIFIER)
    search = GridSearchCV(model, {"max_leaves": [2, 16]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_estimator_.forest_.n_nodes == 8 * 31


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_the_combined_model_goes_to_treelite_by_cumls_names(estimator):
    treelite = pytest.importorskip("treelite")
    model = estimator(3, max_depth=2)
    assert (model.internal_model, model.rfs) == (None, {})
    combined = pickle.loads(pickle.dumps(model.fit(*table()).get_combined_model()))
    expected = combined.to_treelite().dump_as_json()
    from_bytes = treelite.Model.deserialize_bytes(model.internal_model._treelite_model_bytes)
    for found in (model.as_treelite(), combined.as_treelite(), from_bytes):
        assert found.dump_as_json() == expected
    assert model.rfs["local"].result().forest_ is model.forest_


def test_rfs_has_a_future_of_the_forest_for_each_worker(client):
    X, y = table()
    model = RandomForestClassifier(4).fit(da.from_array(X, (200, 6)), da.from_array(y, 200))
    assert model.rfs.keys() == client.nthreads().keys()
    for own in client.gather(model.rfs).values():
        assert own.forest_.fingerprint() == model.forest_.fingerprint()
