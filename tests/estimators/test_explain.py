"""`explain` gives exact path-dependent SHAP values."""

import itertools
import math

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from distrf import (
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from distrf.engines.cpu import explaining
from distrf.table.arrays import to_host
from distrf.training import predictor
from tests.problems import FEATURES, customers, table

ROWS = customers()


@pytest.fixture
def on(device, monkeypatch):
    """The parameters that have even one row explained on the device."""
    monkeypatch.setattr(predictor, "GPU_VISITS", 1)
    return {"device": device, "random_state": 0}


def assert_adds_up(found, predicted, within=1e-8):
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, predicted, 0, within)


def by_brute_force(model, rows, owners):
    """Shapley's formula on the exported trees. `owners` has the columns behind each feature."""
    rows, players = np.asarray(model.encode_for_export(rows)), sorted(set(owners))

    def expect(tree, known, node=0):
        left, right, feature = (
            tree.children_left[node],
            tree.children_right[node],
            tree.feature[node],
        )
        if left < 0:
            return np.tile(tree.value[node].ravel(), (len(rows), 1))
        share = tree.weighted_n_node_samples[left] / tree.weighted_n_node_samples[node]
        if owners[feature] in known:
            cells = rows[:, [feature]]
            is_low = cells <= tree.threshold[node]
            share = np.where(np.isnan(cells), tree.missing_go_to_left[node], is_low)
        return share * expect(tree, known, left) + (1 - share) * expect(tree, known, right)

    trees, n = [own.tree_ for own in model.to_sklearn().estimators_], len(players)
    subsets = [frozenset(own) for k in range(n + 1) for own in itertools.combinations(players, k)]
    worth = {own: np.mean([expect(tree, own) for tree in trees], axis=0) for own in subsets}
    found = np.zeros((len(rows), model.n_features_in_, worth[frozenset()].shape[1]))
    for player, known in itertools.product(players, subsets):
        if player not in known:
            gain = (worth[known | {player}] - worth[known]) / n / math.comb(n - 1, len(known))
            found[:, player] += gain[:, None] / len(player)
    return found


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_they_equal_shaps_on_a_numeric_table(n_classes):
    shap = pytest.importorskip("shap")
    X, y = table(500, 9, n_classes)
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    model = kind(5, random_state=0, device="cpu").fit(X, y, np.arange(500) % 3)
    found, expected = model.explain(X[:70]), shap.TreeExplainer(model.to_sklearn())(X[:70])
    np.testing.assert_allclose(found.values, expected.values, 0, 1e-9)
    np.testing.assert_allclose(found.base_values, expected.base_values, 0, 1e-8)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        (RandomForestClassifier, "label"),
        (ExtraTreesClassifier, "is_x"),
        (RandomForestRegressor, "amount"),
        (RandomForestRegressor, ["amount", "count"]),
    ],
)
def test_they_equal_brute_force_with_categories_and_gaps(on, kind, target):
    X, y = ROWS[["a", "d", "f", "city"]], ROWS.assign(is_x=ROWS.label == "x")[target]
    model = kind(2, max_depth=7, **on).fit(X, y)
    rows = X[:150].assign(city=["Rome", None, *X.city[2:150]])
    found, expected = model.explain(rows), by_brute_force(model, rows, [(0,), (1,), (2,), (3,)])
    np.testing.assert_allclose(found.values.reshape(expected.shape), expected, 0, 1e-9)
    assert_adds_up(found, getattr(model, "predict_proba", model.predict)(rows))


def test_a_columns_views_are_one_player_and_a_pair_is_shared(on):
    chance = np.random.default_rng(0)
    shop, item = chance.integers(40, size=(2, 12_000))
    X = pd.DataFrame(
        {"shop": shop.astype(str), "item": item.astype(str), "age": chance.random(12_000)}
    )
    X["clerk"] = (clerk := chance.integers(600, size=len(X))).astype(str)
    y = chance.normal(size=(40, 40))[shop, item] + chance.normal(size=600)[clerk] + X.age
    model = RandomForestRegressor(2, max_depth=5, max_features=3, category_views=True, **on).fit(
        X, y
    )
    added = [view.group for view in model.forest_.schema.views.added]
    assert {len(group) for group in added} == {1, 2}
    expected = by_brute_force(model, X[:9], [(0,), (1,), (2,), (3,), *added])
    np.testing.assert_allclose(model.explain(X[:9]).values, expected[:, :, 0], 0, 1e-9)


