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
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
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
from tests.problems import table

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


def test_several_outputs_have_scikit_learns_shapes():
    X, y = table()
    labels = pd.DataFrame({"size": np.array(["s", "m", "l"])[y], "odd": y % 2})
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, labels)
    assert model.n_classes_ == [3, 2]
    assert [shares.shape for shares in model.predict_log_proba(X)] == [(600, 3), (600, 2)]
    assert model.predict(X[:50]).tolist() == labels[:50].to_numpy().tolist()
    assert model.oob_decision_function_.shape == (600, 3, 2)
    assert model.score(X, labels) > 0.99 > model.oob_score_ > 0.5


def test_verbose_shows_a_bar_of_trees(capsys):
    RandomForestClassifier(7).fit(*table())
    assert capsys.readouterr().err == ""
    RandomForestClassifier(7, verbose=1).fit(*table())
    assert "7/7 trees" in capsys.readouterr().err
