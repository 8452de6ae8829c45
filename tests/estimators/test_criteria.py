"""Trees split as scikit-learn's do, or as each criterion's definition says."""

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.metrics import mean_tweedie_deviance
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from distrf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.problems import table


def stepped_table(n_classes):
    """Few distinct values, so that binning loses nothing, and targets that leave no tied gains."""
    X, y = table(2000, 4, n_classes)
    return np.round(4 * X), y if n_classes else np.exp(np.tanh(y / 2))


@pytest.mark.parametrize("criterion", ["gini", "entropy", "log_loss", "squared_error", "poisson"])
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 4},
        {"min_samples_leaf": 90},
        {"min_samples_split": 0.2},
        {"max_leaf_nodes": 14},
        {"min_impurity_decrease": 0.004},
        {"ccp_alpha": 0.002, "min_samples_leaf": 30},
        {"ccp_alpha": 0.002, "max_leaf_nodes": 14},
        {"min_weight_fraction_leaf": 0.05},
    ],
    ids=str,
)
def test_one_tree_equals_scikit_learns(criterion, n_outputs, limit):
    classify = criterion in ("gini", "entropy", "log_loss")
    X, y = stepped_table(
        {"gini": 2 + n_outputs // 2, "entropy": 2, "log_loss": 4}.get(criterion, 0)
    )
    y = y if n_outputs == 1 else np.column_stack([y, y[np.argsort(np.argsort(X[:, 1]))]])
    X[::7, 0] = np.nan
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    forest = RandomForestClassifier if classify else RandomForestRegressor
    tree = DecisionTreeClassifier if classify else DecisionTreeRegressor
    ours = forest(1, criterion=criterion, bootstrap=False, max_features=None, **limit).fit(
        X, y, weights
    )
    theirs = tree(criterion=criterion, random_state=0, **limit).fit(X, y, weights)
    method = "predict_proba" if classify else "predict"
    assert ours.forest_.n_nodes == theirs.tree_.node_count > 1
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5)
    if theirs.tree_.n_node_samples.min() > 2:  # or two features may part a node's rows alike
        np.testing.assert_allclose(
            ours.feature_importances_, theirs.feature_importances_, atol=1e-5
        )


@pytest.mark.parametrize(("criterion", "power"), [("gamma", 2), ("inverse_gaussian", 3)])
def test_a_stump_has_the_least_deviance(criterion, power):

    X, y = stepped_table(0)
    stump = RandomForestRegressor(1, criterion=criterion, bootstrap=False, max_depth=1)

    def deviance(predicted):
        return mean_tweedie_deviance(y, predicted, power=power)

    sides = [column <= cut for column in X.T for cut in np.unique(column)[:-1]]
    least = min(deviance(np.where(left, y[left].mean(), y[~left].mean())) for left in sides)
    assert deviance(stump.fit(X, y).predict(X)) == pytest.approx(least)
    fall = (deviance(np.full_like(y, y.mean())) - least) / 2
    sizes = [
        stump.set_params(min_impurity_decrease=fall * f).fit(X, y).forest_.n_nodes
        for f in (0.99, 1.01)
    ]
    assert sizes == [3, 1]


@pytest.mark.parametrize(
    ("criterion", "y"),
    [("poisson", [-1, 2]), ("poisson", [0, 0]), ("gamma", [0, 2]), ("inverse_gaussian", [-3, 2])],
)
def test_targets_outside_a_criterions_domain_are_refused(criterion, y):
    with pytest.raises(ValueError, match=criterion):
        RandomForestRegressor(criterion=criterion).fit([[0], [1]], y)


@pytest.mark.parametrize("cls", [ExtraTreesClassifier, ExtraTreesRegressor])
def test_extra_trees_score_as_scikit_learns_do(cls):
    X, y = table(4000, n_classes=2 * (cls is ExtraTreesClassifier))
    ours, theirs = (
        c(60, random_state=0).fit(X[:2000], y[:2000])
        for c in (cls, getattr(sklearn.ensemble, cls.__name__))
    )
    assert -0.01 < ours.score(X[2000:], y[2000:]) - theirs.score(X[2000:], y[2000:]) < 0.04
