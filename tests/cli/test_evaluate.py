"""`distrf evaluate`."""

import numpy as np
import pytest
from sklearn import metrics

import distrf
from tests.cli.tables import AMOUNTS, LABELS, ROWS
from tests.problems import FEATURES

pytestmark = pytest.mark.usefixtures("tables")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_metrics_are_scikit_learns(run, n_classes):
    rows = ROWS[ROWS["count"] < n_classes].assign(w=lambda rows: rows["count"] + 1.0)
    model = distrf.RandomForestClassifier(30, min_samples_leaf=20, random_state=0)
    model.fit(rows[FEATURES][:200], rows.label[:200]).save("model")
    rows.to_parquet("rows.parquet")
    shares, weighted = model.predict_proba(rows[FEATURES]), {"sample_weight": rows.w}
    areas = [
        metrics.roc_auc_score(rows["count"] == at, shares[:, at], **weighted)
        for at in range(n_classes)
    ]
    assert run.json("evaluate model rows.parquet --weight w") == pytest.approx(
        {
            "rows": len(rows),
            "accuracy": model.score(rows[FEATURES], rows.label, rows.w),
            "auc": np.mean(areas),
            "log_loss": metrics.log_loss(rows.label, shares, **weighted),
        }
    )


def test_a_regressors_metrics_are_scikit_learns_on_a_cluster_too(run, client):
    run(AMOUNTS)
    pair = ROWS.amount, distrf.load("model").predict(ROWS[FEATURES])
    scores = run.json(f"evaluate model amounts.parquet --scheduler {client.scheduler.address}")
    assert scores == pytest.approx(
        {
            "rows": 600,
            "r2": metrics.r2_score(*pair),
            "rmse": metrics.root_mean_squared_error(*pair),
            "mae": metrics.mean_absolute_error(*pair),
        }
    )


def test_a_class_that_training_did_not_see_is_wrong_and_one_class_has_no_auc(run):
    run(LABELS)
    ROWS.assign(label="new").to_parquet("new.parquet")
    scores = run.json("evaluate model new.parquet")
    assert (scores["accuracy"], scores["auc"]) == (0, None)
    assert "600 rows have a 'label' that training did not see" in run.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("labels.parquet", "pass --target"),
        ("counts --target count", "the model's classes are such as 'x'"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(run, arguments, message):
    distrf.RandomForestClassifier(1).fit(ROWS[FEATURES], ROWS.label.to_numpy()).save("unnamed")
    assert message in run.refuses(f"evaluate unnamed {arguments}")
