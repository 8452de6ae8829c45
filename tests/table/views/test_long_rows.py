"""Long partitions are encoded ahead, on the threads that read them, and still get their views."""

from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from distrf.cluster.dask_internals import expressions
from distrf.table.frame import LONG_ROWS
from tests.table.views.tables import estimator_for, kinds_of, sales, with_unseen

X, Y = sales(2 * LONG_ROWS)
NEW = with_unseen(X, len(X))


@pytest.fixture(scope="module", params=[False, True], ids=["own views", "added views"])
def model(request):
    fitted = estimator_for(Y, 2, max_depth=5, quantiles=True, category_views=request.param)
    assert "mean" in kinds_of(fitted.fit(X, Y))[0]
    return fitted


def in_short_runs(method):
    return np.concatenate([method(NEW[at : at + 2000]) for at in range(0, len(NEW), 2000)])


def test_rows_in_memory_are_predicted_as_short_runs_are(model):
    for rows in (NEW, pa.Table.from_pandas(NEW), dd.from_pandas(NEW, 2)):
        np.testing.assert_array_equal(model.predict(rows), in_short_runs(model.predict))


def test_bundles_of_files_are_predicted_as_short_runs_are(model, client, tmp_path, monkeypatch):
    in_bundles = mock.Mock(wraps=expressions.in_bundles)
    monkeypatch.setattr(expressions, "in_bundles", in_bundles)
    monkeypatch.setattr(model, "n_jobs", 2)
    dd.from_pandas(NEW, 2).to_parquet(tmp_path)
    with client.as_current():
        found = model.predict(dd.read_parquet(tmp_path)).compute()
    assert in_bundles.called
    np.testing.assert_array_equal(found, in_short_runs(model.predict))


@pytest.mark.parametrize("output", ["scored.parquet", "scored/"])
def test_the_commands_predict_and_explain_as_short_runs_do(model, run, output):
    model.save("model")
    NEW.assign(y=Y).to_parquet("rows.parquet")
    run(f"predict model rows.parquet --output {output} --quantiles 0.5 --explain 1")
    scored, expected = pd.read_parquet(output), in_short_runs(model.predict)
    np.testing.assert_array_equal(scored.prediction, expected)
    medians = in_short_runs(lambda rows: model.predict_quantiles(rows, [0.5]))
    np.testing.assert_array_equal(scored[["quantile_0.5"]], medians)
    strongest = in_short_runs(lambda rows: np.abs(model.explain(rows).values).max(axis=1))
    np.testing.assert_allclose(scored.reason_1_contribution.abs(), strongest)
    r2 = run.json("evaluate model rows.parquet --target y")["r2"]
    assert r2 == pytest.approx(1 - np.mean((expected - Y) ** 2) / np.var(Y))
