"""Fits and predictions on sparse matrices."""

from __future__ import annotations

import functools
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import sklearn.ensemble

import distrf
from benchmarks.measuring import Figure, Options, median_seconds

N_TREES = 20
WARMING_ROWS = 2_000
SCORE_MARGIN = 0.03  # this only tells that a fast forest is a real one


class Matrix(NamedTuple):
    n_rows: int
    n_columns: int
    row_values: int
    is_text: bool = False  # counts of words by Zipf's law, and not floats that are strewn evenly

    def make(self, options: Options, part: int = 0) -> tuple[Any, np.ndarray]:
        """Return rows, and the sign of a linear function that every part shares."""
        random = np.random.default_rng([options.seed, part])
        n_rows = max(WARMING_ROWS, round(self.n_rows * options.scale))
        places = random.random(n_rows * self.row_values)
        if self.is_text:
            columns = 10 * (self.n_columns / 10 + 1) ** places - 10
            values = random.geometric(0.7, len(places)).astype(np.float32)
        else:
            columns, values = places * self.n_columns, random.random(len(places), np.float32)
        starts = np.arange(n_rows + 1, dtype=np.int32) * self.row_values
        cells = values, columns.astype(np.int32), starts
        X = scipy.sparse.csr_array(cells, (n_rows, self.n_columns))
        X.sum_duplicates()
        signal = X @ np.random.default_rng(options.seed).standard_normal(self.n_columns)
        return X, signal > np.median(signal)

    def describe(self, X: Any) -> str:
        kind = "word counts" if self.is_text else "floats"
        return f"{X.shape[0]:,} x {X.shape[1]:,}, {X.nnz / np.prod(X.shape):.2%} {kind}"


def on_the_cpu(options: Options) -> Iterator[Figure]:
    """Each library predicts other rows with its own trees, on one thread."""
    for is_text, target in ((False, 2.0), (True, None)):
        matrix = Matrix(25_000, 10_000, 50, is_text)
        (X, y), (X_test, y_test) = matrix.make(options), matrix.make(options, 1)
        shared = {"n_estimators": N_TREES, "n_jobs": 1, "random_state": 0}
        models = {
            "distrf": distrf.RandomForestClassifier(**shared, device="cpu"),
            "scikit-learn": sklearn.ensemble.RandomForestClassifier(**shared),
        }
        models["distrf"].fit(X, y).predict(X_test)
        for step, arguments in (("fit", (X, y)), ("predict", (X_test,))):
            calls = {
                peer: functools.partial(getattr(model, step), *arguments)
                for peer, model in models.items()
            }
            ours, theirs = median_seconds(calls, options.rounds).values()
            name = f"times as fast as scikit-learn, sparse CPU {step}"
            details = {"seconds": ours, "peer_seconds": theirs}
            yield Figure(name, matrix.describe(X), theirs / ours, target, None, details)
        scores = {peer: model.score(X_test, y_test) for peer, model in models.items()}
        lead = scores["distrf"] - scores["scikit-learn"]
        name = "score above scikit-learn's"
        yield Figure(name, matrix.describe(X), lead, -SCORE_MARGIN, None, scores)


def on_a_gpu(options: Options) -> Iterator[Figure]:
    matrix = Matrix(100_000, 20_000, 40)
    X, y = matrix.make(options)
    model = distrf.RandomForestClassifier(N_TREES, random_state=0, device="cuda").fit(X, y)
    (seconds,) = median_seconds({"fit": lambda: model.fit(X, y)}, options.rounds).values()
    details = dict(model.fit_report_.seconds)
    yield Figure("seconds for a sparse GPU fit", matrix.describe(X), seconds, None, 1.5, details)


def a_million_rows(options: Options) -> Iterator[Figure]:
    """The most that a fit of two trees and a prediction allocate, beside the input.

    Nearly every float is its column's only one of that value, and so gets a bin.
    """
    for is_text, most in ((True, 24), (False, 64)):
        matrix = Matrix(1_000_000, 100_000, 30, is_text)
        X, y = matrix.make(options)
        model = distrf.RandomForestClassifier(2, n_jobs=2, random_state=0, device="cpu")
        model.fit(X[:WARMING_ROWS], y[:WARMING_ROWS]).predict(X[:WARMING_ROWS])
        tracemalloc.start()
        started = time.perf_counter()
        model.fit(X, y)
        fitted = time.perf_counter()
        model.predict(X)
        details = {"fit_seconds": fitted - started, "predict_seconds": time.perf_counter() - fitted}
        peak = details["peak_bytes"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        name = "bytes for each stored value"
        yield Figure(name, matrix.describe(X), peak / X.nnz, None, most, details)
