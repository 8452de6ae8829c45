"""`explain` beside shap and XGBoost, and `oob_importance` beside its fit.

`explain` is timed on the default forest of adult.parquet, in the folder DISTRF_TEST_DATA.
"""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds

ADULT = Path(os.environ.get("DISTRF_TEST_DATA", ""), "adult.parquet")
CPU_ROWS, SHAP_ROWS, GPU_ROWS = 512, 16, 10_000
# Its trees are smaller than distrf's, so it takes more of them to have as many nodes.
XGBOOST_FOREST = {
    "device": "cuda",
    "num_parallel_tree": 175,
    "max_depth": 30,
    "subsample": 0.632,
    "colsample_bynode": 0.25,
    "lambda": 0,
    "eta": 1,
}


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
    calls = {"distrf": functools.partial(model.explain, X[:GPU_ROWS])}
    details = {"nodes": model.forest_.n_nodes}
    if importlib.util.find_spec("xgboost"):
        calls["XGBoost"], details["peer_nodes"] = _xgboost_shap(model, X)
    median_seconds(calls, 1)
    seconds = median_seconds(calls, options.rounds)
    case = f"adult, {GPU_ROWS} rows"
    yield Figure("seconds to explain", case, seconds["distrf"], None, 1, details | seconds)


def _xgboost_shap(model: Any, X: pd.DataFrame) -> tuple[Callable[[], object], int]:
    """Return a call of GPU SHAP on XGBoost's own random forest, and that forest's nodes."""
    import xgboost

    rows = model.encode_for_export(X)
    y = pd.factorize(pd.read_parquet(ADULT, columns=["target"]).target)[0]
    booster = xgboost.train(XGBOOST_FOREST, xgboost.DMatrix(rows, y), 1)
    n_nodes = sum(tree.count("\n") for tree in booster.get_dump())
    return lambda: booster.predict(xgboost.DMatrix(rows[:GPU_ROWS]), pred_contribs=True), n_nodes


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
