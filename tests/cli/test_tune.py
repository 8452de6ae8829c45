"""`distrf tune`, run as a user runs it."""

import json

import pandas as pd
import pytest

import distrf
from tests.problems import fingerprint, table

TUNE = "tune rows.parquet --target label --output best --device cpu"
X, Y = table(n_classes=2)
FEATURES = pd.DataFrame(X, columns=list("abcdef"))


@pytest.fixture(autouse=True)
def _rows(tmp_path):
    FEATURES.assign(label=Y).to_parquet(tmp_path / "rows.parquet")


@pytest.fixture
def tune(run):
    return lambda flags: run(f"{TUNE} {flags}")


def test_the_default_space_leaves_out_what_a_flag_sets(tune):
    said = json.loads(tune("--n-estimators 8 --n-trials 4 --min-samples-leaf 3 --json"))
    assert list(said["parameters"]) == ["max_features", "max_samples"]
    assert len(said["trials"]) == 4
    best = said["trials"][said["best_trial"]]
    assert best["score"] == max(trial["score"] for trial in said["trials"])
    assert said["scores"] == {"out_of_bag": {"accuracy": best["score"]}}
    given = said["parameters"] | {"min_samples_leaf": 3}
    expected = fingerprint(distrf.RandomForestClassifier, FEATURES, Y, **given)
    assert distrf.load("best").forest_.fingerprint() == said["fingerprint"] == expected


def test_trials_over_max_memory_are_printed_with_their_cause(tune):
    said = tune("--space n-estimators=5,1000000 --space max_depth=none --max-memory 20MB")
    assert said.count("over max_memory") == 1
    assert "A forest of 1000000 such trees" in said
    assert "with max_depth=None, n_estimators=5" in said


def test_a_cluster_finds_what_one_process_does_on_a_holdout(tune, client):
    flags = "--n-estimators 5 --n-trials 3 --holdout 0.3 --scoring roc_auc --json "
    flags += "--space min_samples_leaf=1:30:log --space bootstrap=true,false"
    alone = json.loads(tune(flags))
    together = json.loads(tune(f"{flags} --scheduler {client.scheduler.address}"))
    assert together["workers"][0]["address"].startswith("tcp://")
    assert list(alone["scores"]["holdout"]) == ["roc_auc"]
    for name in ("fingerprint", "scores", "parameters"):
        assert together[name] == alone[name]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--space max_depth", "--space takes"),
        ("--space max_depth=1:x", "--space takes"),
        ("--space max_depth=1:4:2", "--space takes"),
        ("--space max_depth=1:4 --max-depth 3", "given twice"),
        ("--space max_depth=1:4 --space max-depth=5", "given twice"),
        ("--space depth=1:4", "Did you mean max_depth"),
        ("--extra-trees", "needs validation data"),
        ("--no-bootstrap --max-features 1 --min-samples-leaf 1", "pass --space"),
        ("--output rows.parquet", "rows.parquet"),
    ],
)
def test_a_mistake_is_named_and_writes_no_model(run, tmp_path, flags, message):
    said = run.fails(f"{TUNE} {flags}")
    assert said.startswith("error: ")
    assert message in said
    assert not (tmp_path / "best").exists()
