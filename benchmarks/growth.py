"""How a CPU fit's time and memory follow its size."""

from __future__ import annotations

import functools
import tracemalloc
from collections.abc import Callable, Iterator

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds

BASE_ROWS, BASE_TREES = 500_000, 10


def growth(options: Options) -> Iterator[Figure]:
    """`tall`, whose depth is 16. Memory is all that the fit allocates, its forest included."""
    n_rows = round(BASE_ROWS * options.scale)
    scale = 10 * n_rows / workloads.WORKLOADS["tall"].rows
    X, y, _, _ = workloads.make("tall", scale, options.seed)
    sizes = {"base": (n_rows, 1), "rows": (10 * n_rows, 1), "trees": (n_rows, 10)}
    models = {
        case: forest(distrf, "tall", n_estimators=times * BASE_TREES, device="cpu")
        for case, (_, times) in sizes.items()
    }
    fits = {
        case: functools.partial(models[case].fit, X[:n], y[:n]) for case, (n, _) in sizes.items()
    }
    fits["base"]()
    seconds = median_seconds(fits, options.rounds)
    peaks = {case: _peak_bytes(fit) for case, fit in fits.items()}
    for case in ("rows", "trees"):
        for name, found, most in (("time", seconds, 12), ("memory", peaks, 11)):
            details = {"base": found["base"], "tenfold": found[case]}
            ratio = found[case] / found["base"]
            yield Figure(f"{name} at ten times the size", case, ratio, None, most, details)

    # The report's peak is the table, its encoded targets and the threads' scratch space.
    model, table_bytes = models["rows"], X.size
    allowed = model.fit_report_.workers[0].peak_bytes - table_bytes + 8 * model.forest_.n_nodes
    details = {"peak_bytes": peaks["rows"], "table_bytes": table_bytes, "allowed_bytes": allowed}
    share = (peaks["rows"] - allowed) / table_bytes
    name = "host memory beyond forest, targets and scratch, in tables"
    yield Figure(name, f"{len(X):,} rows", share, None, 1.5, details)


def _peak_bytes(call: Callable[[], object]) -> int:
    """NumPy reports its arrays to tracemalloc, and the kernels allocate nothing."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
