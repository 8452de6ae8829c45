"""A model, not a measurement: `tall` with a billion rows on many GPUs, from one GPU's steps.

Every step is taken to grow in proportion to its rows, and workers to fetch at the rate of two
processes on one host, however many fetch at once. Reading takes as long as the workers or the
scheduler need, whichever is more, and no two steps overlap.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from benchmarks.measuring import Figure
from distrf.training.streaming.sizes import MOST_MOVED_BYTES

ROWS = 1_000_000_000
GPUS = (1, 8, 64)
TREES = (100, 10)
TARGET_BYTES = COUNT_BYTES = 4
IN_BAG = 1 - math.exp(-1)
PARTITION_BYTES = 128 << 20  # Dask's own choice
PARTITION_TASKS = 3  # to read, survey and bin it, if it is in no bundle


class Network(NamedTuple):
    move_byte: float  # seconds to fetch a byte from another worker
    task: float  # and for the scheduler to see a task through


@dataclass(frozen=True)
class Steps:
    n_features: int
    fixed: float  # seconds for the schema and the merge
    task: float
    move_byte: float
    read_row: float  # to survey and bin a row
    load_row: float  # to upload it: all that a cluster adds to growing is counted here
    grow_row: float  # to grow one tree on it
    stream_row: float  # and to do so by counting and gathering it

    @classmethod
    def of(
        cls, on_cluster: Any, alone: Any, streamed: Any, shape: tuple[int, ...], network: Network
    ) -> Steps:
        steps, growing = on_cluster.fit_report_.seconds, alone.fit_report_.seconds["grow"]
        n_rows, n_features = shape
        return cls(
            n_features=n_features,
            fixed=steps["schema"] + steps["merge"],
            task=network.task,
            move_byte=network.move_byte,
            read_row=(steps["survey"] + steps["bin"]) / n_rows,
            load_row=(steps["grow"] - growing) / n_rows,
            grow_row=growing / n_rows / alone.n_estimators,
            stream_row=streamed.fit_report_.seconds["grow"] / n_rows / streamed.n_estimators,
        )

    def reading(self, n_gpus: int) -> float:
        n_tasks = PARTITION_TASKS * -(-ROWS * self.n_features * 4 // PARTITION_BYTES)
        return self.fixed + max(self.read_row * ROWS / n_gpus, self.task * n_tasks)

    def copied(self, n_gpus: int, n_trees: int) -> dict[str, float]:
        """Each worker fetches the whole table once, and grows its own trees."""
        n_bytes = ROWS * (self.n_features + TARGET_BYTES)
        return {
            "read": self.reading(n_gpus),
            "exchange": self.move_byte * n_bytes * (n_gpus - 1) / n_gpus,
            "grow": (self.load_row + self.grow_row * -(-n_trees // n_gpus)) * ROWS,
        }

    def spread(self, n_gpus: int, n_trees: int) -> dict[str, float]:
        """Each fetches its share of every tree's bag, in rounds that have a task for each pair."""
        own_rows = n_trees * ROWS / n_gpus
        n_bytes = own_rows * IN_BAG * (self.n_features + TARGET_BYTES + COUNT_BYTES)
        n_tasks = math.ceil(n_bytes / MOST_MOVED_BYTES) * n_gpus * (n_gpus + 2)
        fetching = self.move_byte * n_bytes * (n_gpus - 1) / n_gpus
        return {
            "read": self.reading(n_gpus),
            "exchange": max(fetching, self.task * n_tasks),
            "grow": self.stream_row * own_rows,
        }


def figures(steps: Steps) -> Iterator[Figure]:
    yield Figure("inputs of the model", "rows", ROWS, details=asdict(steps))
    for n_trees, n_gpus, way in itertools.product(TREES, GPUS, (steps.copied, steps.spread)):
        parts, case = way(n_gpus, n_trees), f"{n_trees} trees, {n_gpus} GPU(s), {way.__name__}"
        yield Figure("modelled seconds", case, sum(parts.values()), details=parts)
