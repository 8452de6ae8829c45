"""A workflow runs from a spec, which comes back whole from JSON."""

import pandas as pd
import pytest

import distrf
from distrf.files.options import TextOptions
from distrf.workflows import evaluate, export, predict, specs, train, tune
from tests.problems import FEATURES, customers, fingerprint


def through_json(spec):
    copy = specs.from_json(specs.to_json(spec))
    assert copy == spec
    return copy


@pytest.fixture
def problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers().to_csv("rows.csv", sep=";", index=False, float_format="%.17g")
    parameters = {"n_estimators": 8, "class_weight": {"0": 2.0}}
    return specs.Problem(
        "rows.csv",
        ["count"],
        "classification",
        ["label", "amount"],
        text=TextOptions(delimiter=";"),
        parameters=parameters,
    )


def test_a_model_is_trained_evaluated_used_and_exported_from_specs(problem):
    rows = customers()
    summary = train.run(through_json(specs.TrainSpec(problem, "model", verbose=False)))
    expected = fingerprint(
        distrf.RandomForestClassifier, rows[FEATURES], rows["count"], class_weight={0: 2}
    )
    assert summary["fingerprint"] == expected

    scores = evaluate.run(through_json(specs.EvaluateSpec("model", "rows.csv")))
    assert scores == distrf.evaluate("model", rows, rows["count"])

    done = predict.run(through_json(specs.PredictSpec("model", "rows.csv", "out.csv", ["count"])))
    written = pd.read_csv("out.csv")
    assert done == {"rows": len(rows), "output": "out.csv"}
    assert (written.prediction == written["count"]).mean() == scores["accuracy"]

    pytest.importorskip("onnx")
    done = export.run(through_json(specs.ExportSpec("model", "model.onnx")))
    assert (done["format"], done["encoded_columns"]) == ("onnx", ["'city'"])


@pytest.mark.filterwarnings("ignore:.*drawn by every tree")
def test_a_search_runs_from_a_spec(problem):
    pytest.importorskip("optuna")
    space = {"max_depth": {"range": [2, 3]}, "max_features": [1, 1.0]}
    summary, trials = tune.run(through_json(specs.TuneSpec(problem, "best", space)))
    assert len(trials) == 4
    assert distrf.load("best").max_depth == summary["parameters"]["max_depth"]
