"""What reading costs on any host: beside pyarrow, for many partitions, in memory and for a row."""

from __future__ import annotations

import functools
import tempfile
import threading
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import distrf
from benchmarks.clusters import LOCAL
from benchmarks.measuring import Figure, Options, median_seconds

N_FILES, FILE_ROWS, N_COLUMNS = 20, 250_000, 28
PARTITIONS, PARTITION_ROWS = (200, 2_000), 500
MEMORY_ROWS, MEMORY_PARTITION_ROWS, SMALL_CACHE = 20_000_000, 50_000, 64 << 20


def stump(**more: object) -> distrf.RandomForestClassifier:
    return distrf.RandomForestClassifier(1, max_depth=1, random_state=0, device="cpu", **more)


def mixed_frame(n_rows: int, seed: int) -> pd.DataFrame:
    """Ten columns of floats, five of integers and four of text, and then a label."""
    chance = np.random.default_rng(seed)
    words = np.array([f"word{at}" for at in range(100)])
    columns = {f"x{at}": chance.standard_normal(n_rows) for at in range(10)}
    columns |= {f"n{at}": chance.integers(0, 1_000, n_rows) for at in range(5)}
    columns |= {f"t{at}": words[chance.integers(0, 100, n_rows)] for at in range(4)}
    return pd.DataFrame(columns).assign(y=lambda own: own.x0 + own.x1 * own.x2 > 0)


def parquet_stump(options: Options) -> Iterator[Figure]:
    n_rows, chance = round(FILE_ROWS * options.scale), np.random.default_rng(options.seed)

    def floats(_at: int) -> pd.DataFrame:
        frame = pd.DataFrame(chance.random((n_rows, N_COLUMNS), np.float32)).add_prefix("x")
        return frame.assign(y=frame.x0 > 0.5)

    for case, make in (("floats", floats), ("mixed", functools.partial(mixed_frame, n_rows))):
        with tempfile.TemporaryDirectory() as folder:
            for at in range(N_FILES):
                make(at).to_parquet(Path(folder, f"{at:02}.parquet"))
            calls = {
                "fit": lambda folder=folder: _fit_frame(dd.read_parquet(folder)),
                "read": functools.partial(pq.read_table, folder),
            }
            median_seconds(calls, 1)
            seconds = median_seconds(calls, options.rounds)
        ratio = seconds["fit"] / seconds["read"]
        yield Figure("one stump from Parquet over pyarrow's read", case, ratio, None, 5, seconds)


def _fit_frame(frame: dd.DataFrame) -> None:
    stump().fit(frame.drop(columns="y"), frame.y)


def partitions(options: Options) -> Iterator[Figure]:
    """Ten times as many partitions of the same size."""
    rows = mixed_frame(PARTITIONS[1] * PARTITION_ROWS, options.seed)
    numbers, y = rows.iloc[:, :10].to_numpy(), rows.y.to_numpy()

    def fit_array(n: int) -> None:
        n_rows = n * PARTITION_ROWS
        stump().fit(*(da.from_array(own[:n_rows], PARTITION_ROWS) for own in (numbers, y)))

    def fit_frame(n: int) -> None:
        _fit_frame(frames[n])

    def figures(place: str) -> Iterator[Figure]:
        for kind, fit in (("array", fit_array), ("frame", fit_frame)):
            calls = {f"seconds_for_{n}": functools.partial(fit, n) for n in PARTITIONS}
            fit(PARTITIONS[0])
            few, many = (seconds := median_seconds(calls, options.rounds)).values()
            name = "time at ten times the partitions"
            yield Figure(name, f"{kind}, {place}", many / few, None, 12, seconds)

    frames = {n: dd.from_pandas(rows[: n * PARTITION_ROWS], n) for n in PARTITIONS}
    yield from figures("in this process")
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster, Client(cluster):
        yield from figures("on two workers")


def host_memory(options: Options) -> Iterator[Figure]:
    """The rise in resident memory. The cache is made small, so that the rows overflow it."""
    n_rows = round(MEMORY_ROWS * options.scale)
    chunks = MEMORY_PARTITION_ROWS, N_COLUMNS
    X = da.random.default_rng(options.seed).random((n_rows, N_COLUMNS), np.float32, chunks=chunks)
    model = stump(n_jobs=2).fit(X[:MEMORY_PARTITION_ROWS], X[:MEMORY_PARTITION_ROWS, 0] > 0.5)
    with mock.patch("distrf.training.bundle.MOST_CACHE_BYTES", SMALL_CACHE):
        peak = _peak_rise(lambda: model.fit(X, X[:, 0] > 0.5))
    details = {"peak_bytes": peak, "table_bytes": X.size, "cache_bytes": SMALL_CACHE}
    name = "host memory beyond the cache, in binned tables"
    yield Figure(name, f"{n_rows:,} rows", (peak - SMALL_CACHE) / X.size, None, 2, details)


def _peak_rise(call: Callable[[], object]) -> int:
    pa.default_memory_pool().release_unused()
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        call()
    finally:
        done.set()
    return max(sizes) - sizes[0]


def one_row(options: Options) -> Iterator[Figure]:
    """`predict_proba` of 100 trees, against a forest of the same rows as codes in an array."""
    rows = mixed_frame(20_000, options.seed)
    X = rows.drop(columns="y")
    mixed = distrf.RandomForestClassifier(random_state=0, device="cpu").fit(X, rows.y)
    array = mixed.encode_for_export(X, dtype="float64").to_numpy()
    plain = distrf.RandomForestClassifier(random_state=0, device="cpu").fit(array, rows.y)
    record = X[:1].to_dict("records")[0]
    for case, row, most in (
        ("frame", X[:1], 4),
        ("dict", record, 2),
        ("list of dicts", [record], 2),
    ):
        calls = {
            "microseconds": functools.partial(mixed.predict_proba, row),
            "array_microseconds": functools.partial(plain.predict_proba, array[:1]),
        }
        repeated = {
            key: functools.partial(timeit.timeit, own, number=1_000) for key, own in calls.items()
        }
        found = {key: 1_000 * own for key, own in median_seconds(repeated, options.rounds).items()}
        ratio = found["microseconds"] / found["array_microseconds"]
        yield Figure("time for one row over an array's", case, ratio, None, most, found)
