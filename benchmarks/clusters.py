"""What a cluster adds to a GPU fit, and what more CPU workers gain."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import distrf
from benchmarks import projection, workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds, tables
from benchmarks.projection import PARTITION_BYTES

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
ALLOWED_SECONDS, MODEL_RATE = 0.5, 300e6
WORKERS = 8
LONE_SECONDS = 60  # the forest gets as many trees of `deep` as one worker grows in this time
MOVED_BYTES = 256 << 20
EMPTY_TASKS = 2_000
STREAMED_TREES = 10


def dask_cuda(options: Options) -> Iterator[Figure]:
    """One worker, whose persisted partitions are NumPy arrays."""
    from dask_cuda import LocalCUDACluster

    with LocalCUDACluster(n_workers=1, **LOCAL) as cluster, Client(cluster) as client:
        for name, (X, y, _, _) in tables(options).items():
            alone, model = (forest(distrf, name, device="cuda") for _ in range(2))
            rows = persisted(client, X, y)
            fits = {
                "alone": functools.partial(alone.fit, X, y),
                "cluster": functools.partial(model.fit, *rows),
            }
            median_seconds(fits, 1)
            seconds = median_seconds(fits, options.rounds)
            if model.forest_.fingerprint() != alone.forest_.fingerprint():
                raise RuntimeError(f"The cluster grew another forest on {name}.")
            model_bytes = sum(tree.nbytes for tree in model.forest_.trees)
            allowed = ALLOWED_SECONDS + model_bytes / MODEL_RATE
            details = seconds | {"allowed": allowed} | model.fit_report_.seconds
            added = seconds["cluster"] - seconds["alone"]
            yield Figure("seconds that dask-cuda adds", name, added, None, allowed, details)
            if name == "tall":
                limited = forest(distrf, name, n_estimators=STREAMED_TREES, max_memory=X.size)
                median_seconds({"streamed": functools.partial(limited.fit, *rows)}, 2)
                steps = projection.Steps.of(model, alone, limited, X.shape, _network())
                yield from projection.figures(steps)


def scaling(options: Options) -> Iterator[Figure]:
    """One timed fit on each number of one-thread workers, after a small one to warm up."""
    X, y, _, _ = workloads.make("deep", options.scale, options.seed)
    model, seconds, fingerprints = forest(distrf, "deep", device="cpu", n_jobs=1), {}, set()
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, **LOCAL)
    with cluster, Client(cluster) as client:
        model.fit(*persisted(client, X[:10_000], y[:10_000], 2 * WORKERS))
        tree_seconds = model.set_params(n_estimators=3).fit(X, y).fit_report_.seconds["grow"] / 3
        model.set_params(n_estimators=round(options.scale * LONE_SECONDS / tree_seconds))
        for n_workers in (WORKERS, 1):
            cluster.scale(n_workers)
            while len(client.nthreads()) != n_workers:
                time.sleep(0.1)
            fit = functools.partial(model.fit, *persisted(client, X, y, WORKERS))
            seconds |= median_seconds({f"seconds_on_{n_workers}": fit}, 1)
            fingerprints.add(model.forest_.fingerprint())
            del fit  # and its partitions, before their workers leave
    if len(fingerprints) > 1:
        raise RuntimeError("The number of workers changed the forest.")
    many, one = seconds.values()
    details = seconds | {"trees": model.n_estimators}
    yield Figure("speed over one worker's", f"{WORKERS} workers", one / many, 6, None, details)


def persisted(client: Client, X: np.ndarray, y: np.ndarray, least: int = 1) -> list[Any]:
    n_partitions, arrays = max(least, -(-X.nbytes // PARTITION_BYTES)), []
    for whole in (X, y):
        parts = np.array_split(whole, n_partitions)
        blocks = [
            da.from_delayed(future, part.shape, part.dtype)
            for future, part in zip(
                client.scatter(parts, direct=True, hash=False), parts, strict=True
            )
        ]
        arrays.append(client.persist(da.concatenate(blocks)))
    wait(arrays)
    return arrays


def _network() -> projection.Network:
    """Between worker processes of this host."""
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, **LOCAL)
    with cluster, Client(cluster) as client:
        sender, receiver, *_ = client.nthreads()
        wait(made := client.submit(np.ones, MOVED_BYTES, np.uint8, workers=[sender]))
        errands = {
            "move": lambda: client.submit(len, made, workers=[receiver]).result(),
            "tasks": lambda: wait(client.map(abs, range(EMPTY_TASKS))),
        }
        seconds = median_seconds(errands, 1)
    return projection.Network(seconds["move"] / MOVED_BYTES, seconds["tasks"] / EMPTY_TASKS)
