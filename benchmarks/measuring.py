"""What every suite shares: its options, its results, and timing."""

from __future__ import annotations

import concurrent.futures
import functools
import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.workloads import WORKLOADS, make


@dataclass(frozen=True)
class Options:
    workloads: tuple[str, ...]
    scale: float  # of every table's rows
    seed: int
    rounds: int
    peer_seeds: int = 1


@dataclass(frozen=True)
class Figure:
    """One measured value, and the target that it should reach or stay under."""

    name: str
    case: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def misses(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)


@functools.cache
def tables(options: Options) -> dict[str, tuple[np.ndarray, ...]]:
    """Each chosen workload's arrays, made once for all suites."""
    with concurrent.futures.ThreadPoolExecutor() as threads:
        made = threads.map(lambda name: make(name, options.scale, options.seed), options.workloads)
        return dict(zip(options.workloads, made, strict=True))


def forest(library: Any, name: str, **parameters: Any) -> Any:
    """Return a library's estimator with a workload's settings."""
    spec = WORKLOADS[name]
    kind = library.RandomForestClassifier if spec.classes else library.RandomForestRegressor
    own = {"n_estimators": spec.trees, "max_depth": spec.max_depth, "random_state": 0}
    return kind(max_features=spec.max_features, **own | parameters)


def median_seconds(calls: Mapping[Any, Callable[[], object]], rounds: int) -> dict[Any, float]:
    """Time the calls by turns, so that a slow spell of the machine falls on all of them."""
    seconds: dict[Any, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            gc.collect()
            started = time.perf_counter()
            result = call()
            seconds[key].append(time.perf_counter() - started)
            del result  # freeing it is no part of the call
    return {key: statistics.median(own) for key, own in seconds.items()}
