"""The commands, run as a user runs them."""

import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import distrf
from distrf.cli import main
from tests.problems import fingerprint, table


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in `tmp_path`, and return its output, or its error message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", sys.modules["warnings"].showwarning)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["distrf", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


@pytest.fixture
def frame(tmp_path):
    X, y = table(missing=0.05)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(
        label=np.array(["x", "y", "z"])[y], count=y
    )
    frame.drop(columns="count").to_parquet(tmp_path / "labels.parquet")
    (tmp_path / "counts").mkdir()
    for part in range(12):
        frame.drop(columns="label")[50 * part : 50 * part + 50].to_parquet(
            tmp_path / "counts" / f"part.{part}.parquet"
        )
    return frame


def test_train_and_predict_in_this_process(run, frame):
    said = run("train labels.parquet --target label --output model --n-estimators 8 --device cpu")
    expected = fingerprint(distrf.RandomForestClassifier, frame[list("abcdef")], frame.label)
    assert "local: 8 trees on cpu" in said
    assert expected in said
    frame[::-1].iloc[:, ::-1].to_parquet("reordered.parquet")
    assert "600 predictions" in run("predict model reordered.parquet --output out.parquet")
    predicted = distrf.load("model").predict(frame[list("abcdef")][::-1])
    assert pd.read_parquet("out.parquet").to_dict("list") == {"prediction": predicted.tolist()}


def test_a_folder_trains_and_predicts_in_order_on_a_running_cluster(run, frame, client):
    where = f"--scheduler {client.scheduler.address}"
    said = run(
        f"train counts --target count --task regression --output model --n-estimators 8 {where}"
    )
    assert said.count("tcp://") == 3
    assert fingerprint(distrf.RandomForestRegressor, frame[list("abcdef")], frame["count"]) in said
    run(f"predict model counts --output out.parquet {where}")
    np.testing.assert_array_equal(
        pd.read_parquet("out.parquet").prediction,
        distrf.load("model").predict(frame[list("abcdef")]),
    )


def test_workers_starts_a_local_cluster(frame, tmp_path):
    line = (
        "train counts --target count --task classification --output model --workers 2 --device cpu"
    )
    done = subprocess.run(
        [sys.executable, "-m", "distrf", *line.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "100/100 trees" in done.stderr
    assert [worker.device for worker in distrf.load(tmp_path / "model").fit_report_.workers] == [
        "cpu",
        "cpu",
    ]


def test_a_saved_index_is_no_feature_and_folder_keys_are_numbers(run):
    years = np.arange(600) % 12 + 2010
    prices = [decimal.Decimal(int(year) - 2010) for year in years]
    frame = pd.DataFrame(
        {"year": years, "price": prices}, pd.Index(np.arange(600)[::-1] ** 2, name="id")
    )
    frame.to_parquet("sales", partition_cols=["year"])
    run("train sales --target price --output model --n-estimators 3")
    assert distrf.load("model").predict(pd.DataFrame({"year": [2012, 2030]})).tolist() == [2, 11]


def test_no_rows_predict_an_empty_file(run, frame):
    run("train labels.parquet --target label --output model --n-estimators 2")
    frame[:0].to_parquet("empty.parquet")
    run("predict model empty.parquet --output out.parquet")
    assert pd.read_parquet("out.parquet").shape == (0, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "train labels.parquet --target lable --output m",
            "no column 'lable'. Its columns are 'a', 'b'",
        ),
        ("train counts --target count --output m", "--task classification or --task regression"),
        ("train labels.parquet --target label --task regression --output m", "needs numbers"),
        ("train labels.parquet --target a --output m", "missing value"),
        ("train absent.parquet --target y --output m", "no file or folder"),
        ("train model --target y --output m", "cannot be read as Parquet"),
        ("train labels.parquet --target label --output absent/m", "folder that does not exist"),
        ("train labels.parquet --target label --output labels.parquet", "overwrite an input"),
        ("train labels.parquet --target label --output m --workers 1 --scheduler x", "not both"),
        ("predict model counts --output counts/part.0.parquet", "overwrite an input"),
        ("predict labels.parquet labels.parquet --output m", "not a distrf model"),
        ("predict model narrow.parquet --output m", "no column 'b', 'c'"),
        ("predict model text.parquet --output m", "'a' holds text"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(run, frame, tmp_path, line, message):
    distrf.RandomForestClassifier(1).fit(frame[list("abc")], frame.label).save("model")
    frame[["a"]].to_parquet("narrow.parquet")
    frame.assign(a="text").to_parquet("text.parquet")
    before = sorted(tmp_path.iterdir())
    said = run(line)
    assert said.startswith("error: ")
    assert message in said
    assert sorted(tmp_path.iterdir()) == before
