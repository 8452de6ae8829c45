"""Tables of `tall` that are larger than a device or a worker, against fits with ample memory."""

from __future__ import annotations

import concurrent.futures
import functools
import time
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import distrf
from benchmarks import workloads
from benchmarks.clusters import LOCAL, persisted
from benchmarks.measuring import Figure, Options, forest, median_seconds

TALL = workloads.WORKLOADS["tall"]
PART_ROWS = 1_000_000
CPU_TREES = 10
WORKERS = 8
SHARE_ROWS = 1_000_000  # of each worker, while their number grows
TIGHTER = 0.8  # times their limit meanwhile, so that not even two shares fit one worker
BILLION = 1_000_000_000


def on_the_cpu(options: Options) -> Iterator[Figure]:
    """In one process, with a quarter of the binned table's bytes."""
    X, y = _rows(TALL.rows, options)
    for depth in (TALL.max_depth, None):
        model = forest(distrf, "tall", n_estimators=CPU_TREES, max_depth=depth, device="cpu")
        yield _limited(f"CPU, max_depth={depth}", model, (X, y), X.size // 4, 3, options)


def on_a_gpu(options: Options) -> Iterator[Figure]:
    X, y = _rows(10 * TALL.rows, options)
    model = forest(distrf, "tall", device="cuda")
    yield _limited("GPU, 1 GB", model, (X, y), int(1e9 * options.scale), 8, options)


def on_workers(options: Options) -> Iterator[Figure]:
    """Each has one thread, and a limit of half the binned table of all eight."""
    X, y = _rows(WORKERS * SHARE_ROWS, options)
    model = forest(distrf, "tall", n_estimators=WORKERS, device="cpu", n_jobs=1)
    cluster, limit = LocalCluster(n_workers=WORKERS, threads_per_worker=1, **LOCAL), X.size // 2
    with cluster, Client(cluster) as client:
        rows = persisted(client, X, y, 4 * WORKERS)
        yield _limited(f"{WORKERS} workers", model, rows, limit, 4, options)
        model.set_params(max_memory=int(TIGHTER * limit))
        for n_workers in (WORKERS, WORKERS // 2, WORKERS // 4):
            del rows  # and its partitions, before their workers leave
            cluster.scale(n_workers)
            while len(client.nthreads()) != n_workers:
                time.sleep(0.1)
            n_rows = len(X) * n_workers // WORKERS
            rows = persisted(client, X[:n_rows], y[:n_rows], 4 * n_workers)
            yield _spread(client, model, rows, options)


def a_billion_rows(options: Options) -> Iterator[Figure]:
    """One fit of a Dask array with no client. Its partitions repeat ten million rows."""
    X, y = _rows(TALL.rows, options)
    repeats = BILLION // TALL.rows
    chunks = [da.from_array(own, (PART_ROWS, *own.shape[1:]), name=False) for own in (X, y)]
    rows = [da.concatenate([own] * repeats) for own in chunks]
    model = forest(distrf, "tall", device="cuda").fit(X[:PART_ROWS], y[:PART_ROWS])
    seconds = median_seconds({"fit": functools.partial(model.fit, *rows)}, 1)["fit"]
    (worker,), report = model.fit_report_.workers, model.fit_report_
    details = report.seconds | {"passes": report.passes, "peak_bytes": worker.peak_bytes}
    yield Figure("seconds", f"{worker.rows} rows, {worker.placement}", seconds, details=details)


def _rows(n_rows: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
    n_parts, part_rows = n_rows // PART_ROWS, round(PART_ROWS * options.scale)
    X = np.empty((n_parts, part_rows, TALL.features), np.float32)
    y = np.empty((n_parts, part_rows), np.int32)

    def make(part: int) -> None:
        X[part], y[part], _, _ = workloads.make("tall", part_rows / TALL.rows, options.seed, part)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        list(threads.map(make, range(n_parts)))
    return X.reshape(-1, TALL.features), y.reshape(-1)


def _limited(case: str, model: Any, rows: Any, limit: int, most: float, options: Options) -> Figure:
    fingerprints = set()

    def fit(**parameters: Any) -> None:
        model.set_params(**parameters).fit(*rows)
        fingerprints.add((model.n_estimators, model.forest_.fingerprint()))

    limits, n_trees = {"ample": None, "limited": limit}, model.n_estimators
    for own in limits.values():
        fit(n_estimators=1, max_memory=own)
    fits = {
        name: functools.partial(fit, n_estimators=n_trees, max_memory=own)
        for name, own in limits.items()
    }
    seconds, workers = median_seconds(fits, options.rounds), model.fit_report_.workers
    if len(fingerprints) > 2:
        raise RuntimeError("The limit changed the forest.")
    details = seconds | {"limit": limit, "peak_bytes": max(own.peak_bytes for own in workers)}
    case = f"{case}, {'/'.join(sorted({own.placement for own in workers}))}"
    times = seconds["limited"] / seconds["ample"]
    return Figure("times the fit with ample memory", case, times, None, most, details)


def _spread(client: Client, model: Any, rows: Any, options: Options) -> Figure:
    def bytes_sent() -> int:
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(sent.values())

    before = bytes_sent()
    seconds = median_seconds({"fit": functools.partial(model.fit, *rows)}, options.rounds)["fit"]
    workers, n_bytes = model.fit_report_.workers, (bytes_sent() - before) / options.rounds
    details = {"bytes_sent": n_bytes, "most_rows": max(own.rows for own in workers)}
    case = f"{len(rows[0])} rows on {len(workers)} workers"
    return Figure("seconds", case, seconds, details=details)
