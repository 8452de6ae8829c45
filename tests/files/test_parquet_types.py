"""A Parquet column gives the forest of the same rows in one frame, or an error that places it."""

import datetime
import pickle
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf.files.column_requests import CODED_TEXT, ColumnRequest
from distrf.files.dataset import Dataset
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper
from tests.problems import fingerprint

N = np.arange(24)
Y = N * 7 % 5 % 2
TRAIN = "train rows --target y --output model --n-estimators 8"


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("rows").mkdir()


def write(*parts, **options):
    """Write a file for each part of the column x."""
    for at, (x, y) in enumerate(zip(parts, np.split(Y, len(parts)), strict=True)):
        pq.write_table(pa.table({"x": x, "y": y}), f"rows/{at}.parquet", **options)


def expected(x):
    return fingerprint(distrf.RandomForestClassifier, pd.DataFrame({"x": x}), Y)


def test_int96_times_beyond_2262_are_themselves(run):
    days = [datetime.datetime(2020, 1, 1 + at, microsecond=at) for at in range(22)]
    days += [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    write(days[:12], days[12:], use_deprecated_int96_timestamps=True, store_schema=False)
    assert run.json(TRAIN)["fingerprint"] == expected(np.array(days, "M8[us]"))
    run("predict model rows --keep x --output out.parquet")
    assert pq.read_table("out.parquet")["x"].to_pylist() == days
    assert distrf.read_table("rows", where="x > '9000-01-01'").x.compute().tolist() == [days[-2]]


@pytest.mark.parametrize(
    "x",
    [
        pa.array(1_600_000_000_000_000_001 + N, pa.timestamp("ns")),
        pa.array([[{"until": datetime.datetime(9999, 12, 31)}]] * len(N)),
    ],
    ids=["nanoseconds", "nested"],
)
def test_kept_int96_times_lose_nothing(x):
    write(x, use_deprecated_int96_timestamps=True)
    kept = [ColumnRequest("x", "kept")]
    [partition] = Dataset("rows", TextOptions()).select(kept, None, Mapper()).partitions
    assert partition.read(kept)["x"].to_pylist() == x.to_pylist()


def test_a_flipped_bit_under_a_page_checksum_names_the_file_and_column(run):
    write(N / 3, write_page_checksum=True, compression="none", use_dictionary=False)
    data = bytearray(Path("rows/0.parquet").read_bytes())
    data[data.index(np.float64(5 / 3).tobytes())] ^= 1
    Path("rows/0.parquet").write_bytes(data)
    said = run.fails(TRAIN)
    assert "0.parquet cannot be read as Parquet" in said
    assert "checksum" in said
    assert "column 'x'" in said


@pytest.mark.parametrize("stored", [pa.binary(), pa.large_binary(), pa.binary(4)], ids=str)
def test_bytes_that_are_utf8_are_text(run, stored):
    words = np.array(["Oslo", "Lima", "São"])[N % 3].tolist()
    write(pa.array([word.encode() for word in words[:12]], stored), words[12:])
    assert run.json(f"{TRAIN} --where \"x != 'Rome'\"")["fingerprint"] == expected(words)
    run("predict model rows --keep x --output out.csv")
    assert pd.read_csv("out.csv").x.tolist() == distrf.read_table("rows").x.compute().tolist()
    assert pd.read_csv("out.csv").x.tolist() == words


def test_other_bytes_are_refused_by_column_and_file_but_can_be_kept_in_parquet(run):
    write([b"ok"] * 12, [b"\xff\xfe"] * 12)
    message = f"Column 'x' of {Path('rows/1.parquet').resolve()} holds bytes that are not UTF-8"
    assert message in run.fails(TRAIN)
    distrf.RandomForestRegressor(1).fit(pd.DataFrame({"y": Y}), N).save("model")
    assert message in run.fails("predict model rows --keep x --output out.csv")
    run("predict model rows --keep x --output out.parquet")
    assert pq.read_table("out.parquet")["x"][-1].as_py() == b"\xff\xfe"


def test_a_kept_uuid_is_spelt_out_in_a_csv_and_an_unknown_zone_is_named(run):
    distrf.RandomForestRegressor(1).fit(pd.DataFrame({"y": Y}), N).save("model")
    ids = [uuid.UUID(bytes=bytes([200 + at] * 16)) for at in range(len(N))]
    write(pa.array([own.bytes for own in ids], pa.uuid()))
    run("predict model rows --keep x --output out.csv")
    assert pd.read_csv("out.csv").x.tolist() == [str(own) for own in ids]
    write(pa.array(N).cast(pa.timestamp("us", "Mars/Base")))
    assert f"'x' of {Path('rows/0.parquet').resolve()} has the time zone" in run.fails(TRAIN)


def test_whole_numbers_in_one_file_and_floats_in_another_are_joined_as_pandas_joins_them(run):
    whole, floats = 2**60 + 1 + 1000 * N[:12], N[12:] / 2
    write(whole, floats)
    joined = pd.concat([pd.Series(whole), pd.Series(floats)], ignore_index=True)
    assert run.json(TRAIN)["fingerprint"] == expected(joined)
    for line in (f"{TRAIN} --categorical x", "predict model rows --keep x --output out.parquet"):
        said = run.fails(line)  # since labels and ids may not be rounded
        assert f"Column 'x' is int64 in {Path('rows/0.parquet').resolve()}" in said
        assert str(whole[0]) in said


def test_a_time_that_another_files_unit_cannot_hold_is_refused_by_column_and_file(run):
    far = pa.array([datetime.datetime(9999, 12, 31)] * 12)
    write(pa.array(N[:12], pa.timestamp("ns")), far)
    assert f"'x' is timestamp[us] in {Path('rows/1.parquet').resolve()}" in run.fails(TRAIN)


@pytest.mark.parametrize(
    ("arrow", "values", "dtype"),
    [
        (pa.time64("ns"), N * 10**12 + 1, "m8[ns]"),
        (pa.date32(), (N * 200_000).astype(np.int32), "M8[D]"),
        (pa.timestamp("ms"), N * 10**14, "M8[ms]"),
        (pa.timestamp("us", "Asia/Tokyo"), N * 10**17, "M8[us]"),
    ],
    ids=["time64[ns]", "far days", "far times", "far times in a zone"],
)
def test_nanoseconds_and_years_beyond_9999_give_the_forest_of_pandas(run, arrow, values, dtype):
    write(x := pa.array(values).cast(arrow))
    wanted = expected(values.astype(dtype))
    assert run.json(TRAIN)["fingerprint"] == wanted
    run("predict model rows --keep x --output out.parquet")
    assert pq.read_table("out.parquet")["x"].chunk(0) == x
    assert expected(distrf.read_table("rows").x.compute()) == wanted


def test_many_small_files_are_joined_and_keep_their_keys_and_names(run):
    for at in range(100):
        Path(f"rows/shop=s{at}").mkdir()
        columns = {
            "at": [at, at],
            "word": [f"w{at % 7}", None],
            "y": [np.nan if at == 40 else 0, 0.5],
        }
        pq.write_table(pa.table(columns), f"rows/shop=s{at}/part.parquet")
    requests = [ColumnRequest(name) for name in ("at", "word", "shop")]
    selection = Dataset("rows", TextOptions()).select(requests, '"at" != 5', Mapper())
    partitions = pickle.loads(pickle.dumps(selection.partitions))
    table = pa.concat_tables(own.read(requests) for own in partitions)
    chosen = [at for at in range(100) if at != 5]
    assert len(partitions) <= 50
    assert selection.count(Mapper()) == [len(own.read(requests)) for own in partitions]
    assert table.schema.types == [pa.int64(), CODED_TEXT, CODED_TEXT]
    assert table["shop"].to_pylist()[1::2] == [f"s{at}" for at in chosen]
    assert table["word"].to_pylist()[::2] == [f"w{at % 7}" for at in chosen]
    assert "shop=s40/part.parquet" in run.fails(TRAIN)
