"""`to_sklearn` gives trees whose every node says what its training rows say."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn import ensemble
from sklearn.base import clone
from sklearn.inspection import partial_dependence
from sklearn.metrics import mean_tweedie_deviance
from sklearn.tree import export_graphviz, export_text

import distrf
from tests.exported import ESTIMATORS, fit, values_of
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, make_problem, table

POWERS = {"squared_error": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}


def problem_for(estimator, **more):
    return table(300, n_classes=3 if hasattr(estimator, "predict_proba") else 0, **more)


def value_and_impurity(criterion, y, weights):
    if criterion in CLASS_CRITERIA:
        shares = np.bincount(y, weights, minlength=3) / weights.sum()
        return shares, 1 - shares @ shares if criterion == "gini" else entropy(shares, base=2)
    mean, power = np.average(y, weights=weights), POWERS[criterion]
    loss = mean_tweedie_deviance(y, np.full(len(y), mean), sample_weight=weights, power=power)
    return [mean], loss / 2 if power else loss


@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_each_node_has_the_weight_value_and_impurity_of_its_rows(criterion, n_outputs):
    classifies = criterion in CLASS_CRITERIA
    X, y = table(60, n_classes=3 * classifies, missing=0.1)
    y = np.column_stack([y, y[::-1]])[:, :n_outputs]
    y, weights = y if classifies else np.exp(y), np.arange(60) % 3 + 1
    estimator = distrf.RandomForestClassifier if classifies else distrf.RandomForestRegressor
    shape = {"max_depth": 4} if classifies else {}  # a regressor's leaves must be pure
    model = fit(estimator, X, y.squeeze(), weights, criterion=criterion, bootstrap=False, **shape)
    first = model.to_sklearn().estimators_[0]
    tree = first.tree_
    assert tree.node_count > 10
    for node, rows in enumerate(first.decision_path(X).toarray().T.astype(bool)):
        found = [value_and_impurity(criterion, own, weights[rows]) for own in y[rows].T]
        values, impurities = zip(*found, strict=True)
        assert tree.weighted_n_node_samples[node] == weights[rows].sum()
        np.testing.assert_allclose(tree.value[node], values, atol=1e-6)
        assert tree.impurity[node] == pytest.approx(np.mean(impurities), rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
@pytest.mark.filterwarnings("ignore:The forest tells apart values")
def test_feature_importances_are_the_forests_own(criterion):
    for seed in range(12):
        model = make_problem(seed, 150, criterion).fit(device="cpu")
        found = model.to_sklearn().feature_importances_
        np.testing.assert_allclose(found, model.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_it_is_scikit_learns_own_class_with_the_same_leaves(estimator):
    X, y = problem_for(estimator, missing=0.1)
    X = pd.DataFrame(X, columns=list("abcdef"))
    model = fit(estimator, X, y, max_leaf_nodes=40, random_state=2**40)
    exported = pickle.loads(pickled := pickle.dumps(model.to_sklearn()))
    assert b"distrf" not in pickled
    assert type(exported) is getattr(ensemble, estimator.__name__)
    assert exported.feature_names_in_.tolist() == list("abcdef")
    np.testing.assert_array_equal(exported.apply(X), model.apply(X))
    paths, starts = exported.decision_path(X)
    assert np.take_along_axis(paths.toarray(), model.apply(X) + starts[:-1], axis=1).all()
    first = exported.estimators_[0]
    assert first.get_depth() == paths[:, : starts[1]].sum(axis=1).max() - 1
    assert export_text(first, max_depth=99).count("|--- feature_") == 2 * 39
    assert export_graphviz(first).count("->") == 2 * 39
    assert clone(exported).fit(X, y).estimators_[0].get_n_leaves() == 40


def test_it_keeps_the_out_of_bag_results_and_the_number_of_trees_that_were_grown():
    X, y = table(n_classes=0)
    model = fit(
        distrf.RandomForestRegressor,
        *(X, np.exp(y)),
        n_estimators=30,
        criterion="gamma",
        oob_score=True,
    )
    exported = model.set_params(n_estimators=50).to_sklearn()
    assert (exported.n_estimators, exported.criterion) == (30, "squared_error")
    assert exported.oob_score_ == model.oob_score_
    np.testing.assert_array_equal(exported.oob_prediction_, model.oob_prediction_)


@pytest.mark.parametrize("max_depth", [1, 7, None])
@pytest.mark.parametrize("spread", [0, 1])
def test_each_tree_has_its_true_depth(max_depth, spread):
    X, y = table(500, n_classes=0)
    model = distrf.ExtraTreesRegressor(4, max_depth=max_depth, random_state=0).fit(X, y * spread)
    for tree in model.to_sklearn().estimators_:
        assert tree.get_depth() == tree.decision_path(X).sum(axis=1).max() - 1


def test_a_node_of_small_spread_keeps_its_impurity_beside_a_vast_one():
    y = np.concatenate([np.linspace(0, 2e9, 200).round(), 2e9 + np.array([10, 12])])
    model = distrf.RandomForestRegressor(1, bootstrap=False).fit(np.arange(202.0)[:, None], y)
    tree = model.to_sklearn().estimators_[0].tree_
    (pair,) = np.flatnonzero(tree.value[:, 0, 0] == 2e9 + 11)
    assert tree.impurity[pair] == 1


def test_a_tree_that_is_numbered_in_another_way_is_refused():
    model = distrf.RandomForestRegressor(1, bootstrap=False).fit(np.c_[0:4], [0, 1, 10, 11])
    nodes = model.forest_.trees[0].nodes
    nodes[[1, 2, 5, 6]], nodes[[3, 4], 1] = nodes[[5, 6, 1, 2]], (5, 1)
    assert model.predict(np.c_[0:4]).tolist() == [0, 1, 10, 11]
    with pytest.raises(ValueError, match="not numbered from the left"):
        model.to_sklearn()


def test_partial_dependence_can_walk_the_weighted_trees():
    X = np.random.default_rng(0).integers(0, 3, (300, 2)).astype(float)
    model = fit(distrf.RandomForestRegressor, X, 10 * X[:, 0] + X[:, 1], bootstrap=False)
    found = partial_dependence(model.to_sklearn(), X, [0], method="recursion")["average"][0]
    np.testing.assert_allclose(found, 10 * np.arange(3) + X[:, 1].mean(), atol=0.2)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("background", [False, True])
def test_shap_values_add_up_to_the_forests_predictions(estimator, background):
    shap = pytest.importorskip("shap")
    X, y = problem_for(estimator, missing=0.1)
    X[:, 1] = 0
    model = fit(estimator, X, y, np.linspace(0.1, 2, len(X)), min_samples_leaf=3)
    explainer = shap.TreeExplainer(model.to_sklearn(), X[-50:] if background else None)
    parts = explainer.shap_values(X[:40]).reshape(40, 6, -1)
    totals = parts.sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(totals, values_of(model, X[:40]), atol=1e-5)
    assert not parts[:, 1].any()


@pytest.mark.parametrize("constant", [False, True])
def test_shaps_base_value_is_the_weighted_mean_of_each_output(constant):
    shap = pytest.importorskip("shap")
    X, y = table(n_classes=0)
    X, y, weights = X * (not constant), np.column_stack([y, y**2]), np.exp(y)
    model = fit(distrf.ExtraTreesRegressor, X, y, weights, max_depth=5)
    explainer = shap.TreeExplainer(model.to_sklearn())
    np.testing.assert_allclose(explainer.expected_value, np.average(y, 0, weights), rtol=1e-5)
    totals = explainer.shap_values(X[:9]).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(totals, model.predict(X[:9]), atol=1e-6)
