"""`oob_importance`."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import distrf
from distrf import RandomForestClassifier, RandomForestRegressor
from distrf.training import importance
from tests import reference
from tests.problems import table
from tests.reference.importance import importances
from tests.streaming import streamed_at_random


def found_in(model):
    return np.stack([model.oob_importances_, model.oob_importances_std_])


@pytest.mark.parametrize(
    ("n_classes", "n_outputs", "row_groups"),
    [(2, 1, 1), (4, 1, 2), (3, 2, 1), (0, 1, 3), (0, 2, 1)],
)
def test_importances_equal_the_reference(n_classes, n_outputs, row_groups, device):
    X, y = table(200, 4, n_classes, missing=0.1)
    y = y if n_outputs == 1 else np.c_[y, 2 * y[np.argsort(np.argsort(X[:, 1]))]]
    weights = np.arange(1, 201) % 3 + 0.5 if row_groups > 1 else None
    options = {"random_state": 2, "max_features": 2, "min_samples_leaf": 2, "n_estimators": 3}
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    model = estimator(**options, row_groups=row_groups, oob_importance=True, device=device)
    model.fit(X, y, weights)

    options |= {"criterion": model.criterion, "row_groups": row_groups}
    by_tree = importances(reference.fit(X, y, weights, **options), X, y, 2, row_groups)
    assert by_tree.any(axis=0).all()
    np.testing.assert_allclose(found_in(model), [by_tree.mean(0), by_tree.std(0)], atol=1e-7)
    assert not hasattr(model, "oob_score_")


@pytest.mark.gpu
@pytest.mark.parametrize(("n_columns", "n_classes"), [(7, 2), (70, 5), (600, 0)])
def test_a_gpu_finds_the_same_importances_with_any_number_of_columns(n_columns, n_classes):
    X, y = table(5_000, n_columns, n_classes, missing=0.05)
    X, rng = pd.DataFrame(X).add_prefix("x"), np.random.default_rng(0)
    shops, staff = rng.integers(40, size=(2, len(X)))
    X, y = X.assign(shop=shops.astype(str), staff=staff.astype(str)), y + (shops + staff) % 2
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    model = estimator(5, oob_importance=True, category_views=True, max_features=3, random_state=0)
    expected = found_in(model.set_params(device="cpu").fit(X, y))
    assert np.count_nonzero(expected[0]) > 0.9 * n_columns
    np.testing.assert_array_equal(found_in(model.set_params(device="cuda").fit(X, y)), expected)


def test_noise_of_many_values_is_worth_nothing_though_impurity_ranks_it_first():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"noise": rng.random(3000), "flag": rng.random(3000) < 0.5, "same": 1})
    y = X.flag ^ (rng.random(3000) < 0.25)
    model = RandomForestClassifier(30, oob_importance=True, random_state=0).fit(X, y)
    assert model.feature_importances_.argmax() == 0
    noise, flag, same = model.oob_importances_
    assert flag > 0.1
    assert abs(noise) < flag / 10
    assert same == 0


@pytest.mark.parametrize("row_groups", [1, 3])
def test_importances_are_the_same_on_a_cluster_and_in_pieces(client, row_groups, monkeypatch):
    X, y = table(70_000, 4, 0)  # more than a block, and than the donors
    options = {"max_depth": 6, "row_groups": row_groups, "random_state": 0, "device": "cpu"}
    model = RandomForestRegressor(3, **options, oob_importance=True)
    expected = found_in(model.fit(X, y))
    assert expected[0, 0] > 0.3

    lazy = da.from_array(X, (9_000, 4)), da.from_array(y, 9_000)
    np.testing.assert_array_equal(found_in(model.fit(*lazy)), expected)
    monkeypatch.setattr(importance, "WALKED_CELLS", 20_000)
    with streamed_at_random(row_groups, len(X)):
        np.testing.assert_array_equal(found_in(model.fit(X, y)), expected)


def test_importances_are_saved_and_go_when_a_fit_does_not_ask_for_them(tmp_path):
    model = RandomForestClassifier(5, oob_importance=True).fit(*table())
    model.save(tmp_path / "model")
    for copy in (distrf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.oob_importance
        np.testing.assert_array_equal(found_in(copy), found_in(model))
    assert not hasattr(model.set_params(oob_importance=False).fit(*table()), "oob_importances_")


def test_a_warm_start_has_the_importances_of_one_fit_and_needs_its_rows():
    options = {"oob_importance": True, "random_state": 0}
    model = RandomForestClassifier(3, warm_start=True, **options).fit(*table())
    model.set_params(n_estimators=5).fit(*table())
    whole = RandomForestClassifier(5, **options).fit(*table())
    np.testing.assert_array_equal(found_in(model), found_in(whole))
    with pytest.raises(ValueError, match="oob_importance needs every tree"):
        model.set_params(n_estimators=6).fit(*table(500))


def test_importances_need_rows_that_are_out_of_bag():
    X, y = table(20)
    with pytest.raises(ValueError, match="oob_importance needs bootstrap=True"):
        RandomForestClassifier(oob_importance=True, bootstrap=False).fit(X, y)
    model = RandomForestClassifier(2, oob_importance=True, max_samples=2000, random_state=0)
    assert np.isnan(found_in(model.fit(X, y))).all()


def test_a_constant_target_makes_no_column_important():
    X, _ = table(50)
    assert not found_in(RandomForestRegressor(2, oob_importance=True).fit(X, np.ones(50))).any()


def test_a_search_gives_its_best_forest_importances():
    pytest.importorskip("optuna")
    model = RandomForestClassifier(20, oob_importance=True, random_state=0)
    best, _ = distrf.tune(model, *table(), {"ccp_alpha": [0.003, 0.5]}, n_trials=2)
    expected = model.set_params(ccp_alpha=0.003).fit(*table())
    np.testing.assert_array_equal(found_in(best), found_in(expected))


def test_the_sampling_weight_of_adult_is_among_the_least_important(real_table):
    X = real_table("adult")
    y = X.pop("target")
    model = RandomForestClassifier(30, oob_importance=True, random_state=0).fit(X, y)
    assert X.columns[model.feature_importances_.argmax()] == "fnlwgt"
    assert "fnlwgt" in X.columns[np.argsort(model.oob_importances_)[:3]]
