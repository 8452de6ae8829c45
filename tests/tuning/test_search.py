"""A search in one process."""

import gc
import logging.handlers
import sys

import dask.array as da
import numpy as np
import optuna
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier as ScikitForest

from distrf import (
    ExtraTreesClassifier,
    MemoryLimitError,
    RandomForestRegressor,
    TimeLimitError,
    load,
    tune,
)
from distrf.forest.forest import Forest
from distrf.training import passes, steps
from tests.gates import LONG_LIMIT, run_out_of_time
from tests.problems import table
from tests.tuning.searches import (
    HELD,
    SPACE,
    TABLE_CHANGES,
    TOO_LARGE,
    WEIGHTS,
    X,
    Y,
    assert_is_a_plain_fit,
    forest,
    in_turn,
    outcome,
)

pytestmark = pytest.mark.filterwarnings("ignore:.* rows were drawn by every tree")


def plain_scores(model, settings, X, y, weights, held, scoring):
    fits = (clone(model).set_params(**values).fit(X, y, weights) for values in settings)
    return [metrics.get_scorer(scoring)(fit, *held) for fit in fits]


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or function(*given))
    return calls


def test_the_best_estimator_is_a_plain_fit_of_the_best_trial(device, tmp_path):
    model = forest(device=device)
    best, trials = tune(model, X, Y, SPACE, n_trials=6)
    assert not hasattr(model, "forest_")
    assert trials.state.tolist() == ["finished"] * 6
    assert (trials.seconds > 0).all()
    assert {name: getattr(best, name) for name in SPACE} == dict(
        trials.loc[trials.score.idxmax(), list(SPACE)]
    )
    assert_is_a_plain_fit(best)
    assert not hasattr(best, "oob_score_")
    assert clone(best).set_params(oob_score=True).fit(X, Y).oob_score_ == trials.score.max()
    best.save(tmp_path / "best")
    assert (load(tmp_path / "best").predict(X) == best.predict(X)).all()


def test_a_seed_repeats_a_search_past_its_random_start(device):
    _, expected = tune(forest(n_jobs=1), X, Y, SPACE, n_trials=14)
    _, found = tune(forest(device=device), X, Y, SPACE, n_trials=14)
    pd.testing.assert_frame_equal(outcome(found), outcome(expected))
    _, other = tune(forest(random_state=1), X, Y, SPACE, n_trials=2)
    assert other.max_features.tolist() != found.max_features[:2].tolist()


def test_an_unseeded_search_gives_its_seed_to_the_best_estimator():
    best, _ = tune(forest(random_state=None), X, Y, SPACE, n_trials=2)
    assert_is_a_plain_fit(best)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_no_trial_is_affected_by_the_table_of_the_one_before(device, weights):
    given = {"validation": HELD, "scoring": "neg_log_loss", "sample_weight": weights}
    _, trials = tune(forest(device=device), X, Y, in_turn(TABLE_CHANGES), **given)
    expected = plain_scores(forest(), TABLE_CHANGES, X, Y, weights, HELD, "neg_log_loss")
    assert trials.score.tolist() == expected


def test_a_criterion_gets_its_own_target_scale_and_domain(device):
    y = np.exp(table(n_classes=0)[1]) + 100
    settings = [{"criterion": name} for name in ("squared_error", "poisson", "gamma")]
    model = forest(RandomForestRegressor, device=device)
    _, trials = tune(model, X, y, in_turn(settings), validation=(X, y))
    assert trials.score.tolist() == plain_scores(model, settings, X, y, None, (X, y), "r2")
    with pytest.warns(UserWarning, match="Some trials failed.*needs y that is positive"):
        _, trials = tune(model, X, y - y.min(), in_turn(settings))
    assert trials.state.tolist() == ["finished", "finished", "failed"]


def test_rows_are_surveyed_and_binned_once(monkeypatch):
    surveys = count_calls(monkeypatch, passes, "survey_bundle")
    binnings = count_calls(monkeypatch, passes, "bin_whole_table")
    space = SPACE | {"max_samples": (0.3, 1.0), "class_weight": [None, "balanced"]}
    tune(forest(), X, Y, space, n_trials=6)
    assert (len(surveys), len(binnings)) == (1, 1)
    tune(forest(), X, Y, {"n_bins": [8, 16]})
    assert (len(surveys), len(binnings)) == (2, 3)


