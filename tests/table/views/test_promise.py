"""Views are the same for any container, partitioning, device, cluster and tier."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from distrf.cluster import reading
from distrf.table import finishing
from distrf.table.views import tally
from distrf.training import bundle, runner
from tests.clusters import assert_nothing_is_left
from tests.streaming import LIMIT, held, streamed_at_random
from tests.table.views.tables import estimator_for, kinds_of, sales

pytestmark = pytest.mark.filterwarnings("ignore:.* rows were drawn by every tree")

FOREST = {"category_views": True, "oob_score": True, "max_depth": 6}


def outcome(X, y, weights=None, **parameters):
    model = estimator_for(y, **FOREST | parameters).fit(X, y, weights)
    assert all(kinds_of(model))
    return model.forest_.fingerprint(), model.oob_score_


@pytest.mark.parametrize("n_classes", [0, 5])
def test_containers_and_partitions_give_one_forest(n_classes, device, monkeypatch):
    X, y = sales(20_000, n_classes)
    weights = np.arange(len(X)) % 5 / 3
    expected = outcome(X, y, weights)
    monkeypatch.setattr(finishing, "TALLIED_ROWS", 700)
    reversed_levels = {
        name: pd.CategoricalDtype(sorted(X[name].dropna().unique())[::-1])
        for name in ("shop", "clerk")
    }
    for rows in (
        X.astype(reversed_levels),
        pa.Table.from_pandas(X),
        *(dd.from_pandas(X, n) for n in (2, 9)),
    ):
        assert outcome(rows, y, weights, device=device) == expected


def coded_sales():
    X, y = sales(3000)
    codes = X.drop(columns="x").apply(lambda column: column.str[1:].astype(float))
    return np.column_stack([codes, X.x]), y, {"categorical_features": [0, 1, 2, 3]}


def test_matrices_of_codes_give_one_forest(device):
    X, y, chosen = coded_sales()
    expected, forms = (
        outcome(X, y, **chosen),
        [scipy.sparse.csr_array(X), da.from_array(X, (700, -1))],
    )
    if device == "cuda":
        cupy = pytest.importorskip("cupy")
        forms += [cupy.asarray(X)]
        assert outcome(forms[-1], cupy.asarray(y), device=device, **chosen) == expected
    model = estimator_for(y, **FOREST, **chosen, device=device).fit(X, y)
    for rows in forms:
        assert outcome(rows, y, device=device, **chosen) == expected
        predicted = model.predict(rows)
        predicted = predicted.compute() if isinstance(predicted, da.Array) else predicted
        assert predicted.tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("max_memory", [None, LIMIT], ids=["copied", "spread"])
@pytest.mark.parametrize("lazy", [True, False], ids=["lazy", "in memory"])
def test_a_cluster_gives_the_same(client, lazy, max_memory, monkeypatch):
    monkeypatch.setattr(reading, "MERGED_AT_ONCE", 2)
    X, y = sales(30_000)
    model = estimator_for(y, 3, **FOREST, client=client, max_memory=max_memory)
    model.fit(dd.from_pandas(X, 7) if lazy else X, y)
    assert (held(model) == {"device"}) == (max_memory is None)
    assert sum(worker.trees for worker in model.fit_report_.workers) == 3
    assert (model.forest_.fingerprint(), model.oob_score_) == outcome(X, y, n_trees=3)
    assert_nothing_is_left(client)


@pytest.mark.parametrize("seed", range(3))
def test_a_streamed_table_gives_the_same(seed, device):
    X, y = sales(2000, n_classes=3 * (seed % 2))
    parameters = {"row_groups": 1 + seed // 2, "max_leaf_nodes": 9}
    with streamed_at_random(seed, len(X)):
        found = outcome(X, y, device=device, **parameters)
    assert found == outcome(X, y, **parameters)


def test_a_pair_past_its_limit_is_dropped_for_any_partitioning(monkeypatch):
    X, y = sales(3000)
    with_pairs = outcome(X, y)
    monkeypatch.setattr(tally, "MOST_PAIR_KEYS", 1000)
    assert outcome(X, y) == outcome(dd.from_pandas(X, 6), y) != with_pairs


@pytest.mark.parametrize(("is_cached", "passes"), [(True, 1), (False, 3)])
def test_views_read_again_only_the_rows_that_were_not_kept(is_cached, passes, monkeypatch):
    room = bundle.MOST_CACHE_BYTES * is_cached
    monkeypatch.setattr(runner, "cache_bytes", lambda _limit: room)
    X, y, chosen = coded_sales()
    assert (
        estimator_for(y, **chosen).fit(da.from_array(X, (700, -1)), y).fit_report_.passes == passes
    )
