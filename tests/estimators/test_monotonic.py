"""`monotonic_cst`. The random problems of tests/problems.py hold it to the reference."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from sklearn.base import is_classifier

import distrf
from distrf import RandomForestClassifier, RandomForestRegressor
from tests import exported
from tests.exported import ESTIMATORS, fit, rows_at_edges, values_of
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, table

DIRECTIONS = [1, -1, 0, 0]


def wavy(n_rows=1500, classes=False, missing=0.0, seed=0):
    """The target rises with column 0 and falls with column 1, but not everywhere."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    y = 3 * X[:, 0] + np.sin(12 * X[:, 0]) / 2 - 2 * X[:, 1] ** 2 + np.sin(6 * X[:, 2])
    y += 0.3 * rng.standard_normal(n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y > 0.8 if classes else y


def worst_step(predict, model, X):
    """Sweep each constrained column of odd rows over all its bins. Below 0 is a violation."""
    rows, steps = rows_at_edges(model, X, np.float64, 40), []
    rows[np.abs(rows) > 1e30] = 0  # which scikit-learn cannot take
    for column in np.flatnonzero(DIRECTIONS):
        sweep = np.repeat(rows, 600, axis=0)
        sweep[:, column] = np.tile(np.linspace(-0.1, 1.1, 600), len(rows))
        found = predict(model, sweep)[:, -1].reshape(len(rows), -1)
        assert np.ptp(found, axis=1).any()
        steps.append((DIRECTIONS[column] * np.diff(found)).min())
    return min(steps)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "options", [{}, {"max_leaf_nodes": 30}, {"ccp_alpha": 1e-4, "forest_version": 1}], ids=str
)
def test_predictions_are_monotone_everywhere(estimator, options):
    X, y = wavy(classes=is_classifier(estimator()), missing=0.1)
    assert worst_step(values_of, fit(estimator, X, y, **options), X) < 0
    assert worst_step(values_of, fit(estimator, X, y, **options, monotonic_cst=DIRECTIONS), X) == 0


@pytest.mark.parametrize("run", [exported.in_sklearn, exported.in_treelite, exported.in_onnx])
@pytest.mark.parametrize("estimator", ESTIMATORS[:2])
def test_exports_are_monotone(estimator, run):
    X, y = wavy(classes=is_classifier(estimator()))
    model = fit(estimator, X, y, monotonic_cst=DIRECTIONS)
    assert worst_step(run, model, X) > -1e-6


@pytest.mark.parametrize("estimator", ESTIMATORS[:2])
def test_it_scores_as_scikit_learn_does(estimator):
    rows, others = (wavy(3000, is_classifier(estimator()), seed=seed) for seed in (0, 1))

    def score(forest):
        models = [forest(15, monotonic_cst=DIRECTIONS, random_state=seed) for seed in range(8)]
        return np.mean([model.fit(*rows).score(*others) for model in models])

    ours, theirs = map(score, (estimator, getattr(sklearn.ensemble, estimator.__name__)))
    assert ours > theirs - 0.01


def test_a_dict_a_cluster_and_the_command_give_the_forest_of_a_list(client, run):
    X, y = wavy(classes=True)
    frame, named = pd.DataFrame(X, columns=["pay", "a=b", "c", "d"]), {"a=b": -1, "pay": 1}
    expected = fit(RandomForestClassifier, X, y, monotonic_cst=DIRECTIONS).forest_.fingerprint()
    assert fit(RandomForestClassifier, X, y).forest_.fingerprint() != expected

    lazy = dd.from_pandas(frame.assign(y=y), 4)
    model = fit(RandomForestClassifier, lazy.drop(columns="y"), lazy.y, monotonic_cst=named)
    assert model.fit_report_.workers[0].address in client.nthreads()
    assert model.forest_.fingerprint() == expected

    frame.assign(y=y).to_parquet("rows.parquet")
    flags = "--n-estimators 5 --monotonic pay=+1 --monotonic a=b=-1"
    run(f"train rows.parquet --target y --output model {flags}")
    assert distrf.load("model").forest_.fingerprint() == expected
    assert distrf.load("model").monotonic_cst == named
    assert "COLUMN=+1" in run.refuses("train rows.parquet --target y --output no --monotonic pay")
    assert "'pya'" in run.refuses("train rows.parquet --target y --output no --monotonic pya=1")


def test_zeros_constrain_nothing():
    models = [fit(RandomForestRegressor, *wavy(), monotonic_cst=own) for own in (None, [0] * 4)]
    assert models[0].forest_.fingerprint() == models[1].forest_.fingerprint()


