"""`distrf train`."""

import decimal
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrf
from distrf.estimators.base import BaseForest
from tests.cli.tables import AMOUNTS, LABELS, ROWS
from tests.commands import start
from tests.problems import FEATURES, fingerprint

pytestmark = pytest.mark.usefixtures("tables")


def classifier(rows=ROWS, features=FEATURES, **parameters):
    return fingerprint(distrf.RandomForestClassifier, rows[features], rows.label, **parameters)


def test_the_summary_names_the_device_the_scores_and_the_top_features(run):
    said = run(f"{LABELS} --device cpu --oob-score --holdout 0.25")
    model = distrf.load("model")
    assert "local: 8 trees on cpu" in said
    assert f"out of bag    accuracy {model.oob_score_:#.4g}" in said
    assert "holdout       accuracy" in said
    assert f"top features  {FEATURES[model.feature_importances_.argmax()]} " in said
    assert "8/8 trees" in run.err


def test_a_folder_gives_the_same_forest_on_a_running_cluster(run, client):
    line = "train counts --target count --task regression --output model --n-estimators 8"
    summary = run.json(f"{line} --scheduler {client.scheduler.address}")
    assert len(summary["workers"]) == 3
    expected = fingerprint(distrf.RandomForestRegressor, ROWS[FEATURES], ROWS["count"])
    assert summary["fingerprint"] == expected


def test_workers_starts_a_local_cluster(tmp_path):
    process = start(
        f"{LABELS} --workers 2 --device cpu --json", cwd=tmp_path, stdout=subprocess.PIPE
    )
    summary = json.loads(process.communicate()[0])
    assert summary["fingerprint"] == classifier()
    assert {worker["address"][:15] for worker in summary["workers"]} == {"tcp://127.0.0.1"}


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ("--criterion entropy --max-depth 3", {"criterion": "entropy", "max_depth": 3}),
        ("--max-features 0.5 --max-samples 200", {"max_features": 0.5, "max_samples": 200}),
        ("--max-features all --no-bootstrap", {"max_features": None, "bootstrap": False}),
        ("--min-samples-leaf 0.02 --n-bins 16", {"min_samples_leaf": 0.02, "n_bins": 16}),
        ("--class-weight x=5 --random-state 3", {"class_weight": {"x": 5}, "random_state": 3}),
        ("--class-weight balanced --row-groups 2", {"class_weight": "balanced", "row_groups": 2}),
    ],
)
def test_flags_are_the_estimators_parameters(run, flags, parameters):
    assert run.json(f"{LABELS} {flags}")["fingerprint"] == classifier(**parameters) != classifier()


def test_every_parameter_that_a_command_can_give_has_a_flag(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    said = run("train --help")
    names = {*distrf.RandomForestClassifier().get_params(), "quantiles"}
    names -= {"client", "verbose"}
    assert [name for name in names if f"--{name.replace('_', '-')}" not in said] == []


def test_extra_trees_and_several_targets(run):
    ROWS.to_parquet("all.parquet")
    line = "train all.parquet --target amount --target count --task regression --drop label"
    summary = run.json(f"{line} --extra-trees --output model --n-estimators 8 --holdout 0.2")
    assert isinstance(model := distrf.load("model"), distrf.ExtraTreesRegressor)
    assert (model.n_outputs_, list(model.feature_names_in_)) == (2, FEATURES)
    assert summary["scores"]["holdout"]["r2"] > 0.5


def test_a_warm_start_adds_trees(run):
    run(LABELS.replace("8", "5"))
    assert run.json(f"{LABELS} --warm-start model")["fingerprint"] == classifier()


def test_drop_weight_and_where_choose_the_columns_and_the_rows(run):
    ROWS.assign(w=ROWS["count"] + 0.5).to_parquet("all.parquet", row_group_size=70)
    flags = """--drop count --drop amount --weight w --where "city != 'Oslo' AND amount > -1" """
    summary = run.json(f"train all.parquet --target label --output model --n-estimators 8 {flags}")
    rows = ROWS[(ROWS.city != "Oslo") & (ROWS.amount > -1)]
    model = distrf.RandomForestClassifier(8, random_state=0)
    model.fit(rows[FEATURES], rows.label, rows["count"] + 0.5)
    assert (summary["rows"], summary["fingerprint"]) == (len(rows), model.forest_.fingerprint())


def test_a_holdout_is_unseen_and_does_not_depend_on_the_files(run):
    noise = ROWS[FEATURES].assign(y=np.random.default_rng(0).integers(0, 2, len(ROWS)))
    noise.to_parquet("whole.parquet")
    Path("cut").mkdir()
    for at, rows in enumerate([noise[:77], noise[77:]]):
        rows.to_parquet(f"cut/{at}.parquet")
    whole, cut = (
        run.json(f"train {data} --target y --output model --holdout 0.3")
        for data in ("whole.parquet", "cut")
    )
    assert (whole["fingerprint"], whole["scores"]) == (cut["fingerprint"], cut["scores"])
    scores = whole["scores"]["holdout"]
    assert whole["rows"] + scores["rows"] == 600
    assert 150 < scores["rows"] < 210
    assert scores["accuracy"] < 0.65 < 0.8 < run.json("evaluate model cut")["accuracy"]


def test_validation_data_is_scored_as_evaluate_scores_it(run):
    later = "--validation labels.parquet --validation-where 'a > 0'"
    scores = run.json(f"{LABELS} --where 'a <= 0' {later}")["scores"]["validation"]
    assert scores == run.json("evaluate model labels.parquet --where 'a > 0'")
    assert scores["rows"] == (ROWS.a > 0).sum()


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0, 1], "classification"),
        ([0.0, 1.0], "classification"),
        ([True, False], "classification"),
        ([1.0, 2.5], "regression"),
        ([decimal.Decimal("1.00"), decimal.Decimal("2.00")], "regression"),
        ([1, 2], None),
        ([1.0, 2.0], None),
    ],
    ids=str,
)
def test_the_task_is_inferred_or_asked_for(run, values, task):
    ROWS[FEATURES].assign(y=values * 300).to_parquet("rows.parquet")
    line = "train rows.parquet --target y --output model --n-estimators 2"
    if task:
        assert f"trees for {task}" in run(line)
    else:
        assert "--task classification or --task regression" in run.fails(line)