def test_they_add_up_on_a_chain_300_deep(on):
    X, y = np.eye(301)[:, :300], 1.02 ** -np.arange(301.0)
    model = RandomForestRegressor(1, bootstrap=False, **on).fit(X, y)
    assert model.to_sklearn().estimators_[0].get_depth() == 300
    rows = np.r_[X[::30], np.random.default_rng(0).random((9, 300)) < 0.01]
    assert_adds_up(model.explain(rows), model.predict(rows), 1e-9)


def test_blocks_of_rows_and_runs_of_trees_change_nothing(on, monkeypatch):
    X, y = table(300, 20)
    model = RandomForestClassifier(7, **on).fit(X, y)
    expected = model.explain(X).values
    monkeypatch.setattr(predictor, "BLOCK_CELLS", 100_000)
    monkeypatch.setattr(explaining, "LISTED_BYTES", 12_000)
    np.testing.assert_allclose(model.explain(X).values, expected, 0, 1e-12)
    np.testing.assert_allclose(model.set_params(device="cpu").explain(X).values, expected, 0, 1e-12)


def test_several_outputs_one_class_and_no_rows(on):
    X, y = table(200)
    model = RandomForestClassifier(3, **on).fit(X, np.c_[y, y > 0, 0 * y])
    for found, shares in zip(model.explain(X), model.predict_proba(X), strict=True):
        assert found.values.shape == (200, 6, shares.shape[1])
        assert_adds_up(found, shares)
    found = model.fit(X, 0 * y).explain(X[:2])
    assert (found.values.tolist(), found.base_values.tolist()) == ([[[0]] * 6] * 2, [[1]] * 2)
    assert model.explain(X[:0]).values.shape == (0, 6, 1)


def test_data_has_the_rows_as_they_were_given_in_any_container():
    X = ROWS[FEATURES].dropna()[:20]
    model = RandomForestClassifier(3, device="cpu").fit(ROWS[FEATURES], ROWS.label)
    expected = model.explain(X)
    assert (expected.feature_names, expected.data[:, -1].tolist()) == (FEATURES, X.city.tolist())
    for rows in (pa.table(X), X.astype({"city": "category"}), X[FEATURES[::-1]].to_dict("records")):
        found = model.explain(rows)
        np.testing.assert_array_equal(found.values, expected.values)
        assert found.data.tolist() == expected.data.tolist()


@pytest.mark.parametrize("target", ["label", "amount"])
def test_lazy_rows_give_lazy_values(client, target):
    kind, X = RandomForestClassifier if target == "label" else RandomForestRegressor, ROWS[FEATURES]
    numbers = X.drop(columns="city").to_numpy()
    for rows, lazy in ((X, dd.from_pandas(X, 3)), (numbers, da.from_array(numbers, (250, 4)))):
        model = kind(3, device="cpu").fit(rows, ROWS[target])
        found, expected = model.explain(lazy), model.explain(rows)
        assert found.values.shape[1:] == expected.values.shape[1:]
        np.testing.assert_array_equal(found.values.compute(), expected.values)
        np.testing.assert_array_equal(found.base_values.compute(), expected.base_values)


@pytest.mark.gpu
def test_cupy_rows_give_cupy_values():
    import cupy

    X, y = table(3_000, 40)
    model = RandomForestClassifier(9, device="cpu").fit(X, y)
    expected, rows = model.explain(X[:500]).values, cupy.asarray(X[:500])
    model.set_params(device="cuda")
    for found in (
        model.explain(rows).values,
        model.explain(da.from_array(rows, 200)).values.compute(),
    ):
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_allclose(to_host(found), expected, 0, 1e-12)


@pytest.mark.parametrize("container", ["frame", "lazy", "sparse"])
def test_shap_draws_them(container):
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    X = ROWS[FEATURES] if container != "sparse" else scipy.sparse.csr_array(table()[0])
    model = RandomForestRegressor(3, max_depth=4, device="cpu").fit(X, ROWS.amount)
    found = model.explain(dd.from_pandas(X, 2) if container == "lazy" else X).to_shap()
    shap.plots.waterfall(found[0], show=False)
    labels = " ".join(own.get_text() for own in pyplot.gcf().axes[0].get_yticklabels())
    assert ("= x3" if container == "sparse" else f"{ROWS.city[0]} = city") in labels
    pyplot.figure()
    assert shap.plots.beeswarm(found, show=False).collections
    pyplot.close("all")
