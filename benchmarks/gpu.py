"""Fits and predictions on a GPU, beside cuML's and nvForest's."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds, tables
from benchmarks.rapids import peers

SEEDS = 5  # one forest's score moves by about the margin from seed to seed
SCORE_MARGIN = 0.003
STREAMS = (1, 2, 4, 8)
PREDICTIONS = 15  # as many as each of nvForest's layouts gets


def fit(options: Options) -> Iterator[Figure]:
    label, ratios = "times as fast as cuML, fit with the data on the GPU", []
    for name, data in tables(options).items():
        X, y, X_test, y_test = data
        peer_fits = [peers.time_cuml(name, data, seed) for seed in range(options.peer_seeds)]
        peer_seconds = statistics.median(own.seconds for own in peer_fits)
        peer_score = statistics.mean(own.score for own in peer_fits)
        models = [
            forest(distrf, name, n_bins=peers.BINS, random_state=seed) for seed in range(SEEDS)
        ]
        seconds = _median_fit(models, cupy.asarray(X), cupy.asarray(y))
        ratios.append(peer_seconds / seconds)
        details = {"seconds": seconds, "peer_seconds": peer_seconds}
        yield Figure(label, name, ratios[-1], 33, None, details)

        scores = [workloads.score(name, y_test, model.predict(X_test)) for model in models]
        details = {"mean": statistics.mean(scores), "least": min(scores), "cuML": peer_score}
        yield Figure(
            "score above cuML's", name, details["mean"] - peer_score, -SCORE_MARGIN, None, details
        )

        models = [forest(distrf, name, device="cuda") for _ in range(options.rounds)]
        seconds = _median_fit(models, X, y)
        details = {"seconds": seconds, **models[-1].fit_report_.seconds}
        from_host = "times as fast as cuML on the GPU, fit from NumPy at the default bins"
        yield Figure(from_host, name, peer_seconds / seconds, 15, None, details)
        cupy.get_default_memory_pool().free_all_blocks()
    yield Figure(label, "geometric mean", statistics.geometric_mean(ratios), 70)


def _median_fit(models: list[Any], X: Any, y: Any) -> float:
    """Of a fit of each model, after one to warm up."""
    models[0].fit(X, y)
    turns = iter(models)
    return median_seconds({"fit": lambda: next(turns).fit(X, y)}, len(models))["fit"]


def streams(options: Options) -> Iterator[Figure]:
    found: dict[int, list[float]] = {n_streams: [] for n_streams in STREAMS}
    for name, (X, y, _, _) in tables(options).items():
        on_gpu = cupy.asarray(X), cupy.asarray(y)
        fits = {
            n: functools.partial(forest(distrf, name, n_bins=peers.BINS, n_streams=n).fit, *on_gpu)
            for n in STREAMS
        }
        median_seconds(fits, 1)
        for n_streams, seconds in median_seconds(fits, options.rounds).items():
            found[n_streams].append(seconds)
            yield Figure(f"seconds on {n_streams} stream(s)", name, seconds)
    for n_streams, own in found.items():
        mean = statistics.geometric_mean(own)
        yield Figure(f"seconds on {n_streams} stream(s)", "geometric mean", mean)


def predict(options: Options) -> Iterator[Figure]:
    """Both walk the same trees: 100 of `deep`, grown on 200,000 rows. Each has its best run."""
    X, y, _, _ = workloads.make("deep", options.scale, options.seed)
    rows = cupy.asarray(X)
    for depth in (16, None):
        model = forest(distrf, "deep", max_depth=depth).fit(X[::5], y[::5])
        peer_seconds, shares = peers.time_nvforest(model.to_treelite(), rows)
        np.testing.assert_allclose(model.predict_proba(rows).get(), shares.get(), atol=1e-5)
        ends = [time.perf_counter()]
        for _ in range(PREDICTIONS):
            model.predict_proba(rows)  # which waits for its stream
            ends.append(time.perf_counter())
        seconds = min(end - start for start, end in itertools.pairwise(ends))
        yield Figure(
            "times as fast as nvForest, GPU predict",
            f"{len(X):,} rows, depth {depth or 'unlimited'}",
            peer_seconds / seconds,
            2,
            details={"seconds": seconds, "peer_seconds": peer_seconds},
        )
