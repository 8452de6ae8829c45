"""Scores have no cliff, and out-of-bag scores are those of new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.problems import split
from tests.table.views.tables import estimator_for, kinds_of, named, shops

pytestmark = pytest.mark.filterwarnings("ignore:.* rows were drawn by every tree")


def scores(X, y, X_new, y_new, n_trees=30, **parameters):
    model = estimator_for(y, n_trees, oob_score=True, **parameters).fit(X, y)
    return model.score(X_new, y_new), model.oob_score_


def effects(n_columns, n_levels, n_classes, size, n_rows=2000, n_new=4000):
    """Every column is a category, and together they add a deviation of `size` to unit noise."""
    rng, n = np.random.default_rng(1), n_rows + n_new
    levels, signal = (
        rng.integers(0, n_levels, (n_columns, n)),
        rng.standard_normal((n, n_classes or 1)),
    )
    for own in levels:
        signal += rng.standard_normal((n_levels, n_classes or 1))[own] * size / n_columns**0.5
    X, y = pd.DataFrame(named("v", levels.T)), signal.argmax(axis=1) if n_classes else signal[:, 0]
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def test_a_thousand_shops_are_learnt_among_noise(device):
    rng = np.random.default_rng(0)
    shop, X = rng.integers(0, 1000, 60_000), pd.DataFrame(rng.standard_normal((60_000, 5)))
    X[5], y = named("s", shop), rng.standard_normal(1000)[shop] + 0.3 * rng.standard_normal(60_000)
    model = estimator_for(y, 20, device=device).fit(X[:50_000], y[:50_000])
    assert model.score(X[50_000:], y[50_000:]) > 0.88


@pytest.mark.parametrize(
    ("n_rows", "n_shops", "n_constant"),
    [(30_000, 255, 0), (30_000, 256, 0), (20_000, 200, 0), (19_999, 200, 0), (20_000, 200, 210)],
)
def test_there_is_no_cliff(n_rows, n_shops, n_constant, device):
    X, y, X_new, y_new = shops(n_rows, n_shops)
    constants = pd.DataFrame(
        np.float32(0), range(n_rows + len(X_new)), named("c", range(n_constant))
    )
    new, out_of_bag = scores(X.join(constants), y, X_new.join(constants), y_new, device=device)
    assert new > 0.885
    assert out_of_bag == pytest.approx(new, abs=0.015)


def test_coin_tosses_score_as_chance_out_of_bag(device):
    assert scores(*effects(60, 20, 2, size=0), n_trees=100, device=device)[1] < 0.54


@pytest.mark.parametrize("category_views", [False, True])
@pytest.mark.parametrize(
    "table",
    [(10, 44, 0, 1.5), (30, 20, 2, 3), (2, 400, 0, 2), (2, 200, 10, 3), (5, 500, 2, 0)],
    ids=["many orders", "many short orders", "five rows a level", "many classes", "noise"],
)
def test_out_of_bag_scores_are_those_of_new_rows(table, category_views):
    new, out_of_bag = scores(*effects(*table), n_trees=100, category_views=category_views)
    assert out_of_bag == pytest.approx(new, abs=0.04)


def test_levels_that_each_have_their_own_class_are_told_apart():
    X, y, X_new, y_new = effects(1, 600, 40, size=10, n_rows=6000)
    model = estimator_for(y, 20).fit(X, y)
    assert kinds_of(model)[0] == ["likeliest"]
    assert model.score(X_new, y_new) > 0.75


def test_names_that_are_all_new_help_only_through_the_added_view():
    y = np.random.default_rng(0).random(4000)
    X = pd.DataFrame({"ticket": [f"{own:.8f}a" for own in y]})
    with pytest.warns(UserWarning, match="'ticket' looks like an identifier: it has 2,000 levels"):
        found = [
            scores(X[:2000], y[:2000], X[2000:], y[2000:], category_views=v) for v in (False, True)
        ]
    assert found[0] == pytest.approx((0, 0), abs=0.01)
    assert min(found[1]) > 0.99


def test_weights_count_in_a_levels_mean():
    """Each shop has as many rows of either class, and only their weights differ."""
    rng = np.random.default_rng(0)
    shop, y, is_high = np.arange(8000) // 20, np.arange(8000) % 2, rng.random(400) < 0.5
    X, weights = pd.DataFrame({"shop": named("s", shop)}), np.where(y == is_high[shop], 20, 1)
    model = estimator_for(y, 10).fit(X, y, weights)
    assert model.score(X[::20], is_high) > 0.97


@pytest.mark.parametrize(
    ("name", "floors"),
    [("salaries", (0.875, 0.895)), ("open_payments", (0.91, 0.93)), ("lectures", (0.095, 0.15))],
)
def test_real_tables_reach_their_floors(name, floors, real_table, device):
    (X, y), (X_new, y_new) = (
        (own.drop(columns="target"), own.target) for own in split(real_table(name))
    )
    y = y.to_numpy(str if name == "open_payments" else float)
    for category_views, floor in zip((False, True), floors, strict=True):
        model = estimator_for(y, 100, category_views=category_views, device=device).fit(X, y)
        if name == "open_payments":
            assert roc_auc_score(y_new, model.predict_proba(X_new)[:, 1]) > floor
        else:
            assert model.score(X_new, y_new) > floor
