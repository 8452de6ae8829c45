"""A warm start adds the trees that one fit would have grown."""

import numpy as np
import pytest

from distrf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.problems import table

ALL = [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]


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
