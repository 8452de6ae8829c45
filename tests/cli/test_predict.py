"""`distrf predict`."""

import csv
import datetime
import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf import locations
from distrf.files import parquet
from tests.clusters import assert_nothing_is_left
from tests.problems import FEATURES, customers

ROWS = customers()


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "SEGMENT_CELLS", 400)
    ROWS.iloc[:, ::-1].to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    model = distrf.RandomForestClassifier(8, random_state=0).fit(ROWS[FEATURES], ROWS.label)
    model.save(tmp_path / "model")
    return model


@pytest.mark.parametrize("output", ["out.parquet", "out/", "out.csv", "out.tsv", "out.csv.gz"])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_columns_are_matched_by_name_and_rows_keep_their_order(
    run, model, request, output, on_cluster
):
    where = (
        f"--scheduler {request.getfixturevalue('client').scheduler.address}" if on_cluster else ""
    )
    assert "600 predictions" in run(f"predict model rows.parquet --output {output} --proba {where}")
    if "sv" in output:
        found = pd.read_csv(output, sep="\t" if "tsv" in output else ",")
    else:
        assert Path(output).is_dir() == (on_cluster or output == "out/")
        found = pd.read_parquet(output)
    assert list(found) == ["prediction", "probability_x", "probability_y", "probability_z"]
    np.testing.assert_array_equal(found.prediction, model.predict(ROWS[FEATURES]))
    np.testing.assert_allclose(found.iloc[:, 1:], model.predict_proba(ROWS[FEATURES]))


def test_quantiles(run):
    ROWS[[*FEATURES, "amount"]].to_parquet("rows.parquet")
    run("train rows.parquet --target amount --output model --quantiles --min-samples-leaf 5")
    run("predict model rows.parquet --output out.parquet --quantiles 0.05,0.5 --quantiles 1")
    found = pd.read_parquet("out.parquet")
    assert list(found) == ["prediction", "quantile_0.05", "quantile_0.5", "quantile_1.0"]
    expected = distrf.load("model").predict_quantiles(ROWS[FEATURES], [0.05, 0.5, 1])
    np.testing.assert_array_equal(found.iloc[:, 1:], expected)


def test_kept_columns_have_their_exact_types(run, model):
    kept = {
        "id": pa.array([2**63 - 1, None], pa.int64()),
        "small": pa.array([1, None], pa.uint8()),
        "price": pa.array([decimal.Decimal("0.10"), None], pa.decimal128(20, 2)),
        "day": pa.array([datetime.date(2024, 2, 29), None]),
        "at": pa.array([1, None], pa.timestamp("ns", "Asia/Tokyo")),
        "tags": pa.array([["a"], []]),
        "city": pa.array(["Oslo", "Lima"]).dictionary_encode(),
    }
    pq.write_table(pa.table({name: ROWS[name][:2] for name in "abcdef"} | kept), "two.parquet")
    run(f"predict model two.parquet --output out.parquet --keep {' --keep '.join(kept)}")
    assert pq.read_table("out.parquet", columns=[*kept]) == pq.read_table(
        "two.parquet", columns=[*kept]
    )


def test_what_is_kept_from_a_csv_loses_nothing(run, model):
    kept = {
        "zip": ["00501", "10001"],
        "n": ["7", "8"],
        "long": ["9" * 25, "1"],
        "note": ["NA", " x"],
    }
    ROWS[:2].assign(**kept).to_csv("two.csv", index=False)
    for output in ("out.parquet", "out.csv"):
        run(f"predict model two.csv --output {output} --keep {' --keep '.join(kept)}")
    assert pq.read_table("out.parquet", columns=[*kept]).to_pydict() == kept | {"n": [7, 8]}
    assert pd.read_csv("out.csv", dtype=str, na_filter=False)[[*kept]].to_dict("list") == kept


def test_no_text_in_a_csv_runs_as_a_formula(run):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=A1", " =A1", "-12.5", "a=b"]
    rows = pd.DataFrame({"x": range(8), "=note": texts, "y": ["=yes", "no"] * 4, "n": -1})
    rows.to_parquet("rows.parquet")
    run("train rows.parquet --target y --drop =note --no-bootstrap --output model")
    run("predict model rows.parquet --output out.csv --keep =note --keep n")
    header, *cells = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["'=note", "n", "prediction"]
    assert [row[0] for row in cells] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert cells[0][1:] == ["-1", "'=yes"]


