"""Views, and the trees that grow on them, equal the reference's."""

import numpy as np
import pytest

from distrf.table import rows as table_rows
from tests import reference
from tests.engines.test_reference import assert_equal_forests
from tests.reference import hashing
from tests.reference.importance import importances
from tests.table.views.tables import estimator_for, kinds_of, sales, with_unseen

pytestmark = pytest.mark.filterwarnings("ignore:.* rows were drawn by every tree")

CASES = {  # classes, outputs, and parameters
    "values": (0, 1, {}),
    "two classes": (2, 1, {"category_views": True}),
    "many classes": (7, 1, {"category_views": True}),
    "two values": (0, 2, {"category_views": True, "n_bins": 20}),
    "two labels": (3, 2, {"n_bins": 2}),
}


def compare(X, y, weights, device, **parameters):
    parameters = {"random_state": 5, "max_features": 2, "max_depth": 4} | parameters
    model = estimator_for(y, 2, **parameters, oob_score=True, device=device).fit(X, y, weights)
    expected = reference.fit(X, y, weights, n_estimators=2, criterion=model.criterion, **parameters)
    features = expected.categories.features
    assert [own for some in kinds_of(model) for own in some] == [
        features[at].kind for at in sorted(features) if features[at].kind != "code"
    ]
    assert_equal_forests(model.forest_, expected)

    new = with_unseen(X)
    assert model.apply(new).tolist() == expected.leaves(new).tolist()
    added = model.encode_for_export(new).to_numpy()[:, X.shape[1] :]
    np.testing.assert_array_equal(added, expected.features(new)[:, X.shape[1] :])

    is_out = np.transpose(expected.counts) == 0
    scored = is_out.any(axis=1)
    totals = (expected.leaf_values(X, "out_of_bag") * is_out[:, :, None]).sum(axis=1)
    found = getattr(model, model._out_of_bag_attribute)
    found = np.moveaxis(found, 1, -1).reshape(len(X), -1) if found.ndim > 1 else found[:, None]
    np.testing.assert_allclose(
        found[scored], totals[scored] / is_out[scored].sum(axis=1)[:, None], atol=1e-7
    )
    return model


@pytest.mark.parametrize("is_weighted", [False, True], ids=["", "weighted"])
@pytest.mark.parametrize("case", CASES)
def test_views_equal_the_reference(case, is_weighted, device):
    n_classes, n_outputs, parameters = CASES[case]
    X, y = sales(900, n_classes, n_outputs)
    weights = np.arange(len(X)) % 23 / 7 if is_weighted else None
    own, added = kinds_of(compare(X, y, weights, device, **parameters))
    assert own[0] == ("likeliest" if n_classes > 2 else "mean")
    assert own[-1] == "name"
    assert ({"name", "count", "mean"} <= set(added)) == parameters.get("category_views", False)


def test_a_table_larger_than_its_sample_gets_the_reference_views(device, monkeypatch):
    def sample(n_rows, _n_features):
        strata = [(at * n_rows // 300, (at + 1) * n_rows // 300) for at in range(300)]
        return [
            start + hashing.mix(1, at) % (stop - start) for at, (start, stop) in enumerate(strata)
        ]

    monkeypatch.setattr(table_rows, "SAMPLE_ROWS", (300, 300))
    monkeypatch.setattr(hashing, "sample", sample)
    X, y = sales(1200)
    X.loc[[7, 8], "item"] = "i1_"  # rare, and between other levels
    model = compare(X, y, np.arange(len(X)) % 19 * 1.0, device, category_views=True)
    assert kinds_of(model)[0] == ["mean", "order", "name"]
    assert model.forest_.schema.views.pairs
    assert model.forest_.schema.bins.counts[2] == 5


def test_a_swapped_column_takes_all_its_views_along(device):
    X, y = sales(900, 0, 1)
    options = {"random_state": 5, "max_features": 4, "max_depth": 5, "category_views": True}
    model = estimator_for(y, 2, **options, oob_importance=True, device=device).fit(X, y)
    assert any(len(view.group) == 2 for view in model.forest_.schema.views.added)
    expected = reference.fit(X, y, n_estimators=2, criterion=model.criterion, **options)
    by_tree = importances(expected, X, y, 5)
    np.testing.assert_allclose(model.oob_importances_, by_tree.mean(axis=0), atol=1e-7)
