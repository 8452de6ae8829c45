"""Data, models and outputs at fsspec URLs."""

import fsspec
import numpy as np
import pandas as pd
import pytest

import distrf
from tests import s3
from tests.problems import FEATURES, customers


@pytest.fixture(scope="module")
def _server():
    with s3.serving() as environment:
        yield environment


@pytest.fixture
def bucket(_server, monkeypatch, tmp_path):
    """The URL of a new bucket. Only this process has its keys so far."""
    for name, value in _server.items():
        monkeypatch.setenv(name, value)
    url = f"s3://{tmp_path.name.replace('_', '-')}"
    fsspec.filesystem("s3").mkdir(url)
    return url


@pytest.fixture
def scheduler(processes, _server):
    processes.grow_to(2, environment=_server)
    return f"--scheduler {processes.address}"


def names(url):
    return sorted(
        path.split("/", 1)[1]
        for path in fsspec.filesystem("s3", use_listings_cache=False).find(url)
    )


def test_a_model_is_saved_overwritten_and_loaded(bucket):
    rows = customers()
    for n_trees in (2, 5):
        model = distrf.RandomForestClassifier(n_trees, checkpoint=f"{bucket}/kept")
        model.fit(rows[FEATURES], rows.label).save(f"{bucket}/models/a[1]")
        loaded = distrf.load(f"{bucket}/models/a[1]")
        assert loaded.forest_.fingerprint() == model.forest_.fingerprint()
    assert names(bucket) == ["models/a[1]"]
    with pytest.raises(FileNotFoundError):
        distrf.load(f"{bucket}/models/b")


@pytest.mark.parametrize("table", ["made up", pytest.param("flights", marks=pytest.mark.slow)])
def test_a_nightly_job(run, bucket, scheduler, real_table, table):
    if table == "flights":
        rows = real_table("flights").sort_values("month", kind="stable")
    else:
        rows = customers().drop(columns=["label", "amount", "count"])
        rows = rows.assign(
            target=customers()["count"] % 2, tailnum="N" + rows.city, month=np.arange(600) // 50 + 1
        )
    for month, own in rows.groupby("month"):
        own.drop(columns="month").to_parquet(
            f"{bucket}/data/month={month}/rows.parquet", index=False
        )
    fsspec.filesystem("s3").touch(f"{bucket}/data/_SUCCESS")
    X, early = rows[[*rows.columns.drop(["target", "month"]), "month"]], rows.month <= 10
    model = distrf.RandomForestClassifier(8, min_samples_leaf=20, random_state=0)
    model.fit(X[early], rows.target[early])

    line = f"train {bucket}/data --target target --where 'month <= 10' --output {bucket}/model"
    summary = run.json(f"{line} --n-estimators 8 --min-samples-leaf 20 {scheduler}")
    assert summary["fingerprint"] == model.forest_.fingerprint()
    scores = run.json(f"evaluate {bucket}/model '{bucket}/data/month=1[12]' {scheduler}")
    assert scores["accuracy"] == pytest.approx(model.score(X[~early], rows.target[~early]))
    for where in ("month > 8", "month > 10"):
        line = f"predict {bucket}/model {bucket}/data --where '{where}' --output {bucket}/scored"
        assert "Wrote" in run(f"{line} --keep tailnum {scheduler}")
    assert names(f"{bucket}/scored") == [
        f"scored/{name}"
        for name in ("_SUCCESS", "predictions-00000.parquet", "predictions-00001.parquet")
    ]
    scored = pd.read_parquet(f"{bucket}/scored", storage_options={"use_listings_cache": False})
    assert scored.tailnum.tolist() == rows.tailnum[~early].tolist()
    np.testing.assert_array_equal(scored.prediction, model.predict(X[~early]))


def test_a_detached_job_uses_the_workers_keys_and_keeps_none(run, bucket, scheduler, monkeypatch):
    customers()[[*FEATURES, "label"]].to_csv(f"{bucket}/rows.csv.gz", index=False)
    with monkeypatch.context() as patched:
        patched.setattr(fsspec, "url_to_fs", None)  # this client cannot reach the store at all
        line = f"train {bucket}/rows.csv.gz --target label --output {bucket}/model --detach"
        job = run(f"{line} {scheduler}").strip()
        told = run(f"jobs watch {job} --json {scheduler}")
        assert "Wrote model" in run(f"jobs fetch {job} --output model {scheduler}")
    assert names(bucket) == ["model", "rows.csv.gz"]
    with open("model", "rb") as file:
        assert s3.SECRET.encode() not in file.read() + told.encode()


def test_a_bucket_that_is_not_there_is_one_message(run, bucket):
    customers().to_parquet("rows.parquet")
    assert "no file or folder" in run.fails(
        f"train {bucket}-not/data --target label --output model"
    )
    assert "cannot be written" in run.fails(
        f"train rows.parquet --target label --output {bucket}-not/m"
    )