def test_unseen_levels_and_far_more_missing_values_are_reported(run, model):
    run("predict model rows.parquet --output out.csv")
    assert run.err == ""
    ROWS.assign(
        city=ROWS.city.replace("Oslo", "OSLO"), b=ROWS.b.mask(ROWS.index % 2 == 0)
    ).to_parquet("new.parquet")
    run("predict model new.parquet --output out.csv")
    unseen, missing = run.err.splitlines()
    assert "'city' has levels that training did not see" in unseen
    assert f"such as 'OSLO', in {sum(ROWS.city == 'Oslo')} of 600 rows" in unseen
    assert "'b' is missing in 5" in missing
    assert f"was in {ROWS.b.isna().mean():.0%} in training" in missing


def test_a_csv_column_is_read_as_the_kind_that_the_model_knows(run):
    rows = pd.DataFrame({"code": ["07", "7", "A", "B", "C"] * 4, "y": list("pqrrr") * 4})
    distrf.RandomForestClassifier(bootstrap=False).fit(rows[["code"]], rows.y).save("model")
    Path("digits.csv").write_text("code\n07\n7\n")
    run("predict model digits.csv --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == ["p", "q"]


def test_a_model_without_names_takes_the_columns_in_order(run):
    X = ROWS[list("abc")]
    model = distrf.RandomForestRegressor(3).fit(X.to_numpy(), ROWS[["amount", "count"]].to_numpy())
    model.save("model")
    X.assign(id=1).to_parquet("rows.parquet")
    assert "3 columns without names" in run.fails("predict model rows.parquet --output out.parquet")
    run("predict model rows.parquet --output out.parquet --keep id")
    found = pd.read_parquet("out.parquet")[["prediction_0", "prediction_1"]]
    np.testing.assert_array_equal(found, model.predict(X.to_numpy()))


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_no_rows_give_the_columns_and_no_rows(run, model, output):
    run(f"predict model rows.parquet --output {output} --keep city --where 'a > 100'")
    found = pd.read_parquet(output)
    assert (list(found), len(found)) == (["city", "prediction"], 0)


def test_workers_write_a_folder_with_no_stale_parts_and_the_marker_last(
    run, model, client, monkeypatch
):
    line = f"predict model {{}} --output out --scheduler {client.scheduler.address}"
    Path("out").write_text("yesterday's file")
    run(line.format("rows.parquet"))
    assert len(list(Path("out").glob("predictions-*.parquet"))) == 12
    ROWS[:70].to_parquet("fewer.parquet", row_group_size=50)
    move, marked = locations.move, []

    def noting_move(*arguments):
        marked.append(Path("out/_SUCCESS").exists())
        move(*arguments)

    monkeypatch.setattr(locations, "move", noting_move)
    monkeypatch.setattr(pq, "write_table", None)  # only the workers can write
    run(line.format("fewer.parquet"))
    assert marked == [True] + [False] * 15  # it and 12 parts move out; 2 parts and it move in
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "_SUCCESS",
        "predictions-00000.parquet",
        "predictions-00001.parquet",
    ]
    assert_nothing_is_left(client)


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out/"])
def test_a_fault_half_way_leaves_yesterdays_output(run, model, tmp_path, output):
    def contents():
        return {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}

    run(f"predict model rows.parquet --output {output}")
    data = bytearray(Path("rows.parquet").read_bytes())
    start = pq.read_metadata("rows.parquet").row_group(9).column(5).data_page_offset
    data[start : start + 50] = bytes(50)
    Path("rows.parquet").write_bytes(data)
    before = contents()
    assert "rows.parquet cannot be read as Parquet" in run.fails(
        f"predict model rows.parquet --output {output}"
    )
    assert contents() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows.parquet --output rows.parquet", "overwrite an input"),
        ("rows.parquet --output ./", "holds an input"),
        ("text.csv --output file://text.csv", "overwrite an input"),
        ("rows.parquet --output lake", "holds part-0.parquet, which is not an earlier prediction"),
        ("rows.parquet --output out.xlsx", "must be a .csv"),
        ("narrow.parquet --output out", "no column 'b', 'c'"),
        ("text.parquet --output out", "'a' holds text"),
        ("text.parquet --output out/", "'a' holds text"),
        ("text.csv --output out", "'a' holds numbers, but not 'text', in row 1"),
        ("rows.parquet --output out --keep id", "no column 'id'"),
        ("text.parquet --output out --keep prediction", "two columns called 'prediction'"),
        ("rows.parquet --output out --quantiles 0.5", "trained with --quantiles"),
        ("rows.parquet --output out --quantiles 95", "from 0 to 1"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(run, model, tmp_path, arguments, message):
    ROWS[["a"]].to_parquet("narrow.parquet")
    ROWS.assign(a="text", prediction=0).to_parquet("text.parquet")
    ROWS.assign(a="text").to_csv("text.csv")
    Path("lake").mkdir()
    Path("lake/part-0.parquet").touch()
    before = sorted(tmp_path.rglob("*"))
    assert message in run.fails(f"predict model {arguments}")
    assert sorted(tmp_path.rglob("*")) == before
