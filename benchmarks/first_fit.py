"""The first fit in a process, with empty kernel caches and with full ones."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest

CACHES = ("DISTRF_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
CPU_CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "two classes": ("small", {}),
    "seven classes": ("cover", {}),
    "entropy": ("small", {"criterion": "entropy"}),
}
CPU_ROWS, CPU_TREES = 20_000, 10


def first_fit(options: Options) -> Iterator[Figure]:
    """`small` from NumPy. The time includes importing CuPy and starting CUDA.

    Importing the estimator, and so scikit-learn, is added in the details.
    """
    fresh = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for case, most in (("empty caches", 10), ("full caches", 1)):
            with concurrent.futures.ProcessPoolExecutor(1, fresh) as process:
                job = process.submit(_fit, options, Path(folder))
                importing, seconds, n_new, has_numba = job.result()
            details = {"with_imports": importing + seconds}
            yield Figure("seconds for a first fit", case, seconds, at_most=most, details=details)
            yield Figure("kernels compiled for a new shape", case, n_new, at_most=0)
            yield Figure("imports of the Numba engine", case, int(has_numba), at_most=0)


def on_the_cpu(options: Options) -> Iterator[Figure]:
    """Each usual kind of task has a builder of its own, and the rest share two."""
    fresh = multiprocessing.get_context("spawn")
    for case, (name, parameters) in CPU_CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            for cache, most in (("empty cache", 10), ("full cache", 2)):
                with concurrent.futures.ProcessPoolExecutor(1, fresh) as process:
                    job = process.submit(_fit_on_the_cpu, options, Path(folder), name, parameters)
                    seconds, n_new = job.result()
                own = f"{case}, {cache}"
                yield Figure("seconds for a first CPU fit", own, seconds, at_most=most)
                yield Figure("CPU kernels compiled for a new shape", own, n_new, at_most=0)


def _fit_on_the_cpu(
    options: Options, folder: Path, name: str, parameters: dict[str, Any]
) -> tuple[float, int]:
    """The time includes importing Numba, but not scikit-learn."""
    os.environ["DISTRF_CACHE_DIR"] = str(folder)
    X, y, _, _ = workloads.make(name, CPU_ROWS / workloads.WORKLOADS[name].rows, options.seed)
    model = forest(distrf, name, device="cpu", n_estimators=CPU_TREES, **parameters)
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started

    cached = set(folder.rglob("*"))
    model.fit(X[:300, :10], y[:300])
    model.fit(np.tile(X, (5, 3)), np.tile(y, 5))
    return seconds, len(set(folder.rglob("*")) - cached)


def _fit(options: Options, folder: Path) -> tuple[float, float, int, bool]:
    os.environ.update({name: str(folder / name) for name in CACHES})
    X, y, _, _ = workloads.make("small", options.scale, options.seed)
    started = time.perf_counter()
    model = forest(distrf, "small", device="cuda")
    imported = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - imported

    cached = set(folder.rglob("*"))
    for name, scale in (("deep", 0.5), ("wide", 0.05)):
        forest(distrf, name, device="cuda").fit(*workloads.make(name, scale, options.seed)[:2])
    n_new = len(set(folder.rglob("*")) - cached)
    return imported - started, seconds, n_new, "distrf.engines.cpu" in sys.modules