@pytest.mark.parametrize("n_levels", [5, 400])
@pytest.mark.parametrize("options", [{"category_views": True}, {"forest_version": 1}], ids=str)
def test_an_ordered_category_is_monotone_in_its_own_order(n_levels, options):
    X, y = wavy(4000)
    levels = [f"grade {number}" for number in range(n_levels, 0, -1)]
    grade = pd.Categorical.from_codes((X[:, 0] * n_levels).astype(int), levels, ordered=True)
    frame = pd.DataFrame({"grade": grade, "shop": (X[:, 2] * 500).astype(int).astype(str)})
    model = fit(RandomForestRegressor, frame, y, monotonic_cst={"grade": 1}, **options)
    sweep = pd.Categorical(levels, levels, ordered=True)
    for shop in frame.shop[:5]:
        steps = np.diff(model.predict(pd.DataFrame({"grade": sweep, "shop": shop})))
        assert steps.min() >= 0
        assert steps.any()


def test_a_saved_model_grows_on_only_under_its_own_constraint(tmp_path):
    X, y = wavy()
    options = {"monotonic_cst": np.array(DIRECTIONS), "warm_start": True}
    fit(RandomForestRegressor, X, y, **options, n_estimators=2).save(tmp_path / "model")
    model = distrf.load(tmp_path / "model").set_params(n_estimators=5).fit(X, y)
    at_once = fit(RandomForestRegressor, X, y, **options)
    assert model.forest_.fingerprint() == at_once.forest_.fingerprint()
    with pytest.raises(ValueError, match="monotonic_cst"):
        model.set_params(n_estimators=6, monotonic_cst=None).fit(X, y)


@pytest.mark.parametrize(
    "other", [{}, {"monotonic_cst": [1, 0, 0, 0]}, {"monotonic_cst": DIRECTIONS, "ccp_alpha": 0.01}]
)
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_a_checkpoint_is_not_taken_up_under_another_constraint_or_pruning(other, tmp_path):
    X, y = wavy()
    failing = {"oob_score": lambda *_: 1 / 0, "checkpoint": tmp_path}  # which leaves the trees
    with pytest.raises(ZeroDivisionError):
        fit(RandomForestRegressor, X, y, monotonic_cst=DIRECTIONS, **failing)
    assert list(tmp_path.glob("*/*.shard"))
    kept, plain = (
        fit(RandomForestRegressor, X, y, **other, checkpoint=own).forest_
        for own in (tmp_path, None)
    )
    assert kept.fingerprint() == plain.fingerprint()


def test_a_search_keeps_the_constraint_and_cannot_change_it():
    pytest.importorskip("optuna")
    X, y = wavy()
    model = RandomForestRegressor(5, monotonic_cst=DIRECTIONS, random_state=0)
    best, _ = distrf.tune(model, X, y, {"max_depth": [8, None]})
    assert worst_step(values_of, best, X) == 0
    with pytest.raises(ValueError, match="monotonic_cst holds for every trial"):
        distrf.tune(model, X, y, {"monotonic_cst": [None, DIRECTIONS]})


@pytest.mark.gpu
@pytest.mark.parametrize("random_cuts", [False, True])
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
def test_a_gpu_grows_the_same_constrained_trees_from_nodes_of_every_size(criterion, random_cuts):
    X, y = table(40_000, 6, 0, missing=0.1)
    X[:, 5] = X[:, 5] > 0
    kind = "Classifier" if criterion in CLASS_CRITERIA else "Regressor"
    estimator = getattr(distrf, ("ExtraTrees" if random_cuts else "RandomForest") + kind)
    y = y > 0 if criterion in CLASS_CRITERIA else np.exp(y / 4)
    model = estimator(3, criterion=criterion, max_features=2, random_state=0, device="cuda")
    free = model.fit(X, y).forest_.fingerprint()
    found = model.set_params(monotonic_cst=[-1, 1, 0, 1, 0, -1]).fit(X, y).forest_.fingerprint()
    assert model.fit_report_.workers[0].device.startswith("cuda")
    assert free != found == model.set_params(device="cpu").fit(X, y).forest_.fingerprint()


@pytest.mark.parametrize(
    ("estimator", "y", "options", "message"),
    [
        (RandomForestClassifier, [0, 1, 2], {}, "needs two classes, and y has 3"),
        (RandomForestRegressor, np.eye(3), {}, "needs y to have one column, not 3"),
        (RandomForestRegressor, [0, 1, 2], {"quantiles": True}, "quantiles=True cannot follow"),
        (RandomForestRegressor, [0, 1, 2], {"monotonic_cst": {"city": 1}}, "'city'.*no order"),
        (RandomForestRegressor, [0, 1, 2], {"categorical_features": ["age"]}, "'age'.*no order"),
        (RandomForestRegressor, [0, 1, 2], {"monotonic_cst": {"aeg": 1}}, r"names \['aeg'\]"),
    ],
)
def test_what_cannot_be_constrained_is_refused_by_name(estimator, y, options, message):
    X = pd.DataFrame({"age": [1, 2, 3], "city": ["a", "b", "c"]})
    with pytest.raises(ValueError, match=message):
        fit(estimator, X, y, **{"monotonic_cst": {"age": 1}} | options)
