"""Folders, globs, keys and Parquet files."""

import datetime
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf.files import listing, parquet
from distrf.files.column_requests import ColumnRequest
from distrf.files.dataset import Dataset
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper
from distrf.workflows.labelled_rows import LabelledPartition


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def read(location, names=None, where=None):
    data = Dataset(location, TextOptions())
    requests = [ColumnRequest(name) for name in names or data.own_names]
    parts = data.select(requests, where, Mapper()).partitions
    return pa.concat_tables(part.read(requests) for part in parts).to_pydict()


def test_files_are_read_folder_by_folder_with_digits_as_numbers():
    names = ["a/2.parquet", "a/10.parquet", "a-b/1", "b9/x.pq", "b10/x.parquet"]
    for at, name in enumerate(names):
        write(f"data/{name}", at=[at])
    for junk in ("_SUCCESS", "a/.2.parquet.crc", "_temporary/0/3.parquet", ".git/x", "_metadata"):
        write(f"data/{junk}", at=[-1])
    assert read("data") == read("data/*") == {"at": [0, 1, 2, 3, 4]}
    assert read("data/**/*.parquet") == {"at": [0, 1, 4]}


def test_links_and_brackets_in_names_are_followed_as_they_are():
    write("store/a[1].parquet", at=[1])
    Path("data").mkdir()
    Path("data/linked").symlink_to("../store")
    assert read("data") == read("store/a[1].parquet") == {"at": [1]}


def test_keys_become_columns_of_the_type_that_all_their_values_have():
    write("data/month=10/day=2024-02-01/shop=7/x.parquet", at=[1])
    write("data/month=02/day=2024-01-01/shop=A%2FB/x.parquet", at=[0])
    write(f"data/month={listing.NULL_KEY}/day=2024-03-01/shop=NA/x.parquet", at=[2])
    assert read("data") == {
        "at": [0, 1, 2],
        "month": [2, 10, None],
        "day": [datetime.datetime(2024, month, 1) for month in (1, 2, 3)],
        "shop": ["A/B", "7", "NA"],
    }


def test_a_key_above_the_location_and_a_saved_index_are_read_only_by_name():
    Path("run=5").mkdir()
    pd.DataFrame({"x": [1.5]}, pd.Index(["a"], name="id")).to_parquet("run=5/x.parquet")
    assert read("run=5") == {"x": [1.5]}
    assert read("run=5", ["run", "id"]) == {"run": [5], "id": ["a"]}


def test_only_the_columns_and_files_in_use_are_read(monkeypatch):
    noise = np.random.default_rng(0).random((20, 20_000))
    for month in (1, 2):
        write(f"data/month={month}/x.parquet", **{f"c{at}": noise[at] for at in range(20)})
    opened, n_bytes = listing.File.open, []

    def counting_open(file, *arguments, **options):
        stream = opened(file, *arguments, **options)
        stream.read = lambda size=-1: n_bytes.append(size) or stream.f.read(size)
        return stream

    monkeypatch.setattr(listing.File, "open", counting_open)
    url = Path("data").resolve().as_uri()  # a plain path would be read by pyarrow itself
    assert read(url, ["c3", "c4"], "month = 2")["c3"] == noise[3].tolist()
    assert 2 * noise[0].nbytes < sum(n_bytes) < 4 * noise[0].nbytes


def test_without_room_a_fit_holds_one_partition_of_raw_rows_at_a_time(run, monkeypatch):
    for at in range(3):
        write(f"data/{at}.parquet", x=np.arange(100_000.0), y=np.arange(100_000) % 2)
    read, columns, n_held = LabelledPartition.__call__, [], []

    def noting_read(*arguments):
        n_held.append(sum(column() is not None for column in columns))
        partition = read(*arguments).converted()
        columns.append(weakref.ref(partition.features.data[0]))
        return partition

    monkeypatch.setattr(LabelledPartition, "__call__", noting_read)
    monkeypatch.setattr(parquet, "SEGMENT_CELLS", 200_000)
    for module in ("bundle", "threads"):
        monkeypatch.setattr(f"distrf.training.{module}.free_host_bytes", lambda: 0)
    run("train data --target y --output model --n-estimators 1 --max-depth 1")
    assert n_held == [0] * 6  # the survey, and binning


def test_to_a_filter_nan_is_missing():
    write("x.parquet", x=[1.0, np.nan, 9.0])
    assert read("x.parquet", where="x > 5") == {"x": [9]}
    assert read("x.parquet", where="x IS NOT NULL") == {"x": [1, 9]}


def test_files_whose_types_differ_harmlessly_are_joined():
    write("data/0.parquet", n=pa.nulls(0), text=pa.nulls(0))
    write("data/1.parquet", text=pa.array(["a"]).dictionary_encode(), n=pa.array([1], pa.int8()))
    write("data/2.parquet", n=[2.5], text=pa.array(["b"], pa.large_string()))
    assert read("data") == {"n": [1, 2.5], "text": ["a", "b"]}


def test_every_type_of_column_gives_the_forest_that_pandas_reading_gives(run):
    n = np.arange(90)
    pd.DataFrame(
        {
            "flag": pd.array([True, None, False] * 30),
            "few": pd.array([1, None, 3, 4, 5] * 18, "Int8"),
            "size": pd.Categorical(np.array(list("SML"))[n % 7 % 3], list("SML"), ordered=True),
            "day": [datetime.date(2024, 1, 1 + at % 11) for at in n],
            "clock": [datetime.time(at % 13) for at in n],
            "at": pd.date_range("2024", periods=90, tz="Asia/Tokyo"),
            "y": n**2 % 17 / 3,
        }
    ).to_parquet("rows.parquet")
    rows = pd.read_parquet("rows.parquet")
    model = distrf.RandomForestRegressor(random_state=0).fit(rows.drop(columns="y"), rows.y)
    summary = run.json("train rows.parquet --target y --output model")
    assert summary["fingerprint"] == model.forest_.fingerprint()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda: write("data/2.parquet", y=[1]), "2.parquet has no column 'x', which other files"),
        (lambda: write("data/2.parquet", x=[1], y=[1], z=[1]), "1.parquet has no column 'z'"),
        (lambda: write("data/2.parquet", x=["a"], y=[1]), "'x' is int64 in .* and string in"),
        (lambda: write("data/k=1/2.parquet", x=[1], y=[1]), "1.parquet is in no k=... folder"),
        (lambda: Path("data/2.parquet").touch(), "2.parquet cannot be read as Parquet"),
        (lambda: Path("data/notes.txt").write_text("x"), "both Parquet and other .*notes.txt"),
        (lambda: write("data/_delta_log/0.json", x=[1]), "Delta or Hudi table"),
        (lambda: Path("data/2.xlsx").write_text("x"), "Save it as CSV or Parquet"),
        (lambda: write("data/1.parquet", x=[*"12345", "x"]), "'x' is stored as text, such as 'x'"),
    ],
)
def test_a_file_that_does_not_belong_is_named(second, message):
    write("data/1.parquet", x=[1], y=[0])
    second()
    with pytest.raises(ValueError, match=message):
        read("data")
