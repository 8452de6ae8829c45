"""A model with views speaks of the user's columns, and can be stored, exported and added to."""

import bisect
import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distrf
from distrf.forest import file
from distrf.table import level_limits
from tests import exported
from tests.table.views.tables import estimator_for, kinds_of, named, sales, shops, with_unseen

X, Y = sales()
NEW = with_unseen(X)
either_way = pytest.mark.parametrize("category_views", [False, True])


def fit(y=Y, rows=X, weights=None, **parameters):
    return estimator_for(y, **parameters).fit(rows, y, weights)


@either_way
def test_attributes_are_of_the_users_columns(category_views):
    model = fit(category_views=category_views)
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert (model.n_features_in_, [*shares]) == (5, [*X])
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares["shop"], shares["clerk"]) > max(shares["order"], shares["x"])


def test_an_unseen_level_is_predicted_as_a_missing_one():
    model, rows = fit(), X[:100]
    unseen, missing = (rows.assign(shop=own, clerk=own, order=own) for own in ("new", None))
    assert model.predict(unseen).tolist() == model.predict(missing).tolist()
    with pytest.warns(UserWarning, match="has levels that training did not see") as caught:
        distrf.evaluate(model, unseen, Y[:100])
    assert [str(own.message).split()[1] for own in caught] == ["'shop'", "'clerk'", "'order'"]


@either_way
def test_a_few_rows_are_predicted_as_they_are_among_many(category_views):
    model = fit(category_views=category_views)
    expected = model.predict(NEW)[:7].tolist()
    assert model.predict(NEW[:7]).tolist() == expected
    assert model.predict(NEW[:7].to_dict("records")).tolist() == expected
    assert model.predict(dd.from_pandas(NEW, 3)).compute()[:7].tolist() == expected


def test_targets_of_no_weight_and_class_weights_change_no_view():
    weights, labels = np.arange(len(X)) % 3 * 1.0, (Y > 0).astype(int)
    views = fit(labels, weights=weights, category_views=True).forest_.schema.views
    other = np.where(weights > 0, labels, 1 - labels)
    model = fit(other, weights=weights, category_views=True, class_weight={0: 9})
    assert model.forest_.schema.views.equals(views)
    assert not fit(other, category_views=True).forest_.schema.views.equals(views)


@either_way
@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_stored_model_predicts_and_grows_on_as_it_would_have(way, category_views, tmp_path):
    model = fit(category_views=category_views, quantiles=True, n_bins=100)
    model.save(tmp_path / "model")
    loaded = distrf.load(tmp_path / "model") if way == "file" else pickle.loads(pickle.dumps(model))
    assert loaded.predict_quantiles(NEW, 0.3).tolist() == model.predict_quantiles(NEW, 0.3).tolist()
    loaded.set_params(n_estimators=7, warm_start=True, n_bins=255).fit(dd.from_pandas(X, 3), Y)
    assert (
        loaded.forest_.fingerprint()
        == model.set_params(n_estimators=7).fit(X, Y).forest_.fingerprint()
    )


@pytest.mark.filterwarnings("error")
def test_a_warm_start_on_other_rows_keeps_the_means():
    rows, y, new, y_new = shops(8000, 400)
    model = fit(y, rows, n_trees=1)
    views = model.forest_.schema.views
    model.set_params(n_estimators=30, warm_start=True).fit(new[:500], y_new[:500])
    assert model.forest_.schema.views is views
    assert model.score(new[500:], y_new[500:]) > 0.8
    with pytest.raises(ValueError, match="cannot change the category_views"):
        model.set_params(n_estimators=31, category_views=True).fit(rows, y)


def encode_by_description(description, row):
    """As docs/exports.md tells a server to."""
    values = [None if pd.isna(own) else own for own in row]
    codes = [
        column["levels"].index(own) if own in column.get("levels", ()) else None
        for own, column in zip(values, description["columns"], strict=True)
    ]
    kinds = [column["kind"] for column in description["columns"]]
    found = [
        code if kind == "category" else own
        for own, code, kind in zip(values, codes, kinds, strict=True)
    ]
    for view in description.get("views", ()):
        key = [-1 if values[at] is None else codes[at] for at in view["columns"]]
        if "pairs" in view:
            found.append(
                view["values"][view["pairs"].index(key)] if key in view["pairs"] else view["unseen"]
            )
        elif key != [None]:
            found.append(view["missing"] if key == [-1] else view["values"][key[0]])
        elif "bounds" in view:
            found.append(bisect.bisect(view["bounds"], values[view["columns"][0]]))
        else:
            found.append(view["unseen"])
    return found


@either_way
@pytest.mark.parametrize("run", [exported.in_sklearn, exported.in_treelite, exported.in_onnx])
@pytest.mark.parametrize("n_classes", [0, 4])
@pytest.mark.filterwarnings("error")
def test_exports_predict_as_the_model_does(n_classes, run, category_views):
    rows, y = sales(n_classes=n_classes)
    model, new = fit(y, rows, category_views=category_views), with_unseen(rows, 600)
    encoded = model.encode_for_export(new)
    assert [*encoded][:5] == [*X]
    assert (encoded.shape[1] > 5) == category_views
    exported.assert_same_values(run(model, encoded), model, new)