@pytest.mark.parametrize("kind", ["frame", "sparse", "lazy", "outputs"])
def test_a_search_takes_what_fit_takes(kind):
    rows, y = {
        "frame": lambda: (
            pd.DataFrame(X).add_prefix("x").assign(t=list("ab") * 300),
            Y.astype(str),
        ),
        "sparse": lambda: (scipy.sparse.csr_array(X), Y),
        "lazy": lambda: (da.from_array(X, ((250, 0, 350), 6)), Y),
        "outputs": lambda: (X, np.column_stack([Y, Y > 0])),
    }[kind]()
    best, trials = tune(forest(), rows, y, SPACE, n_trials=3, validation=(rows, y, WEIGHTS))
    assert_is_a_plain_fit(best, rows, y)
    assert best.score(rows, y, WEIGHTS) == trials.score.max()


@pytest.mark.gpu
def test_a_search_takes_rows_on_the_gpu():
    import cupy

    rows = cupy.asarray(X), cupy.asarray(Y)
    space, model = in_turn(TABLE_CHANGES), forest(n_estimators=2_000, max_depth=3)
    _, expected = tune(model, X, Y, space, validation=(X, Y))
    _, found = tune(model.set_params(device="cuda"), *rows, space, validation=rows)
    assert found.score.tolist() == expected.score.tolist()


@pytest.mark.parametrize("scoring", ["roc_auc", "f1", "neg_brier_score"])
def test_out_of_bag_scores_are_scikit_learns_of_the_weighted_rows_that_have_a_vote(scoring):
    y, model = (Y > 0).astype(int), forest(n_estimators=5, oob_score=True)
    best, trials = tune(model, X, y, SPACE, n_trials=2, scoring=scoring, sample_weight=WEIGHTS)
    shares = best.oob_decision_function_[:, 1]
    voted = ~np.isnan(shares)
    assert not voted.all()
    metric, given, sign = {
        "roc_auc": (metrics.roc_auc_score, shares, 1),
        "f1": (metrics.f1_score, shares > 0.5, 1),
        "neg_brier_score": (metrics.brier_score_loss, shares, -1),
    }[scoring]
    expected = sign * metric(y[voted], given[voted], sample_weight=WEIGHTS[voted])
    assert trials.score.max() == pytest.approx(expected, rel=1e-12)


def test_a_scoring_that_takes_no_weights_says_so():
    model = forest(RandomForestRegressor)
    given = {"scoring": "neg_max_error", "validation": (X, Y, WEIGHTS), "n_trials": 2}
    with pytest.warns(UserWarning, match="takes no weights"):
        best, trials = tune(model, X, Y, SPACE, **given)
    assert trials.score.max() == -metrics.max_error(Y, best.predict(X))


def test_predictions_that_a_scorer_refuses_fail_their_trial_alone():
    space = in_turn([{"max_depth": None}, {"max_depth": 1}])
    with pytest.warns(UserWarning, match="Some trials failed.*strictly positive"):
        _, trials = tune(
            forest(RandomForestRegressor), X, Y, space, scoring="neg_mean_poisson_deviance"
        )
    assert trials.state.tolist() == ["failed", "finished"]


def test_a_scoring_that_cannot_suit_the_target_ends_the_search_at_its_first_trial(monkeypatch):
    growths = count_calls(monkeypatch, steps, "grow")
    with pytest.raises(ValueError, match="scoring='f1' cannot score this target"):
        tune(forest(), X, Y, SPACE, scoring="f1")
    assert len(growths) == 1


def test_trials_whose_forests_are_over_max_memory_are_marked(device):
    best, trials = tune(forest(device=device), X, Y, TOO_LARGE, max_memory="20MB")
    large = trials.n_estimators > 5
    assert trials.state[large].tolist() == ["over max_memory"] * 2
    assert trials.error[large].str.contains("1000000 such trees.*max_memory is 19.07 MiB").all()
    assert trials.score.isna().tolist() == large.tolist()
    assert trials.peak_bytes[~large].between(X.size, 20e6).all()
    assert (best.n_estimators, best.max_memory) == (5, None)
    assert_is_a_plain_fit(best)


