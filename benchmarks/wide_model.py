"""Saving and loading a model of 100,000 columns, whose file is nearly all bins."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import distrf
from benchmarks.measuring import Figure, Options, median_seconds

N_COLUMNS = 100_000
N_ROWS = 256
DISTINCT_VALUES = {"2 values": 2, "10 values": 10, "255 bins": None}  # None: float32 noise


def run(options: Options) -> Iterator[Figure]:
    """The file is on a local disk, and is read from the page cache."""
    for case, n_values in DISTINCT_VALUES.items():
        model, row = _fit(n_values, options)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.distrf")
            calls = {
                "save": functools.partial(model.save, path),
                "load": functools.partial(distrf.load, path),
                "load and predict a row": functools.partial(_load_and_predict, path, row),
            }
            seconds = median_seconds(calls, options.rounds)
            details = {"columns": model.n_features_in_, "file_bytes": path.stat().st_size}
        for name, value in seconds.items():
            most = 0.5 if name in ("save", "load") else None
            yield Figure(
                f"seconds to {name}", f"wide model, {case}", value, at_most=most, details=details
            )


def _fit(
    n_values: int | None, options: Options
) -> tuple[distrf.RandomForestClassifier, np.ndarray]:
    random = np.random.default_rng(options.seed)
    shape = N_ROWS, max(1, int(N_COLUMNS * options.scale))
    if n_values is None:
        X = random.standard_normal(shape, np.float32)
    else:
        X = random.integers(n_values, size=shape, dtype=np.uint8).astype(np.float32)
    model = distrf.RandomForestClassifier(10, n_bins=255, random_state=0, device="cpu")
    return model.fit(X, X[:, 0] > 0), X[:1].copy()


def _load_and_predict(path: Path, row: np.ndarray) -> None:
    distrf.load(path).predict(row)