@either_way
def test_the_description_says_how_to_encode_every_column(category_views):
    pytest.importorskip("onnx")
    model = fit(category_views=category_views)
    description = json.loads(model.to_onnx().metadata_props[0].value)
    encoded = model.encode_for_export(NEW, dtype="float64")
    assert description["version"] == 1 + category_views
    assert [own["name"] for own in description["columns"] + description.get("views", [])] == [
        *encoded
    ]
    by_hand = [encode_by_description(description, row) for row in NEW.to_numpy()]
    np.testing.assert_array_equal(np.array(by_hand, float), encoded)
    lazy = model.encode_for_export(dd.from_pandas(NEW, 2), dtype="float64")
    pd.testing.assert_frame_equal(lazy.compute(), encoded, check_column_type=False)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("view_bins", lambda array: array[1:]),
        ("view_bins", lambda array: np.full_like(array, 254)),
        ("view_bins", lambda array: array.astype(np.int64)),
        ("pair_keys", lambda array: array[::-1]),
    ],
)
def test_views_that_do_not_fit_are_refused(name, change, tmp_path):
    fit(category_views=True).save(tmp_path / "model")
    document, arrays = file.read(tmp_path / "model")
    file.write(tmp_path / "model", document, arrays | {name: change(arrays[name])})
    with pytest.raises(distrf.ModelFileError, match=r"view|pair"):
        distrf.load(tmp_path / "model")


@pytest.mark.parametrize("n_partitions", [1, 6])
@pytest.mark.parametrize(
    ("limit", "message"),
    [("MOST_LEVELS", "more than 500 levels"), ("MOST_LEVEL_BYTES", "MiB together")],
)
@pytest.mark.parametrize("dtype", ["str", object])
def test_too_many_levels_are_refused(limit, message, n_partitions, dtype, monkeypatch):
    monkeypatch.setattr(level_limits, limit, 500 if limit == "MOST_LEVELS" else 2000)
    rows = X.astype({"order": dtype})
    with pytest.raises(ValueError, match=f"Column 'order' has .*{message}"):
        fit(rows=dd.from_pandas(rows, n_partitions) if n_partitions > 1 else rows)
    unused = pd.CategoricalDtype(named("s", range(5000)))
    assert kinds_of(fit(rows=X[["shop"]].astype(unused)))[0] == ["mean"]
    assert fit(rows=rows, forest_version=1).forest_.n_trees == 4


def test_too_many_numbers_are_refused_as_levels(monkeypatch):
    monkeypatch.setattr(level_limits, "MOST_LEVELS", 500)
    codes = np.arange(len(X))[:, None]
    with pytest.raises(ValueError, match="Column 0 has more than 500 levels"):
        fit(rows=codes, categorical_features=[0])
    assert fit(rows=codes % 500, categorical_features=[0]).n_features_in_ == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"forest_version": 3}, "forest_version must be None or a whole number from 1 to 2"),
        ({"forest_version": True}, "forest_version must be"),
        ({"category_views": "yes"}, "category_views must be True or False"),
        ({"category_views": True, "forest_version": 1}, "needs forest_version 2"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(**parameters)


@pytest.mark.parametrize("validates", [False, True])
def test_a_search_scores_each_choice_as_a_fit_does(validates):
    pytest.importorskip("optuna")
    rows, y, held = X[:1200], Y[:1200], (X[1200:], Y[1200:])
    space = {"category_views": [False, True], "max_features": [0.5, 1.0]}
    _, trials = distrf.tune(
        estimator_for(y, 25),
        rows,
        y,
        space=space,
        n_trials=4,
        validation=held if validates else None,
    )
    assert trials.category_views.nunique() == 2
    for trial in trials.itertuples():
        chosen = {"category_views": bool(trial.category_views), "max_features": trial.max_features}
        model = fit(y, rows, n_trees=25, oob_score=True, **chosen)
        assert trial.score == pytest.approx(model.score(*held) if validates else model.oob_score_)


def test_the_commands_suggest_take_and_show_views(run):
    X.assign(y=Y).to_parquet("rows.parquet")
    line = "train rows.parquet --target y --output model --n-estimators 4"
    assert "many levels   shop, order; --category-views may" in run(line)
    for flags, parameters in {
        "--forest-version 1": {"forest_version": 1},
        "--category-views": {"category_views": True},
    }.items():
        summary = run.json(f"{line} {flags}")
        assert summary["fingerprint"] == fit(**parameters).forest_.fingerprint()
        assert (summary["features"], summary["many_levels"]) == (5, [])
    facts = run.json("info model")
    assert (facts["forest_version"], facts["versions"]["format"]) == (2, 2)
    assert facts["features"][0]["views"][:3] == ["mean", "name", "count"]
    pytest.importorskip("onnx")
    assert "views of them: shop:name:5, shop:count:6" in run("export model --output model.onnx")


def test_the_tune_command_searches_over_views(run):
    pytest.importorskip("optuna")
    X.assign(y=Y).to_parquet("rows.parquet")
    line = "tune rows.parquet --target y --output model --n-estimators 4 --holdout 0.3"
    trials = run.json(f"{line} --space category-views=false,true")["trials"]
    scores = {own["category_views"]: own["score"] for own in trials}
    assert scores[True] > scores[False]
    assert distrf.load("model").category_views
