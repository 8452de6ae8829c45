"""`distrf.evaluate` gives scikit-learn's scores, for any input and wherever it runs."""

import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.exceptions import NotFittedError

import distrf
from tests.problems import FEATURES, customers, table

ROWS = customers()
SEEN, UNSEEN = ROWS[:400], ROWS[400:]
WEIGHTS = np.arange(len(UNSEEN)) % 3 + 0.5


@pytest.fixture(scope="module")
def classifier():
    return distrf.RandomForestClassifier(8, random_state=0).fit(SEEN[FEATURES], SEEN.label)


def test_a_classifiers_scores_are_scikit_learns(classifier):
    shares, given = classifier.predict_proba(UNSEEN[FEATURES]), {"sample_weight": WEIGHTS}
    own = shares[np.arange(len(UNSEEN)), UNSEEN["count"]]
    assert distrf.evaluate(classifier, UNSEEN[FEATURES], UNSEEN.label, WEIGHTS) == pytest.approx(
        {
            "rows": len(UNSEEN),
            "accuracy": classifier.score(UNSEEN[FEATURES], UNSEEN.label, **given),
            "auc": metrics.roc_auc_score(UNSEEN.label, shares, multi_class="ovr", **given),
            "log_loss": np.average(-np.log(own.clip(1e-15)), weights=WEIGHTS),
        }
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_regressors_scores_are_scikit_learns(container, device):
    X, y = table(n_classes=0)
    X[X < 0] = 0
    model = distrf.ExtraTreesRegressor(4, max_depth=3, device=device).fit(X, y)
    predicted = model.predict(X)
    assert distrf.evaluate(model, container(X), y) == pytest.approx(
        {
            "rows": len(y),
            "r2": metrics.r2_score(y, predicted),
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
        }
    )


def test_features_are_matched_by_name_here_and_on_a_cluster(classifier, client):
    expected = distrf.evaluate(classifier, UNSEEN[FEATURES], UNSEEN.label)
    reordered = UNSEEN[UNSEEN.columns[::-1]]
    for rows in (reordered, dd.from_pandas(reordered, 4)):
        assert distrf.evaluate(classifier, rows, rows.label) == expected
    with pytest.raises(ValueError, match="now missing:\n- city"):
        distrf.evaluate(classifier, UNSEEN[FEATURES[:-1]], UNSEEN.label)


def test_it_gives_the_commands_warnings(classifier):
    drifted = UNSEEN.assign(city="Rome", label=UNSEEN.label.replace("z", "new"))
    with pytest.warns(UserWarning, match="did not see") as caught:
        distrf.evaluate(classifier, drifted, drifted.label)
    assert ["'Rome'" in str(own.message) for own in caught] == [True, False]
    assert "have a 'label' that" in str(caught[1].message)


def test_what_cannot_be_scored_is_refused(classifier):
    X, y = UNSEEN[FEATURES], UNSEEN.label
    with pytest.raises(NotFittedError):
        distrf.evaluate(distrf.compat.RandomForestClassifier(), X, y)
    with pytest.raises(TypeError, match="one of distrf's forests"):
        distrf.evaluate(object(), X, y)
    for arguments, message in (
        ((X[:0], y[:0]), "no rows"),
        ((X, y.mask(y == "x")), "missing value"),
        ((X, UNSEEN["count"]), "Column 'count' has values such as"),
        ((X, UNSEEN[["label", "city"]]), "2 column"),
        ((X, y, 0 * WEIGHTS), "not all 0"),
    ):
        with pytest.raises(ValueError, match=message):
            distrf.evaluate(classifier, *arguments)
