"""Time a search against separate fits of its trials: `python -m benchmarks.tuning`.

Both sides grow the same forests and score them out of bag, which is checked. They take turns, after
a round that is not timed, and the search's time includes Optuna's.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from typing import Any

import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.datasets import make_classification

import distrf

SPACE = {"max_depth": (4, 12), "max_features": (0.05, 0.3), "min_samples_leaf": (1, 50, "log")}
N_FILES = 8


@contextlib.contextmanager
def place(name: str, frame: pd.DataFrame, n_workers: int) -> Iterator[Any]:
    """Yield the rows in memory, or lazily from Parquet with a cluster as the default."""
    if name == "process":
        yield frame
        return
    cluster = LocalCluster(n_workers, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, tempfile.TemporaryDirectory() as folder:
        dd.from_pandas(frame, npartitions=N_FILES).to_parquet(folder)
        with Client(cluster):
            yield dd.read_parquet(folder)


def compare(model: Any, X: Any, y: Any, n_trials: int) -> tuple[float, float]:
    """Return the seconds of the search, and of the separate fits."""
    started = time.perf_counter()
    _, trials = distrf.tune(model, X, y, SPACE, n_trials=n_trials)
    searched = time.perf_counter()
    scores = [
        clone(model).set_params(**values, oob_score=True).fit(X, y).oob_score_
        for values in trials[list(SPACE)].to_dict("records")
    ]
    fitted = time.perf_counter()
    if scores != trials.score.tolist():
        raise SystemExit("The search and the separate fits have different scores.")
    return searched - started, fitted - searched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--features", type=int, default=40)
    parser.add_argument("--trees", type=int, default=25)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--place", choices=["process", "cluster"], action="append")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* rows were drawn by every tree")

    X, y = make_classification(options.rows, options.features, n_informative=8, random_state=0)
    frame = pd.DataFrame(X.astype("float32")).add_prefix("x").assign(target=y)
    model = distrf.RandomForestClassifier(options.trees, random_state=0, device=options.device)
    for name in options.place or ["process", "cluster"]:
        with place(name, frame, options.workers) as rows:
            data = rows.drop(columns="target"), rows["target"]
            compare(model, *data, n_trials=1)
            rounds = [compare(model, *data, options.trials) for _ in range(options.repeats)]
        searches, fits = zip(*rounds, strict=True)
        ratios = [apart / together for together, apart in rounds]
        print(
            f"{name}: search {statistics.median(searches):.1f} s, "
            f"separate fits {statistics.median(fits):.1f} s, ratio {statistics.median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
