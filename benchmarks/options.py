"""A fit with one costly option, against the same fit without it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, forest, median_seconds

CPU_SCALE, CPU_TREES = 0.2, 32


class Case(NamedTuple):
    name: str
    workload: str
    parameters: dict[str, Any]
    at_most: float
    n_outputs: int = 1


CASES = (
    Case("balanced_subsample", "deep", {"class_weight": "balanced_subsample"}, 2),
    Case("max_leaf_nodes=256", "deep", {"max_leaf_nodes": 256}, 1),
    Case("quantiles", "regress", {"quantiles": True}, 2),
    Case("eight outputs", "regress", {}, 3, n_outputs=8),
)


def on_the_cpu(options: Options) -> Iterator[Figure]:
    yield from _compare(options, CPU_SCALE, device="cpu", n_estimators=CPU_TREES)


def on_a_gpu(options: Options) -> Iterator[Figure]:
    yield from _compare(options, 1, device="cuda")


def _compare(options: Options, scale: float, **common: Any) -> Iterator[Figure]:
    """Each fit runs once before it is timed, so that its kernels are compiled."""
    for case in CASES:
        if case.workload not in options.workloads:
            continue
        X, y, _, _ = workloads.make(case.workload, options.scale * scale, options.seed)
        plain = forest(distrf, case.workload, **common)
        model = forest(distrf, case.workload, **common, **case.parameters)
        calls = {
            "without": functools.partial(plain.fit, X, y),
            "with": functools.partial(model.fit, X, _outputs(X, y, case.n_outputs)),
        }
        median_seconds(calls, 1)
        seconds = median_seconds(calls, options.rounds)
        yield Figure(
            "times the plain fit",
            f"{case.name}, {case.workload}, {common['device']}",
            seconds["with"] / seconds["without"],
            at_most=case.at_most,
            details=seconds,
        )


def _outputs(X: np.ndarray, y: np.ndarray, n_outputs: int) -> np.ndarray:
    """Each further output is the first, shifted by a column of its own."""
    return y if n_outputs == 1 else np.column_stack([y, y[:, None] + np.tanh(X[:, 1:n_outputs])])
