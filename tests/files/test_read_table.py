"""`distrf.read_table` gives the rows that the commands train on."""

import datetime
import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from tests.problems import fingerprint

N = np.arange(120)
TRAIN = "train {} --target y --task classification --output model --n-estimators 8"


def fitted(frame):
    return fingerprint(distrf.RandomForestClassifier, frame.drop(columns="y"), frame.y)


def write_every_type():
    """Only the second file has gaps."""
    Path("rows").mkdir()
    gaps = (N > 60) & (N % 7 == 0)
    columns = {
        "whole": pa.array(N * 7 % 31, pa.uint8(), mask=gaps),
        "flag": pa.array(N % 3 == 0, mask=gaps),
        "text": pa.array(np.array(list("abcde"))[N * N % 5], mask=gaps),
        "coded": pa.array(np.array(list("xyz"))[N // 40]).dictionary_encode(),
        "day": pa.array([datetime.date(2024, 1, 1 + at % 9) for at in N]),
        "clock": pa.array([datetime.time(at % 24) for at in N]),
        "price": pa.array([decimal.Decimal(int(at) % 13) / 10 for at in N], pa.decimal128(5, 1)),
        "nothing": pa.nulls(len(N)),
        "y": pa.array(N * 5 % 11 % 3),
    }
    for at, rows in enumerate((pa.table(columns)[:60], pa.table(columns)[60:])):
        pq.write_table(rows, f"rows/{at}.parquet")


def test_every_type_of_parquet_column_gives_the_commands_forest(run):
    write_every_type()
    frame, expected = distrf.read_table(Path("rows")), run.json(TRAIN.format("rows"))["fingerprint"]
    assert frame.npartitions == 2
    assert fitted(frame) == fitted(frame.compute()) == expected
    assert frame.dtypes.map(str).equals(frame.partitions[1].compute().dtypes.map(str))


def test_its_keywords_are_the_commands_flags_on_a_cluster_too(run, client):
    lines = [f"00{at % 9};{at % 17},5;{1 + at % 9}/2/2024;{at % 4 or 'X'};{at % 3}" for at in N]
    Path("rows.csv").write_text("zip;größe;day;n;y\n" + "\n".join(lines), "cp1252")
    frame = distrf.read_table(
        "rows.csv",
        where="y < 2",
        categorical=["zip"],
        encoding="cp1252",
        decimal=",",
        date_format="%d/%m/%Y",
        missing="X",
    )
    flags = "--categorical zip --encoding cp1252 --decimal , --date-format %d/%m/%Y --missing X"
    summary = run.json(TRAIN.format(f"rows.csv --where 'y < 2' {flags}"))
    assert (len(frame), fitted(frame)) == (80, summary["fingerprint"])
    assert frame.head(2).iloc[1].tolist() == ["001", 1.5, pd.Timestamp("2024-02-02"), 1, 1]


@pytest.mark.usefixtures("run")
def test_only_the_columns_in_use_are_read(monkeypatch):
    write_every_type()
    assert list(distrf.read_table("rows", columns=["y", "text"]).columns) == ["y", "text"]
    frame, asked, read = distrf.read_table("rows"), set(), pq.ParquetFile.read_row_groups

    def spy(file, groups, columns, **options):
        asked.update(columns)
        return read(file, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", spy)
    distrf.RandomForestClassifier(2).fit(frame[["whole", "day"]], frame.y)
    assert asked == {"whole", "day", "y"}


@pytest.mark.usefixtures("run")
def test_a_filter_that_no_file_passes_gives_an_empty_frame():
    Path("rows/month=1").mkdir(parents=True)
    Path("rows/month=1/x.csv").write_text("a,b\n1,2\n")
    assert distrf.read_table("rows", where="month = 2").compute().shape == (0, 3)


@pytest.mark.usefixtures("run")
def test_a_refusal_names_the_keyword_that_settles_it():
    Path("rows.csv").write_text("1,2\n3,4\n5,6\n")
    with pytest.raises(ValueError, match="--no-header is header=False"):
        distrf.read_table("rows.csv")
    assert distrf.read_table("rows.csv", header=False).column2.sum().compute() == 12
    with pytest.raises(ValueError, match="has no column 'b'"):
        distrf.read_table("rows.csv", header=False, columns=["b"])