@pytest.mark.parametrize(("line", "title"), [(LABELS, "Confusion"), (AMOUNTS, "Residuals")])
def test_plot_draws_importances_and_errors(run, line, title):
    pytest.importorskip("matplotlib")
    name = line.split()[1]
    pd.read_parquet(name).rename(columns={"a": r"$\cost$"}).to_parquet(name)
    run(f"{line} --holdout 0.2 --plot plot.svg")
    drawn = Path("plot.svg").read_text()
    assert all(word in drawn for word in ("Importance", title, "evaluation rows", "city", "cost"))


def test_out_of_bag_importances_are_printed_saved_and_drawn(run):
    pytest.importorskip("matplotlib")
    assert run.json(LABELS)["oob_importances"] is None
    summary = run.json(f"{LABELS} --oob-importance --plot plot.svg")
    model = distrf.load(summary["model"])
    name, mean = (
        model.feature_names_in_[model.oob_importances_.argmax()],
        model.oob_importances_.max(),
    )
    deviation = model.oob_importances_std_[model.oob_importances_.argmax()]
    assert next(iter(summary["oob_importances"].items())) == (
        name,
        {"mean": mean, "std": deviation},
    )
    assert run.json(f"info {summary['model']}")["oob_importances"] == summary["oob_importances"]
    for line in (f"{LABELS} --oob-importance", f"info {summary['model']}"):
        assert f"{name} {mean:.4f} ± {deviation:.4f}" in " ".join(run(line).split())
    assert "score lost when swapped" in Path("plot.svg").read_text()


def test_the_checkpoint_outlives_a_model_that_could_not_be_saved(run, monkeypatch):
    def fail(*arguments):
        raise OSError("No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(BaseForest, "save", fail)
        assert "No space" in run.fails(f"{LABELS} --checkpoint kept")
    summary = run.json(f"{LABELS} --checkpoint kept")
    assert (summary["workers"][0]["trees"], summary["fingerprint"]) == (0, classifier())
    assert list(Path("kept").iterdir()) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "train labels.parquet --target lable --output m",
            "no column 'lable'. Its columns are 'a', 'b'",
        ),
        ("train labels.parquet --target a --output m", """--where '"a" IS NOT NULL'"""),
        ("train absent.parquet --target y --output m", "no file or folder"),
        ("train labels.parquet --target label --output absent/m", "folder that does not exist"),
        ("train labels.parquet --target label --output labels.parquet", "overwrite an input"),
        ("train 'counts/*' --target count --output counts/m", "become part of one"),
        ("train labels.parquet --target label --output counts", "is a folder"),
        (f"{LABELS} --task regression", "needs numbers"),
        (f"{LABELS} --workers 1 --scheduler x", "not both"),
        (f"{LABELS} --holdout 0.2 --validation counts", "not both"),
        (f"{LABELS} --holdout 20", "between 0 and 1"),
        (f"{LABELS} --holdout 0.0001", "leaves one side with none"),
        (f"{LABELS} --validation counts", "no column 'label'"),
        (f"{LABELS} --drop nothing", "no column 'nothing'"),
        (f"{LABELS} --weight label", "only one --target, or the --weight"),
        (f"{LABELS} --where 'a > 100'", "no rows that pass"),
        (f"{LABELS} --where 'town = 1'", "The filter 'town = 1' cannot be used"),
        (f"{LABELS} --where 'a > 0; SELECT 1'", "cannot be used"),
        (f"""{LABELS} --where "a IN (FROM 'amounts.parquet' SELECT a)" """, "cannot be used"),
        (f"{LABELS} --max-features half", "max_features must be"),
        (f"{LABELS} --class-weight heavy", "CLASS=WEIGHT"),
        (f"{LABELS} --quantiles", "--quantiles is not for a RandomForestClassifier"),
        (f"{LABELS} --plot plot.gif", "must end in .png"),
        ("train counts --target count --output m --checkpoint counts", "become part of one"),
        (f"{LABELS} --detach", "needs --scheduler"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(run, line, message):
    assert message in run.refuses(line)
