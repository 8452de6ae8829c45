"""A model, not a measurement: `tall` with a billion rows on many GPUs, from one GPU's steps.

Every step is taken to grow in proportion to its rows, and workers to fetch at the rate of two
processes on one host, however many fetch at once. Reading takes as long as the workers or the
scheduler need, whichever is more, and no two steps overlap.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from benchmarks.measuring import Figure

ROWS = 1_000_000_000
GPUS = (1, 2, 4, 8, 16, 32, 64)
TARGET_BYTES = 4
PARTITION_BYTES = 128 << 20  # Dask's own choice
PARTITION_TASKS = 3  # to survey and bin it; with row groups, also one for each


class Network(NamedTuple):
    move_byte: float  # seconds to fetch a byte from another worker
    task: float  # and for the scheduler to see a task through


@dataclass(frozen=True)
class Steps:
    n_trees: int
    n_partitions: int
    fixed: float  # seconds for the schema and the merge
    task: float
    read_row: float  # to survey and bin a row
    move_row: float  # to fetch it, binned, from another worker
    load_row: float  # to upload it: all that a cluster adds to growing is counted here
    grow_row: float  # and to grow one tree on it

    @classmethod
    def of(cls, on_cluster: Any, alone: Any, shape: tuple[int, ...], network: Network) -> Steps:
        steps, growing = on_cluster.fit_report_.seconds, alone.fit_report_.seconds["grow"]
        n_rows, n_features = shape
        return cls(
            n_trees=alone.n_estimators,
            n_partitions=-(-ROWS * n_features * 4 // PARTITION_BYTES),
            fixed=steps["schema"] + steps["merge"],
            task=network.task,
            read_row=(steps["survey"] + steps["bin"]) / n_rows,
            move_row=(n_features + TARGET_BYTES) * network.move_byte,
            load_row=(steps["grow"] - growing) / n_rows,
            grow_row=growing / n_rows / alone.n_estimators,
        )

    def seconds(self, n_gpus: int, row_groups: int) -> dict[str, float]:
        held = ROWS / row_groups
        n_tasks = self.n_partitions * (PARTITION_TASKS + row_groups * (row_groups > 1))
        return {
            "fixed": self.fixed,
            "read": max(self.read_row * ROWS / n_gpus, self.task * n_tasks),
            "exchange": self.move_row * held * (n_gpus - 1) / n_gpus,
            "load": self.load_row * held,
            "grow": self.grow_row * held * -(-self.n_trees // n_gpus),
        }


def figures(steps: Steps) -> Iterator[Figure]:
    yield Figure("inputs of the model", "rows", ROWS, details=asdict(steps))
    for n_gpus in GPUS:
        for row_groups in (groups for groups in GPUS if groups <= n_gpus):
            parts, case = steps.seconds(n_gpus, row_groups), f"{n_gpus} GPU(s), {row_groups=}"
            yield Figure("modelled seconds", case, sum(parts.values()), details=parts)
