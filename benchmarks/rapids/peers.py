"""Time cuML's trainer and nvForest's predictor, from the archive that pack.py writes.

cuML gets its best case: data that is on the GPU and column-major, a memory pool, and only its C++
`fit` timed, although its Python `fit` also converts the model.
"""

from __future__ import annotations

import ctypes
import functools
import time
from typing import Any, NamedTuple

import cupy
import numpy as np

from benchmarks import workloads

BINS = 128
STREAMS = 16


class Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("rows", "features", "classes", "trees", "max_depth")),
        *((name, ctypes.c_int) for name in ("max_features", "bins", "seed", "streams")),
        ("test_rows", ctypes.c_int),
        *((name, ctypes.c_void_p) for name in ("X", "X_test", "y", "predicted")),
        *((name, ctypes.c_double) for name in ("seconds", "nodes")),
    )


class Fit(NamedTuple):
    seconds: float
    score: float
    n_nodes: int


@functools.cache
def shim() -> ctypes.CDLL:
    """Raises OSError unless the archive has been activated."""
    return ctypes.CDLL("libshim.so")


def time_cuml(name: str, data: tuple[np.ndarray, ...], seed: int) -> Fit:
    """One fit, after a small one to warm up."""
    spec = workloads.WORKLOADS[name]
    X, y, X_test = map(cupy.asarray, data[:3])
    X, predicted = cupy.asfortranarray(X), cupy.empty(len(X_test), y.dtype)
    cupy.cuda.Device().synchronize()

    def fit(n_trees: int, n_streams: int, test_rows: int) -> Job:
        forest = spec.classes, n_trees, spec.max_depth or 2**31 - 1, spec.max_features
        arrays = (array.data.ptr for array in (X, X_test, y, predicted))
        job = Job(*X.shape, *forest, BINS, seed, n_streams, test_rows, *arrays)
        if shim().fit(ctypes.byref(job)):
            raise RuntimeError("cuML's fit failed.")
        return job

    fit(4, 4, 0)
    job = fit(spec.trees, STREAMS, len(X_test))
    return Fit(job.seconds, workloads.score(name, data[3], predicted.get()), int(job.nodes))


def time_nvforest(treelite_model: Any, X: Any) -> tuple[float, Any]:
    """Return its least seconds over layouts and chunk sizes, and its probabilities."""
    import nvforest

    best = float("inf")
    for layout in ("depth_first", "breadth_first", "layered"):
        forest = nvforest.load_from_treelite_model(
            treelite_model, device="gpu", layout=layout, precision="single"
        )
        for chunk_size in (1, 4, 8, 16, 32) * 3:
            cupy.cuda.Device().synchronize()
            started = time.perf_counter()
            shares = forest.predict_proba(X, chunk_size=chunk_size)
            cupy.cuda.Device().synchronize()
            best = min(best, time.perf_counter() - started)
    return best, shares
