"""A file that changes while it is read is an error, even if its size and time stay as they were."""

import concurrent.futures
import gzip
import os
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import distrf
from distrf.files import delimited
from distrf.files.column_requests import ColumnRequest
from distrf.files.dataset import Dataset
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper

ROWS = pd.DataFrame({"a": np.arange(100, 300), "b": np.arange(300, 500), "y": np.arange(200) % 2})
CHANGES = {
    "two rows swapped": ROWS.iloc[[*range(150), 152, 151, 150, *range(153, 200)]],
    "two names swapped": ROWS.rename(columns={"a": "b", "b": "a"}),
    "a row added": pd.concat([ROWS, ROWS[:1]]),
}


def save(rows, path):
    """Write in place, and put back the time of the last change."""
    before = os.stat(path) if os.path.exists(path) else None
    if path.endswith("parquet"):
        data = rows.to_parquet(index=False, compression=None, use_dictionary=False)
    else:
        data = rows.to_csv(index=False).encode()
    Path(path).write_bytes(gzip.compress(data, 0, mtime=0) if path.endswith("gz") else data)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("path", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_a_file_rewritten_under_predict_is_an_error_and_the_old_output_stays(
    run, monkeypatch, path, change
):
    save(ROWS, path)
    distrf.RandomForestClassifier(1).fit(ROWS[["a", "b"]], ROWS.y).save("model")
    Path("out.csv").write_text("yesterday's")
    select = Dataset.select

    def select_and_rewrite(*arguments):
        selection = select(*arguments)
        save(CHANGES[change], path)
        return selection

    monkeypatch.setattr(Dataset, "select", select_and_rewrite)
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 300)
    said = run.fails(f"predict model {path} --output out.csv")
    assert f"{path} changed while it was being read" in said
    assert Path("out.csv").read_text() == "yesterday's"


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_workers_find_that_a_file_has_changed(client, tmp_path, name):
    save(ROWS, path := str(tmp_path / name))
    frame = distrf.read_table(path)
    assert client.compute(frame.a.sum()).result() == ROWS.a.sum()
    save(CHANGES["two rows swapped"], path)
    with pytest.raises(ValueError, match="changed while it was being read"):
        client.compute(frame.b.sum()).result()


def test_a_header_rewritten_before_the_scan_is_an_error(tmp_path):
    save(ROWS, path := str(tmp_path / "rows.csv"))
    data = Dataset(path, TextOptions())
    save(CHANGES["two names swapped"], path)
    with pytest.raises(ValueError, match="changed while it was being read"):
        data.select([ColumnRequest("a")], None, Mapper())


def test_parquet_rewritten_far_from_its_footer_is_an_error_in_a_lazy_frame(tmp_path):
    rows = pd.DataFrame({"a": np.arange(20_000.0)})
    save(rows, path := str(tmp_path / "rows.parquet"))
    frame = distrf.read_table(path)
    save(rows.iloc[[0, 2, 1, *range(3, len(rows))]], path)
    with pytest.raises(ValueError, match="changed while it was being read"):
        frame.compute()


def test_threads_can_read_one_file_of_a_store_that_shares_its_streams(monkeypatch, tmp_path):
    url, requests = f"memory://{tmp_path.name}/rows.csv", [ColumnRequest("a")]
    fsspec.filesystem("memory").pipe_file(url, ROWS.to_csv(index=False).encode())
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 300)
    partitions = Dataset(url, TextOptions()).select(requests, None, Mapper()).partitions
    file = partitions[0].segments[0].file
    with file.open() as first, file.open() as second:
        assert first.read(5) == second.read(5) == b"a,b,y"
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        table = pa.concat_tables(pool.map(lambda own: own.read(requests), partitions))
    assert table["a"].to_pylist() == ROWS.a.tolist()
