"""The estimators behave as scikit-learn's forests do."""

import inspect
import multiprocessing

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_absolute_error, mean_tweedie_deviance, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from distrf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests import reference
from tests.problems import fingerprint, split, table

ALL = [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]


def expected_failures(estimator):
    """A bootstrap of weighted rows is not one of repeated rows, in scikit-learn either."""
    forms = ("dense", "sparse") if estimator.bootstrap else ()
    return {f"check_sample_weight_equivalence_on_{form}_data": "bootstrap" for form in forms}


@parametrize_with_checks([cls(10) for cls in ALL], expected_failed_checks=expected_failures)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", ALL)
def test_feature_names_are_checked_as_in_scikit_learn(cls):
    check_dataframe_column_names_consistency(cls.__name__, cls(3))


@pytest.mark.parametrize("cls", ALL)
def test_parameters_have_scikit_learns_names_and_defaults(cls):
    ours = inspect.signature(cls).parameters
    for name, theirs in inspect.signature(
        getattr(sklearn.ensemble, cls.__name__)
    ).parameters.items():
        assert (ours[name].default, ours[name].kind) == (theirs.default, theirs.kind)


@pytest.mark.usefixtures("_fork_server")
def test_scikit_learns_tools_work():
    X, y = table(n_classes=2)
    model = RandomForestClassifier(20, random_state=0)
    assert (
        cross_val_score(make_pipeline(StandardScaler(), model), X, y, scoring="roc_auc").mean()
        > 0.8
    )
    assert GridSearchCV(model, {"min_samples_leaf": [2, 250]}).fit(X, y).best_params_ == {
        "min_samples_leaf": 2
    }
    assert CalibratedClassifierCV(model).fit(X, y).score(X, y) > 0.85
    forked = joblib.parallel.MultiprocessingBackend(
        context=multiprocessing.get_context("forkserver")
    )
    with joblib.parallel_config(forked):
        found = permutation_importance(model.fit(X, y), X, y, n_jobs=2)
    assert found.importances_mean.argmax() == 0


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


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize("random_state", [3, None])
def test_sixty_trees_and_forty_more_equal_a_hundred(cls, random_state, device):
    X, y = table(200)
    model = cls(60, warm_start=True, random_state=random_state, bootstrap=True, device=device).fit(
        X, y
    )
    model.set_params(n_estimators=100, oob_score=True).fit(X, y)
    whole = cls(
        100, random_state=model.forest_.origin.seed, bootstrap=True, oob_score=True, device="cpu"
    ).fit(X, y)
    assert model.forest_.fingerprint() == whole.forest_.fingerprint()
    assert model.oob_score_ == whole.oob_score_


def test_a_warm_start_on_other_data_keeps_the_schema_and_refuses_oob_score():
    X, y = table(n_classes=0)
    model = RandomForestRegressor(10, warm_start=True, quantiles=True, random_state=0).fit(X, y)
    edges, before = model.forest_.schema.bins.edges, model.predict(X)
    with pytest.raises(ValueError, match="oob_score"):
        model.set_params(n_estimators=20, oob_score=True).fit(X[::-1], y[::-1])
    assert model.forest_.n_trees == 10
    model.set_params(oob_score=False).fit(3 * X, np.full(len(y), 1000.0))
    np.testing.assert_array_equal(model.forest_.schema.bins.edges, edges)
    np.testing.assert_allclose(model.predict(X), (before + 1000) / 2, atol=1e-5)
    assert (model.predict_quantiles(X, 0.4) < 10).all()
    with pytest.raises(ValueError, match="oob_score"):
        model.set_params(n_estimators=30, oob_score=True).fit(3 * X, np.full(len(y), 1000.0))


def test_a_warm_start_refuses_what_it_cannot_keep():
    X, y = table()
    model = RandomForestClassifier(5, warm_start=True).fit(X, y)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="n_estimators=4"):
        model.set_params(n_estimators=4).fit(X, y)
    with pytest.raises(ValueError, match=r"new ones: \[3\]"):
        model.set_params(n_estimators=8).fit(X, y + 1)
    with pytest.raises(ValueError, match="criterion"):
        model.set_params(criterion="entropy").fit(X, y)


