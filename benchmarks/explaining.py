"""`explain` beside shap, for the default forest of adult.parquet in the folder DISTRF_TEST_DATA."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import distrf
from benchmarks.measuring import Figure, Options, median_seconds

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


def _fitted(device: str) -> tuple[Any, pd.DataFrame]:
    X = pd.read_parquet(ADULT)
    y = X.pop("target")
    return distrf.RandomForestClassifier(random_state=0, device=device).fit(X, y), X
