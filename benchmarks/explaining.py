"""`explain` beside shap, and `oob_importance` beside its fit.

`explain` is timed on the default forest of adult.parquet, in the folder DISTRF_TEST_DATA.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds

ADULT = Path(os.environ.get("DISTRF_TEST_DATA", ""), "adult.parquet")
CPU_ROWS, SHAP_ROWS, GPU_ROWS = 512, 16, 10_000


def on_the_cpu(options: Options) -> Iterator[Figure]:
    """On one thread. shap takes as long for each row, so it is given fewer."""
    if not ADULT.exists():
        return
    import shap

    model, X = _fitted("cpu")
    explainer, rows = shap.TreeExplainer(model.to_sklearn()), model.encode_for_export(X[:SHAP_ROWS])
    calls = {
        "distrf": functools.partial(model.set_params(n_jobs=1).explain, X[:CPU_ROWS]),
        "shap": functools.partial(explainer.shap_values, rows),
    }
    gap = np.abs(calls["distrf"]().values[:SHAP_ROWS] - calls["shap"]()).max()
    seconds = median_seconds(calls, options.rounds)
    details = {"distrf": seconds["distrf"] / CPU_ROWS, "shap": seconds["shap"] / SHAP_ROWS}
    times = details["shap"] / details["distrf"]
    details |= {"gap": gap, "nodes": model.forest_.n_nodes}
    yield Figure("speed over shap's", "adult, one thread", times, 25, None, details)


def on_a_gpu(options: Options) -> Iterator[Figure]:
    if not ADULT.exists():
        return
    model, X = _fitted("cuda")
    model.explain(X[:GPU_ROWS])
    seconds = median_seconds({"": functools.partial(model.explain, X[:GPU_ROWS])}, options.rounds)
    yield Figure("seconds to explain", f"adult, {GPU_ROWS} rows", seconds[""], None, 1)


def importance(options: Options) -> Iterator[Figure]:
    """With 30 trees, on a GPU if there is one."""
    for name, n_rows in (("tall", 1_000_000), ("deep", 300_000), ("small", 20_000)):
        scale = options.scale * n_rows / workloads.WORKLOADS[name].rows
        X, y, _, _ = workloads.make(name, scale, options.seed)
        model = forest(distrf, name, n_estimators=30, oob_importance=True)
        fits = [model.fit(X, y).fit_report_.seconds for _ in range(1 + options.rounds)][1:]
        seconds = pd.DataFrame(fits).median()
        details = {"importance": seconds.pop("importance"), "fit": seconds.sum()}
        times = details["importance"] / details["fit"]
        yield Figure("oob_importance over the fit", name, times, None, 2, details)


def _fitted(device: str) -> tuple[Any, pd.DataFrame]:
    X = pd.read_parquet(ADULT)
    y = X.pop("target")
    return distrf.RandomForestClassifier(random_state=0, device=device).fit(X, y), X
