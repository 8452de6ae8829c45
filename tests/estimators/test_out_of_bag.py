"""Out-of-bag predictions and scores."""

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

from distrf import (
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests import reference
from tests.problems import table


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
