"""Loading a large forest, and handing it to scikit-learn."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds

WORKLOAD = "deep"
MOST_SECONDS = {"load": 0.5, "export to scikit-learn": 2.0}


def run(options: Options) -> Iterator[Figure]:
    """The forest is fitted on a GPU if there is one. Its file is read from the page cache."""
    X, y, _, _ = workloads.make(WORKLOAD, options.scale, options.seed)
    model = forest(distrf, WORKLOAD).fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.distrf"))
        calls = {
            "load": functools.partial(distrf.load, path),
            "export to scikit-learn": model.to_sklearn,
        }
        seconds = median_seconds(calls, options.rounds)
        details = {"nodes": model.forest_.n_nodes, "file_bytes": path.stat().st_size}
    for name, most in MOST_SECONDS.items():
        yield Figure(f"seconds to {name}", WORKLOAD, seconds[name], at_most=most, details=details)
