"""Class weights, the size of a tree's draw, row groups and seeds."""

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from distrf import (
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.problems import fingerprint, table


@pytest.mark.parametrize("bootstrap", [True, False])
def test_class_weights_are_sample_weights(bootstrap):
    X, y = table(n_classes=10)
    y = np.minimum(y, 2)
    for class_weight in ("balanced", {0: 3, 2: 0.5}):
        weights = compute_sample_weight(
            class_weight if class_weight == "balanced" else {1: 1} | class_weight, y
        )
        stated = fingerprint(
            RandomForestClassifier, X, y, class_weight=class_weight, bootstrap=bootstrap
        )
        assert stated == fingerprint(RandomForestClassifier, X, y, weights, bootstrap=bootstrap)
        assert stated != fingerprint(RandomForestClassifier, X, y, bootstrap=bootstrap)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_balanced_subsample_gives_each_tree_even_classes(bootstrap):
    y = np.repeat([0, 1, 2], [500, 80, 20])
    model = RandomForestClassifier(1, class_weight="balanced_subsample", bootstrap=bootstrap)
    np.testing.assert_allclose(
        model.fit(np.ones((600, 1)), y).predict_proba([[1]]), 1 / 3, atol=1e-5
    )


def test_a_class_weight_for_a_misspelt_class_is_refused():
    with pytest.raises(ValueError, match=r"names \['Yes'\].*leaves out \['yes'\]"):
        RandomForestClassifier(class_weight={"no": 1, "Yes": 5}).fit([[0], [1]], ["no", "yes"])


@pytest.mark.parametrize(
    ("max_samples", "weight", "draws"), [(None, 3, 600), (50, 3, 50), (0.5, 1, 300), (0.5, 3, 900)]
)
def test_max_samples_sets_a_trees_draws(max_samples, weight, draws):
    model = RandomForestRegressor(200, max_samples=max_samples, random_state=0)
    model.fit(np.ones((600, 1)), np.ones(600), weight)
    assert np.mean([tree.nodes[0, 0] for tree in model.forest_.trees]) == pytest.approx(
        draws, rel=0.03
    )


def test_more_draws_than_a_tree_can_count_are_refused():
    with pytest.raises(ValueError, match="max_samples"):
        RandomForestRegressor(max_samples=0.5).fit([[0], [1]], [0, 1], [1e10, 1e10])


def test_row_groups_are_right_on_sorted_data():
    X, y = table(8000)
    order = np.argsort(y[:6000], kind="stable")
    grouped, whole = (
        RandomForestClassifier(60, row_groups=k, random_state=0).fit(X[order], y[order])
        for k in (3, 1)
    )
    assert grouped.score(X[6000:], y[6000:]) > whole.score(X[6000:], y[6000:]) - 0.02
    assert grouped.forest_.n_nodes < whole.forest_.n_nodes / 2


def test_the_seed_and_not_the_threads_settles_the_forest():
    X, y = table()
    assert len({fingerprint(RandomForestClassifier, X, y, n_jobs=n) for n in (None, 1, 3, -1)}) == 1
    states = (0, 1, None, None, np.random.RandomState(0), np.random.default_rng(0))
    assert (
        len({fingerprint(RandomForestClassifier, X, y, random_state=state) for state in states})
        == 6
    )
