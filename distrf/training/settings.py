"""An estimator's parameters once they are checked: plain values that can travel to a worker."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from distrf import _version
from distrf.engines import devices, rules
from distrf.engines.handle import MOST_WIDTH, Handle, get_handle
from distrf.engines.rules import Criterion
from distrf.host import cpu_count

ClassWeight: TypeAlias = Literal["balanced", "balanced_subsample"] | tuple[Mapping[Any, float], ...]


def release() -> str:
    return f"{_version.__version__} (forest version {rules.FOREST_VERSION})"


@dataclass(frozen=True)
class Resources:
    """What a fit may use. None of it changes the forest."""

    device: str
    n_streams: int
    n_jobs: int | None
    max_memory: int | None = None
    release: str = field(default_factory=release)  # the client's, which a worker must share

    def handle(self, on_worker: bool = False) -> Handle:
        """Return the calling thread's handle. A worker's other threads have tasks of their own."""
        device = self.device if self.device == "cuda" else devices.choose(self.device)
        if device == "cuda":  # which `get_handle` checks
            return get_handle(device, self.n_streams)
        n_jobs = min(self.n_jobs or (1 if on_worker else cpu_count()), MOST_WIDTH)
        return get_handle(device, n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs))

    def reading_threads(self, share: int | None = None) -> int:
        """How many partitions to read at once. On a worker, `share` is its share of the cores."""
        if self.device != "cpu" and devices.count_gpus():
            asked = self.n_jobs if self.n_jobs and self.n_jobs > 0 else MOST_WIDTH
            return min(devices.host_threads(), share or MOST_WIDTH, asked)
        return replace(self, device="cpu").handle(on_worker=share is not None).width


@dataclass(frozen=True)
class Settings:
    """The parameters that are not `Resources`. Fractions still wait for the table's size."""

    n_trees: int
    criterion: Criterion
    random_cuts: bool
    seed: int
    seed_is_given: bool
    n_bins: int
    categorical: frozenset[int]
    max_features: int | float | str  # a number, unless views may add to the features
    max_depth: int | None
    max_leaves: int | None
    min_samples_split: int | float
    min_samples_leaf: int | float
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    bootstrap: bool
    max_samples: int | float | None
    class_weight: ClassWeight | None
    n_groups: int
    quantiles: bool
    out_of_bag: bool
    max_time: float | None
    checkpoint: str | None
    verbose: bool
    forest_version: int = rules.FOREST_VERSION
    all_views: bool = False
    ccp_alpha: float = 0.0
    importance: bool = False
    directions: tuple[int, ...] = ()  # of `monotonic_cst`, by column; empty if all are 0
    max_forest_bytes: int | None = None  # only a search sets it

    @property
    def classify(self) -> bool:
        return self.criterion <= Criterion.ENTROPY

    @property
    def reads_out_of_bag(self) -> bool:
        return self.out_of_bag or self.importance

    @property
    def balance_table(self) -> bool:
        subsample = self.class_weight == "balanced_subsample"
        return self.class_weight == "balanced" or (subsample and not self.bootstrap)


def count_candidates(max_features: int | float | str, n_features: int) -> int:
    if isinstance(max_features, str):
        return max(
            1, math.isqrt(n_features) if max_features == "sqrt" else n_features.bit_length() - 1
        )
    if isinstance(max_features, int):
        return min(n_features, max_features)
    return max(1, int(max_features * n_features))