def test_a_forest_may_take_max_memory_to_the_byte():
    model, space = forest(n_estimators=300), {"max_depth": [None]}
    _, trials = tune(model, X, Y, space)
    size = int(trials.forest_bytes[0])
    assert tune(model, X, Y, space, max_memory=size)[1].peak_bytes[0] == size
    with pytest.raises(MemoryLimitError, match="No trial finished"):
        tune(model.set_params(max_memory=size - 1), X, Y, space)


def test_a_trial_is_refused_for_its_device_memory_just_when_a_fit_would_be():
    rows, model = table(20_000, 6, 40), forest(n_estimators=2, max_depth=2, n_jobs=1)
    settings = [{"max_samples": 100}, {"max_samples": None, "max_features": 6}, {"max_samples": 90}]
    settings = [{"max_features": 1} | own for own in settings]
    peaks = tune(model, *rows, in_turn(settings))[1].peak_bytes
    assert peaks[0] > rows[0].size
    assert peaks[2] <= peaks[0] < peaks[1] - 2 * rows[0].size
    limit = (
        int(peaks[0]) + rows[0].size // 2
    )  # too little for the table twice, or for six histograms
    with pytest.raises(MemoryLimitError):
        clone(model).set_params(max_memory=limit, **settings[1]).fit(*rows)
    _, trials = tune(model, *rows, in_turn(settings), max_memory=limit)
    assert trials.state.tolist() == ["finished", "over max_memory", "finished"]


def test_only_the_best_forest_is_kept():
    def n_forests():
        gc.collect()
        return sum(type(thing) is Forest for thing in gc.get_objects())

    def space(trial):
        counts.append(n_forests() - before)
        return {"max_depth": [1, 6, 2, 3][trial.number]}

    before, counts = n_forests(), []
    tune(forest(), X, Y, space, n_trials=4, validation=HELD)
    assert counts == [0, 1, 1, 1]


def test_max_time_drops_the_trial_in_hand_and_returns_the_best_so_far():
    def space(trial):
        if trial.number == 2:
            run_out_of_time()
        return {"max_depth": trial.number + 1}

    best, trials = tune(forest(), X, Y, space, n_trials=None, max_time=LONG_LIMIT)
    assert trials.state.tolist() == ["finished", "finished", "over max_time"]
    assert_is_a_plain_fit(best)


def test_max_time_with_no_finished_trial_is_an_error(gate):
    gate.close()
    with pytest.raises(TimeLimitError, match="before a trial was finished"):
        tune(forest(), X, Y, SPACE, max_time=0.3)


def test_a_small_space_is_tried_once_each_and_keeps_its_values_apart():
    space = {"max_features": [1, 1.0, "sqrt"], "min_samples_leaf": (1, 2)}
    _, trials = tune(forest(), X, Y, space, n_trials=50)
    tried = sorted(map(repr, zip(trials.max_features, trials.min_samples_leaf, strict=True)))
    assert tried == sorted(repr((one, n)) for one in (1, 1.0, "sqrt") for n in (1, 2))


def test_fractions_that_give_as_many_features_are_tried_once():
    _, trials = tune(forest(), X, Y, {"max_features": (0.2, 0.65)})
    assert sorted(int(6 * share) for share in trials.max_features) == [1, 2, 3]


def test_optunas_distributions_are_kept_to():
    space = {
        "max_depth": optuna.distributions.IntDistribution(2, 10, step=4),
        "criterion": optuna.distributions.CategoricalDistribution(["gini", "entropy"]),
        "max_samples": optuna.distributions.FloatDistribution(0.5, 1.0, step=0.5),
    }
    _, trials = tune(forest(n_estimators=3), X, Y, space)
    assert len(trials) == 12
    assert (set(trials.max_depth), set(trials.max_samples)) == ({2, 6, 10}, {0.5, 1.0})


