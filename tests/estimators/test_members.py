"""The members that scripts written for scikit-learn's forests use."""

import gc
import pickle
import weakref

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import distrf
from distrf import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from distrf.forest.exports import to_sklearn
from tests import reference
from tests.problems import FEATURES, customers, table

X, Y = table(missing=0.05)


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesRegressor])
def test_a_forest_is_a_sequence_of_trees_whose_mean_it_predicts(kind):
    model = kind(5, device="cpu").fit(X, Y)
    method = "predict_proba" if kind is RandomForestClassifier else "predict"
    mean = np.mean([getattr(tree, method)(X) for tree in model], axis=0)
    np.testing.assert_allclose(mean, getattr(model, method)(X), 0, 1e-8)
    assert (len(model), model[-1], model[1:3]) == (5, model.estimators_[4], list(model)[1:3])
    assert type(model[0]) is type(model.estimator)
    with pytest.raises(IndexError):
        model[5]


def test_only_the_trees_that_are_asked_for_are_converted_and_none_is_kept(monkeypatch):
    model, convert, converted = RandomForestClassifier(5).fit(X, Y), to_sklearn._state, []
    monkeypatch.setattr(to_sklearn, "_state", lambda *a: converted.append(1) or convert(*a))
    size, first = len(pickle.dumps(model)), weakref.ref(model[0])
    assert (len(model), model[0], len(converted), len(pickle.dumps(model))) == (5, first(), 1, size)
    model.fit(X, Y)
    gc.collect()
    assert first() is None


def test_an_unfitted_forest_is_true_and_has_no_trees():
    model = RandomForestClassifier()
    assert model
    assert not hasattr(model, "estimators_")
    assert not np.iterable(model)
    with pytest.raises(NotFittedError):
        len(model)


def test_decision_path_is_that_of_the_exported_forest(device):
    rows = customers()
    model = RandomForestClassifier(4, device=device).fit(rows[FEATURES], rows.label)
    paths, starts = model.decision_path(rows[FEATURES])
    expected = model.to_sklearn().decision_path(model.encode_for_export(rows[FEATURES]))
    assert ((paths != expected[0]).nnz, starts.tolist()) == (0, expected[1].tolist())
    with pytest.raises(TypeError, match="compute X first"):
        model.decision_path(da.from_array(X))


def test_friedman_mse_is_squared_error_with_a_warning():
    with pytest.warns(FutureWarning, match="friedman_mse"):
        model = RandomForestRegressor(2, criterion="friedman_mse")
    assert clone(model).fit(X, Y).forest_.origin.criterion == "squared_error"


@pytest.mark.parametrize(
    "options",
    [{}, {"max_samples": 0.5, "row_groups": 2}, {"max_samples": 1}, {"bootstrap": False}],
    ids=str,
)
def test_a_trees_samples_are_the_rows_that_it_drew(options, tmp_path):
    X, y = table(61)
    options |= {"n_estimators": 5, "random_state": 3, "max_features": 2, "max_depth": 1}
    model = RandomForestClassifier(**options).fit(X, y)
    model.save(tmp_path / "model")
    counts = reference.fit(X, y, criterion="gini", **options).counts
    for own in (model, distrf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        samples = [rows.tolist() for rows in own.estimators_samples_]
        assert samples == [np.repeat(np.arange(61), drawn).tolist() for drawn in counts]


def test_samples_that_cannot_be_drawn_again_are_refused():
    X, y = table()
    weighted = RandomForestClassifier(2, class_weight="balanced").fit(X, y)
    mixed = RandomForestClassifier(1, warm_start=True).fit(X, y)
    mixed.set_params(n_estimators=2).fit(X[:500], y[:500])
    for model in (weighted, mixed):
        with pytest.raises(AttributeError, match="does not keep what estimators_samples_ needs"):
            _ = model.estimators_samples_


def test_shaps_refusal_names_explain():
    shap = pytest.importorskip("shap")
    model = RandomForestClassifier(1).fit(*table())
    with pytest.raises(ValueError, match=r"Call its explain\(X\)"):
        shap.TreeExplainer(model)
    assert str(type(model)) == repr(type(model))
