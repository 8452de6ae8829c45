"""`distrf predict --explain`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distrf import RandomForestClassifier, RandomForestRegressor
from tests.problems import FEATURES, customers

ROWS = customers(9_000).replace({"city": {"Oslo": "=Oslo"}})
X = ROWS[FEATURES]


@pytest.fixture
def saved(run):
    def save(kind, y):
        ROWS.to_parquet("rows.parquet")
        model = kind(3, max_depth=5, random_state=0, device="cpu").fit(X, y)
        model.save("model")
        return model

    return save


@pytest.mark.parametrize("on_cluster", [False, True])
def test_reasons_are_the_largest_contributions_to_the_predicted_class(
    run, saved, on_cluster, request
):
    model = saved(RandomForestClassifier, ROWS.label)
    where = (
        f"--scheduler {request.getfixturevalue('client').scheduler.address}" if on_cluster else ""
    )
    here = Path.cwd()
    run(f"predict model {here}/rows.parquet --output {here}/out --explain 2 --plot why.svg {where}")
    found, values = pd.read_parquet("out"), model.explain(X).values
    values = values[np.arange(len(X)), :, model.predict_proba(X).argmax(axis=1)]
    assert len(found.columns) == 1 + 2 * 3
    for rank, columns in enumerate(np.argsort(-abs(values), kind="stable").T[:2], 1):
        names, texts, amounts = found.filter(like=f"reason_{rank}_").to_numpy().T
        assert names.tolist() == [FEATURES[at] for at in columns]
        assert amounts.tolist() == values[np.arange(len(X)), columns].tolist()
        is_city, is_a = names == "city", names == "a"
        assert texts[is_city].tolist() == X.city[is_city].tolist() != []
        np.testing.assert_array_equal(texts[is_a].astype(np.float32), X.a[is_a])
    assert "Reasons for 9,000 rows" in Path("why.svg").read_text()


def test_each_output_has_reasons_for_at_most_every_column_and_text_stays_text(run, saved):
    model = saved(RandomForestRegressor, ROWS[["amount", "count"]])
    run("predict model rows.parquet --output out.csv --explain 99")
    found = pd.read_csv("out.csv")
    amounts = found.filter(regex=r"reason_1_\d_contribution")
    assert amounts.shape[1] == len(FEATURES)
    base = model.explain(X[:1]).base_values[0, 1]
    np.testing.assert_allclose(amounts.sum(axis=1) + base, found.prediction_1, 0, 1e-9)
    assert "'=Oslo" in set(found.reason_1_1_value) | set(found.reason_1_2_value)


def test_a_plot_needs_reasons_and_a_known_format(run, saved):
    saved(RandomForestRegressor, ROWS.amount)
    line = "predict model rows.parquet --output out.csv"
    assert "needs --explain" in run.fails(f"{line} --plot why.png")
    assert "must end in" in run.fails(f"{line} --plot why.gif --explain 1")
    assert not Path("out.csv").exists()
