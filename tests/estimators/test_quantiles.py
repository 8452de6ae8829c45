"""A regressor's quantiles."""

import numpy as np
import pytest

from distrf import (
    RandomForestRegressor,
)
from tests import reference
from tests.problems import split, table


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
