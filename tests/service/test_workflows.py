"""`predict`, `evaluate` and `tune` as jobs."""

from pathlib import Path

import pandas as pd
import pytest

import distrf
from tests.clusters import assert_nothing_is_left
from tests.service.rows import X, Y

TUNE = "tune rows.parquet --target label --n-estimators 12 --n-trials 2 --device cpu"


@pytest.fixture
def model(jobs):
    model = distrf.RandomForestClassifier(3, device="cpu").fit(X, Y)
    model.save("model")
    return model


def test_detached_predictions_are_the_models(run, model, processes):
    for output, read in (("out.csv", pd.read_csv), ("out", pd.read_parquet)):
        run(f"predict model rows.parquet --output {output} --detach --name scoring")
        assert f"Wrote {len(X)} predictions" in run("jobs watch scoring")
        job = distrf.get_job("scoring")
        assert (job.kind, job.result()) == ("predict", str(Path(output).absolute()))
        assert read(output).prediction.tolist() == model.predict(X).tolist()
    assert "makes no model" in run.fails("jobs fetch scoring --output copy")
    failed = run("predict model rows.parquet --output other --keep nothing --detach")
    run.fails(f"jobs watch {failed}", code=4)
    assert {path.name for path in Path().iterdir()} == {"model", "out", "out.csv", "rows.parquet"}
    assert_nothing_is_left(processes.client)


def test_an_evaluation_is_a_job_whether_or_not_it_is_detached(run, model):
    line, scores = "evaluate model rows.parquet", distrf.evaluate(model, X, Y)
    said = run(f"{line} --name attached")
    run(f"{line} --name detached --detach")
    assert run("jobs watch detached") == said
    assert said.strip() in run("jobs status detached")
    for job in distrf.list_jobs():
        assert (job.kind, job.result()) == ("evaluate", pytest.approx(scores))
        assert job.status().spec["data"].endswith("rows.parquet")
    assert [job["name"] for job in run.json("jobs list")] == ["attached", "detached"]


def test_a_detached_search_finds_what_an_attached_one_does(run, jobs):
    attached = run.json(f"{TUNE} --output attached")
    job = distrf.get_job(run(f"{TUNE} --output model --detach").strip())
    assert (job.kind, job.result().forest_.fingerprint()) == ("tune", attached["fingerprint"])
    scores = [trial["score"] for trial in job.status().summary["trials"]]
    assert scores == [trial["score"] for trial in attached["trials"]]
    assert f"The best is trial {attached['best_trial']}" in run(f"jobs watch {job.id}")
    run(f"jobs fetch {job.id} --output copy")


@pytest.mark.parametrize(
    "line",
    [f"{TUNE} --output m", "evaluate m rows.csv", "predict m rows.csv --output out.csv"],
    ids=lambda line: line.split()[0],
)
def test_the_flags_of_a_job_need_a_scheduler_and_a_priority_needs_detach(run, line):
    assert "--detach needs --scheduler" in run.refuses(f"{line} --detach")
    assert "--name needs --scheduler" in run.refuses(f"{line} --name nightly")
    assert "needs --detach" in run.refuses(f"{line} --priority 1 --scheduler 127.0.0.1:1")