@pytest.mark.parametrize("row_groups", [1, 2])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.filterwarnings("ignore:.*drawn by every tree")
def test_out_of_bag_results_are_those_of_the_trees_that_missed_each_row(
    n_classes, row_groups, device
):
    X, y = table(120, n_classes=n_classes)
    options = {
        "n_estimators": 4,
        "random_state": 1,
        "max_features": 3,
        "row_groups": row_groups,
        "min_samples_leaf": 3,
    }
    cls, criterion = (
        (RandomForestClassifier, "gini") if n_classes else (RandomForestRegressor, "squared_error")
    )
    model = cls(**options, oob_score=True, device=device).fit(X, y)
    expected = reference.fit(X, y, criterion=criterion, **options)
    missed = (np.array(expected.counts).T == 0)[:, :, None]
    with np.errstate(invalid="ignore"):
        means = (expected.leaf_values(X) * missed).sum(axis=1) / missed.sum(axis=1)
    scored = missed.any(axis=(1, 2))
    found = model.oob_decision_function_ if n_classes else model.oob_prediction_[:, None]
    np.testing.assert_allclose(found, means, atol=1e-7)
    score = (
        (found.argmax(axis=1) == y)[scored].mean()
        if n_classes
        else r2_score(y[scored], means[scored])
    )
    assert model.oob_score_ == pytest.approx(score)


def test_rows_never_out_of_bag_warn_and_a_callable_scores_the_rest():
    X, y = table(n_classes=0)
    with pytest.warns(UserWarning, match="drawn by every tree"):
        model = RandomForestRegressor(2, oob_score=mean_absolute_error).fit(X, y)
    assert np.isnan(model.oob_prediction_).any()
    assert model.oob_score_ == pytest.approx(np.nanmean(np.abs(model.oob_prediction_ - y)))
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_several_outputs_have_scikit_learns_shapes():
    X, y = table()
    labels = pd.DataFrame({"size": np.array(["s", "m", "l"])[y], "odd": y % 2})
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, labels)
    assert model.n_classes_ == [3, 2]
    assert [shares.shape for shares in model.predict_log_proba(X)] == [(600, 3), (600, 2)]
    assert model.predict(X[:50]).tolist() == labels[:50].to_numpy().tolist()
    assert model.oob_decision_function_.shape == (600, 3, 2)
    assert model.score(X, labels) > 0.99 > model.oob_score_ > 0.5


def test_quantiles_are_those_of_the_weighted_targets_in_a_rows_leaves(device):
    X, y = table(200, n_classes=0)
    y, levels = np.round(y * 8), [0, 0.13, 0.5, 0.77, 1]
    options = {"n_estimators": 5, "random_state": 0, "max_features": 3, "min_samples_leaf": 7}
    model = RandomForestRegressor(**options, quantiles=True, device=device).fit(X, y)
    expected = reference.fit(X, y, criterion="squared_error", **options)
    leaves, counts = expected.leaves(X), np.array(expected.counts).T
    for row, found in enumerate(model.predict_quantiles(X[:40], levels)):
        shared = (leaves == leaves[row]) * counts
        weights = (shared / shared.sum(axis=0)).sum(axis=1)
        assert (
            found.tolist()
            == np.quantile(y, levels, weights=weights, method="inverted_cdf").tolist()
        )
    assert model.predict_quantiles(X, 0.5).shape == (200, 1)


def test_the_interval_on_protein_covers_what_it_should(real_table):
    train, test = split(real_table("protein"))
    model = RandomForestRegressor(min_samples_leaf=5, quantiles=True, random_state=0)
    model.fit(train.drop(columns="target"), train.target)
    low, high = model.predict_quantiles(test.drop(columns="target"), [0.05, 0.95]).T
    assert 0.87 <= test.target.between(low, high).mean() <= 0.97


def test_quantiles_must_be_asked_for_properly():
    X, y = table(n_classes=0)
    with pytest.raises(ValueError, match="quantiles=True"):
        RandomForestRegressor(1).fit(X, y).predict_quantiles(X, 0.5)
    with pytest.raises(ValueError, match="from 0 to 1"):
        RandomForestRegressor(1, quantiles=True).fit(X, y).predict_quantiles(X, [5, 95])
    with pytest.raises(ValueError, match="one column"):
        RandomForestRegressor(1, quantiles=True).fit(X, X)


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


def test_verbose_shows_a_bar_of_trees(capsys):
    RandomForestClassifier(7).fit(*table())
    assert capsys.readouterr().err == ""
    RandomForestClassifier(7, verbose=1).fit(*table())
    assert "7/7 trees" in capsys.readouterr().err
