"""Fits and predictions on the CPU, beside scikit-learn's and oneDAL's."""

from __future__ import annotations

import functools
import importlib.util
import pickle
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.ensemble
from dask.system import CPU_COUNT

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds
from benchmarks.workloads import WORKLOADS

# At full size scikit-learn would take a day, so every library gets these rows.
ROWS = {
    "tall": 500_000,
    "deep": 150_000,
    "cover": 100_000,
    "regress": 50_000,
    "wide": 20_000,
    "classes": 50_000,
    "small": 20_000,
}
SKLEARN_SHARE = 0.1  # of the trees; it has no fixed cost, so its time is taken to follow them
TARGETS = {"oneDAL": (3.5, 5.5), "scikit-learn": (None, 15.0)}  # on each, and the geometric mean
SCORE_MARGIN = 0.02  # so few trees are noisy; this only tells that a fast forest is a real one
SINGLE_ROWS = 200


def fit(options: Options) -> Iterator[Figure]:
    libraries = {"distrf": distrf, "scikit-learn": sklearn.ensemble, **_onedal()}
    ratios: dict[tuple[str, str], list[float]] = {}
    for name in options.workloads:
        scale = options.scale * ROWS[name] / WORKLOADS[name].rows
        X, y, X_test, y_test = workloads.make(name, scale, options.seed)
        n_fewer = round(SKLEARN_SHARE * WORKLOADS[name].trees)
        for n_jobs in sorted({1, CPU_COUNT}):
            models = {peer: forest(own, name, n_jobs=n_jobs) for peer, own in libraries.items()}
            models["scikit-learn"].set_params(n_estimators=n_fewer)
            models["distrf"].set_params(device="cpu")
            for model in models.values():
                model.fit(X[:500], y[:500])
            fits = {peer: functools.partial(model.fit, X, y) for peer, model in models.items()}
            seconds = median_seconds(fits, options.rounds)
            seconds["scikit-learn"] /= SKLEARN_SHARE
            if "oneDAL" in models and not hasattr(models["oneDAL"], "_onedal_estimator"):
                raise RuntimeError("scikit-learn-intelex has fallen back to scikit-learn.")
            for peer in sorted(libraries.keys() - {"distrf"}):
                label = f"times as fast as {peer}, CPU fit on {n_jobs} thread(s)"
                ratios.setdefault((peer, label), []).append(seconds[peer] / seconds["distrf"])
                details = {"seconds": seconds["distrf"], "peer_seconds": seconds[peer]}
                yield Figure(label, name, ratios[peer, label][-1], TARGETS[peer][0], None, details)
        models["distrf"].set_params(n_estimators=n_fewer).fit(X, y)
        scores = {
            peer: workloads.score(name, y_test, models[peer].predict(X_test))
            for peer in ("distrf", "scikit-learn")
        }
        lead = scores["distrf"] - scores["scikit-learn"]
        yield Figure("score above scikit-learn's", name, lead, -SCORE_MARGIN, None, scores)
        share = _saved_bytes(models["distrf"]) / len(pickle.dumps(models["scikit-learn"]))
        yield Figure("model file over scikit-learn's pickle", name, share, at_most=0.25)
    for (peer, label), own in ratios.items():
        yield Figure(label, "geometric mean", statistics.geometric_mean(own), TARGETS[peer][1])


def predict(options: Options) -> Iterator[Figure]:
    """Both libraries walk the same trees: 100 of `deep`, grown on 200,000 rows."""
    X, y, _, _ = workloads.make("deep", options.scale, options.seed)
    for depth in (16, None):
        ours = forest(distrf, "deep", max_depth=depth, device="cpu").fit(X[::5], y[::5])
        models = {"distrf": ours, "scikit-learn": ours.to_sklearn()}
        np.testing.assert_allclose(*(m.predict_proba(X[:999]) for m in models.values()), atol=1e-6)
        rows = [X[at : at + 1] for at in range(SINGLE_ROWS)]
        cases = [(f"{len(X):,} rows", [X], n_jobs, 3.0) for n_jobs in sorted({1, CPU_COUNT})]
        for size, batches, n_jobs, target in (*cases, ("one row", rows, 1, 20.0)):
            calls = {
                peer: functools.partial(_predict_each, model.set_params(n_jobs=n_jobs), batches)
                for peer, model in models.items()
            }
            ours_s, peer_s = (
                s / len(batches) for s in median_seconds(calls, options.rounds).values()
            )
            yield Figure(
                f"times as fast as scikit-learn, CPU predict on {n_jobs} thread(s)",
                f"{size}, depth {depth or 'unlimited'}",
                peer_s / ours_s,
                target,
                details={"seconds": ours_s, "peer_seconds": peer_s},
            )


def _predict_each(model: Any, batches: list[np.ndarray]) -> None:
    for batch in batches:
        model.predict(batch)


def _onedal() -> dict[str, Any]:
    if importlib.util.find_spec("sklearnex") is None:
        print("scikit-learn-intelex is not installed, so oneDAL is left out.", file=sys.stderr)
        return {}
    return {"oneDAL": importlib.import_module("sklearnex.ensemble")}


def _saved_bytes(model: Any) -> int:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return Path(folder, "model").stat().st_size
