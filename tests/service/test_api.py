"""`submit`, `Job`, `get_job` and `list_jobs`."""

import asyncio
import pickle
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.ensemble import RandomForestClassifier as TheirForest

import distrf
from distrf.service import fetching
from distrf.workflows import specs, train
from distrf.workflows.from_python import train_spec
from tests.problems import FEATURES, customers
from tests.service.rows import X, expected, submit

NO_ROWS = dict.fromkeys(["drop", "weight", "where", "holdout", "validation", "validation_where"])


def test_a_client_submits_leaves_and_comes_back_for_its_estimator(jobs, processes, gate):
    gate.close()
    with Client(processes.address) as leaving, dask.config.set({"distrf.owner": "sales"}):
        job = submit(5, name="nightly", client=leaving)
    assert submit(9, name="nightly").id == job.id
    with pytest.raises(TimeoutError, match=job.id):
        job.result(timeout=0.01)
    gate.open()
    model = distrf.get_job("nightly", processes.address).result()
    assert (type(model), model.forest_.fingerprint()) == (
        distrf.RandomForestClassifier,
        expected(5),
    )
    assert model.predict(X).shape == (len(X),)

    async def in_a_notebook():
        return pickle.loads(pickle.dumps(job)).status()

    status = asyncio.run(in_a_notebook())
    assert (job.kind, status.state, status.owner) == ("train", "finished", "sales")
    assert status.submitted_at <= status.started_at <= status.ended_at
    assert [own.id for own in distrf.list_jobs(state="finished", owner="sales")] == [job.id]
    assert distrf.list_jobs(state=["queued", "running"]) == distrf.list_jobs(owner="other") == []
    with pytest.raises(KeyError, match="knows no job 'weekly'"):
        distrf.get_job("weekly")


def test_a_model_comes_by_way_of_a_worker_and_only_if_it_is_the_jobs(jobs, monkeypatch):
    first, load = submit(2), fetching.load
    first.result()
    with monkeypatch.context() as patched:  # this host does not have the workers' disk
        patched.setattr(fetching, "load", lambda path: load(path.replace(str(Path.cwd()), "/no")))
        assert first.result().forest_.fingerprint() == expected(2)
    submit(3).result()
    with pytest.raises(distrf.ModelFileError, match="has been overwritten"):
        first.result()


def test_result_raises_the_jobs_own_error_with_its_message(jobs, gate):
    for more, kind, message in [
        ({"drop": "nothing"}, ValueError, r"^\S+ has no column 'nothing'"),
        ({"output": "no/model"}, FileNotFoundError, "folder that does not exist"),
        ({"parameters": {"max_memory": 10}}, distrf.MemoryLimitError, "^With the table"),
    ]:
        with pytest.raises(kind, match=message) as raised:
            (job := submit(**more)).result()
        assert raised.type is kind
        assert f"{kind.__name__}: {raised.value}" in job.logs().partition("Traceback")[2]
    gate.close()
    job = submit()
    gate.wait()
    job.cancel()
    assert job.status().state == "cancelled"
    with pytest.raises(distrf.FitCancelledError):
        job.result()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("oob_score", lambda truth, predicted: 0.0),
        ("random_state", np.random.RandomState(0)),
        ("max_features", float("nan")),
        ("class_weight", {object(): 1}),
        ("categorical_features", [b"a"]),
    ],
)
def test_a_parameter_that_cannot_be_json_is_refused_by_name_before_any_connection(name, value):
    with pytest.raises(ValueError, match=f"The parameter {name} cannot be part of a job"):
        submit(parameters={name: value}, client="127.0.0.1:1")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"estimator": TheirForest()}, TypeError, "must be one of distrf.RandomForestClassifier"),
        ({"data": X}, TypeError, "data must be a path or a URL .* not a DataFrame"),
        ({"target": X.a}, TypeError, "target must be text"),
        ({"target": []}, ValueError, "target must name a column"),
        ({"max_depth": 3}, TypeError, "'max_depth'. Set the forest's parameters on the estimator"),
        ({"holdout": 0.1, "validation": "v"}, ValueError, "Give holdout or validation"),
        ({"priority": "high"}, TypeError, "priority must be a whole number"),
        ({"output": "ftp://me:hunter2@127.0.0.1/model"}, ValueError, "holds credentials"),
        ({"client": 8786}, TypeError, "client must be a Client or"),
        ({"client": None}, ValueError, "Jobs need a cluster"),
    ],
)
def test_a_mistake_in_submit_is_refused_at_once(run, change, error, message):
    usual = {"estimator": distrf.ExtraTreesRegressor(), "data": "rows.csv", "target": "y"}
    with pytest.raises(error, match=message):
        distrf.submit(**usual | {"output": "model", "client": "127.0.0.1:1"} | change)


@pytest.mark.parametrize(
    ("model", "target", "reading"),
    [
        (distrf.RandomForestRegressor(max_features=1, max_depth=np.int8(4)), "amount", {}),
        (distrf.ExtraTreesRegressor(categorical_features=[1]), "amount", {"columns": ["a", "n"]}),
        (distrf.RandomForestRegressor(), "n", {"columns": ["c", "a"], "where": "a > 0"}),
        (distrf.RandomForestClassifier(class_weight={0.0: 5, 1: 1, np.int64(2): 2}), "n", {}),
        (distrf.ExtraTreesClassifier(class_weight={True: 9, False: 1}), "flag", {}),
        (distrf.ExtraTreesClassifier(class_weight=[{0: 4}, {True: 3}]), ["n", "flag"], {}),
        (
            distrf.RandomForestClassifier(categorical_features=np.array([True, False])),
            "label",
            {"columns": ["n", "a"]},
        ),
        (distrf.RandomForestClassifier(), "label", {"columns": ["a", "n"], "categorical": "n"}),
    ],
)
def test_a_jobs_spec_grows_the_forest_that_fit_grows_on_read_table(run, model, target, reading):
    rows = customers()[[*FEATURES, "label", "amount"]]
    rows = rows.assign(n=np.arange(len(rows)) * 7 % 3, flag=rows.a > 0)
    rows.to_csv("rows.csv", index=False, sep="|")
    model.set_params(n_estimators=3, random_state=4, device="cpu")
    keywords = reading | {"delimiter": "|"}
    asked = {"data": Path("rows.csv"), "target": target, "where": keywords.pop("where", None)}
    spec = train_spec(model, Path("model"), NO_ROWS | asked, keywords)
    summary = train.run(specs.from_json(specs.to_json(spec)))

    table = distrf.read_table("rows.csv", **reading | {"columns": None}).compute()
    features = table[reading["columns"]] if "columns" in reading else table.drop(columns=target)
    assert summary["fingerprint"] == model.fit(features, table[target]).forest_.fingerprint()
    pd.testing.assert_index_equal(
        features.columns, pd.Index(distrf.load("model").feature_names_in_)
    )