def test_a_combination_that_no_fit_takes_fails_alone():
    space = {"bootstrap": [False, True], "max_samples": [None, 0.5]}
    with pytest.warns(UserWarning, match="max_samples needs bootstrap"):
        best, trials = tune(forest(ExtraTreesClassifier), X, Y, space, validation=HELD)
    failed = trials[trials.state == "failed"]
    assert (len(trials), [*failed.bootstrap], [*failed.max_samples]) == (4, [False], [0.5])
    assert_is_a_plain_fit(best)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"space": {}}, "no parameter"),
        ({"space": [1]}, "must be a dict"),
        ({"space": {"max_dept": [1]}}, "Did you mean max_depth"),
        ({"space": {"device": ["cpu"]}}, "cannot be searched"),
        ({"space": {"max_depth": 3}}, "must be a list of choices"),
        ({"space": {"max_depth": []}}, "must be a list of choices"),
        ({"space": {"max_depth": (2, 4, 8)}}, "must be a list of choices"),
        ({"space": {"max_depth": (9, 2)}}, "above its end"),
        ({"space": {"max_depth": (0, 2)}}, "max_depth must be"),
        ({"space": {"max_depth": (1.0, 2.0)}}, "max_depth must be"),
        ({"space": {"min_impurity_decrease": (0, 0.1, "log")}}, "start above 0"),
        ({"space": {"criterion": ["gini", "guinea"]}}, "not 'guinea'"),
        ({"space": {"bootstrap": [True, False]}}, "needs validation data"),
        ({"space": lambda trial: {"depth": 1}}, "does not have"),
        ({"space": lambda trial: 0.5}, "must return a dict"),
        ({"estimator": ScikitForest()}, "one of distrf's forests"),
        ({"estimator": forest(ExtraTreesClassifier)}, "needs validation data"),
        ({"estimator": forest(warm_start=True)}, "cannot take warm_start"),
        ({"estimator": forest(checkpoint="unused")}, "cannot take checkpoint"),
        ({"n_trials": 0}, "n_trials must be"),
        ({"n_trials": None}, "never end"),
        ({"max_time": -1}, "max_time must be"),
        ({"max_memory": "much"}, "max_memory must be"),
        ({"scoring": "acuracy"}, "Did you mean accuracy"),
        ({"scoring": ["accuracy"]}, "one name or one scorer"),
        ({"scoring": metrics.accuracy_score}, "make_scorer"),
        ({"validation": X}, r"must be \(X, y\)"),
        ({"validation": (X[:, :3], Y)}, "has 3 columns"),
        ({"validation": (X[:0], Y[:0])}, "has no rows"),
    ],
)
def test_a_mistake_is_refused_before_any_row_is_read(monkeypatch, mistake, message):
    surveys = count_calls(monkeypatch, passes, "survey_bundle")
    with pytest.raises((TypeError, ValueError), match=message):
        tune(**{"estimator": forest(), "X": X, "y": Y, "space": SPACE} | mistake)
    assert not surveys


def test_bad_rows_end_the_search():
    bad = np.where(Y == 0, np.nan, Y)
    with pytest.raises(ValueError, match=r"^Input y contains a missing"):
        tune(forest(), X, bad, SPACE)
    with pytest.raises(ValueError, match=r"^In the validation data: Input y contains a missing"):
        tune(forest(), X, Y, SPACE, validation=(X, bad))


def test_a_missing_optuna_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r"Install distrf with its tune extra\."):
        tune(forest(), X, Y, SPACE)


def test_optuna_says_nothing_and_keeps_its_verbosity(monkeypatch):
    def space(trial):
        name = trial.suggest_categorical("limit", ["max_depth", "min_samples_leaf"])
        return {name: trial.suggest_int(name, 1, 30)}

    heard = logging.handlers.BufferingHandler(100)  # a running LocalCluster silences caplog's
    monkeypatch.setattr(logging.getLogger("optuna"), "handlers", [heard])
    _, trials = tune(forest(n_estimators=3), X, Y, space, n_trials=14)
    assert not heard.buffer
    assert None in trials.max_depth.tolist()
    optuna.create_study()
    assert len(heard.buffer) == 1
