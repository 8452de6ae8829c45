"""A name in another case is taken if only one column matches. Results spell it as the files do."""

import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrf
from distrf import locations
from distrf.files import listing

N = np.arange(40)
ROWS = pd.DataFrame(
    {"ID": N, "Age": N * 7 % 13, "Shop": N % 3, "Weight": 1 + N % 2, "CHURNED": N % 5 // 3}
)
FLAGS = "--target CHURNED --drop ID --weight Weight --categorical Shop"
TRAIN = "train rows.csv --output model --n-estimators 4"


@pytest.fixture
def trained(run):
    ROWS.to_csv("rows.csv", index=False)
    ROWS.rename(columns=str.lower).to_parquet("lower.parquet")
    return run.json(f"{TRAIN} {FLAGS}")


def test_every_flag_takes_a_name_in_another_case_and_the_model_has_the_files(run, trained):
    summary = run.json(f"{TRAIN} {FLAGS.lower()} --validation lower.parquet")
    model = distrf.load("model")
    assert summary["fingerprint"] == trained["fingerprint"]
    assert list(model.feature_names_in_) == ["Age", "Shop"]
    assert model.forest_.schema.target_names == ("CHURNED",)
    assert "only one --target" in run.fails(f"{TRAIN} --target churned --weight CHURNED")
    more = f"train lower.parquet {FLAGS} --warm-start model --output more --n-estimators 6"
    assert (
        run.json(more)["fingerprint"]
        == run.json(f"{TRAIN} {FLAGS} --n-estimators 6")["fingerprint"]
    )


@pytest.mark.usefixtures("trained")
def test_a_models_own_names_are_found_in_another_case(run):
    scores = run.json("evaluate model rows.csv --weight Weight")
    assert run.json("evaluate model lower.parquet --weight WEIGHT") == scores
    run("predict model lower.parquet --keep ID --keep AGE --where 'Age > 3' --output out.csv")
    found, rows = pd.read_csv("out.csv"), ROWS[ROWS.Age > 3]
    assert list(found) == ["id", "age", "prediction"]
    assert found.prediction.tolist() == distrf.load("model").predict(rows[["Age", "Shop"]]).tolist()


@pytest.mark.usefixtures("trained")
def test_read_table_takes_a_name_in_another_case():
    frame = distrf.read_table("rows.csv", columns=["age", "SHOP"], categorical="shop")
    assert frame.dtypes.map(str).to_dict() == {"Age": "Int64", "Shop": "category"}


def test_columns_that_differ_only_in_case_are_never_taken_for_each_other(run):
    rows = pd.DataFrame({"ab": N, "AB": -N, "Y": N % 3, "y": N % 2})
    rows.to_parquet("rows.parquet")
    assert "no column 'Ab'" in run.fails("train rows.parquet --target y --drop Ab --output model")
    assert run.json("train rows.parquet --target y --where 'AB < -9' --output model")["rows"] == 30
    for lacking in ("AB", "Y"):
        rows.drop(columns=lacking).to_parquet("less.parquet")
        for line in ("predict model less.parquet --output out.csv", "evaluate model less.parquet"):
            said = run.fails(line)
            assert f"no column {lacking!r}" in said


def test_a_windows_path_is_listed_as_any_other(monkeypatch, tmp_path):
    for name in ("run=1/_drafts/k=2/b.csv", "run=1/_drafts/k=10/a.csv", "run=1/_drafts/_x/c.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("x\n1\n")
    files, folder = locations.resolve(tmp_path / "run=1/_drafts")
    monkeypatch.setattr(listing, "os", types.SimpleNamespace(sep="\\"))
    monkeypatch.setattr(locations, "resolve", lambda location: (files, location))
    for tail, names in {"": "ba", "/*/*.csv": "ba", "/k=2/b.csv": "b"}.items():
        root, found = listing.list_files((folder + tail).replace("/", "\\"))
        assert "".join(Path(file.path).stem for file in found) == names
        assert listing.keys_of(root)["run"] == "1"
        assert found[0].keys == {"run": "1", "k": "2"}
