"""A model, not a measurement: `tall` with a billion rows on many GPUs, from one GPU's steps.

Every step is taken to grow in proportion to its rows, and workers to fetch at the rate of two
processes on one host, however many fetch at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.measuring import Figure

ROWS = 1_000_000_000
GPUS = (1, 2, 4, 8, 16, 32, 64)
TARGET_BYTES = 4


@dataclass(frozen=True)
class Steps:
    n_trees: int
    fixed: float  # seconds for the schema and the merge, and what Dask adds to growing
    read_row: float  # seconds to survey and bin a row
    move_row: float  # to fetch it, binned, from another worker
    grow_row: float  # and to grow one tree on it

    @classmethod
    def of(cls, on_cluster: Any, alone: Any, shape: tuple[int, ...], rate: float) -> Steps:
        steps, growing = on_cluster.fit_report_.seconds, alone.fit_report_.seconds["grow"]
        n_rows, n_features = shape
        return cls(
            n_trees=alone.n_estimators,
            fixed=steps["schema"] + steps["grow"] - growing + steps["merge"],
            read_row=(steps["survey"] + steps["bin"]) / n_rows,
            move_row=(n_features + TARGET_BYTES) / rate,
            grow_row=growing / n_rows / alone.n_estimators,
        )

    def seconds(self, n_gpus: int, row_groups: int) -> dict[str, float]:
        held = ROWS / row_groups
        return {
            "fixed": self.fixed,
            "read": self.read_row * ROWS / n_gpus,
            "exchange": self.move_row * held * (n_gpus - 1) / n_gpus,
            "grow": self.grow_row * held * -(-self.n_trees // n_gpus),
        }


def figures(steps: Steps) -> Iterator[Figure]:
    yield Figure("inputs of the model", "rows", ROWS, details=asdict(steps))
    for n_gpus in GPUS:
        for row_groups in sorted({1, n_gpus}):
            parts, case = steps.seconds(n_gpus, row_groups), f"{n_gpus} GPU(s), {row_groups=}"
            yield Figure("modelled seconds", case, sum(parts.values()), details=parts)
