"""The table: rows as engines see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from distrf.table.arrays import Array, HostArray

MAX_ROWS = 2**30  # that one tree can grow on, since a leaf names its shares in 30 bits


@dataclass(frozen=True, eq=False)
class Table:
    """Binned rows: a whole table, or the piece that one partition gives."""

    bins: Any  # (n_rows, n_features) uint8 as suits the engine that made it, or SparseBins
    targets: Array  # (n_rows, n_outputs) int32
    weights: HostArray | None  # (n_rows,) float64
    start: int = 0  # the number of its first row, among those of its row group

    @property
    def n_rows(self) -> int:
        return len(self.bins)

    @property
    def nbytes(self) -> int:
        weight_bytes = 0 if self.weights is None else self.weights.nbytes
        return int(self.bins.nbytes + self.targets.nbytes + weight_bytes)

    def take(self, rows: HostArray) -> Table:
        weights = None if self.weights is None else self.weights[rows]
        return Table(self.bins[rows], self.targets[rows], weights, self.start)
