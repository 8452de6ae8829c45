"""A row group's table that an engine keeps from one fit to the next."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distrf.engines.engine import Engine
from distrf.engines.rules import LoadedTable
from distrf.table.binned import Table
from distrf.training.plan import Plan


class ReusableTable:
    """Joins its pieces once. A plan that draws rows in another way changes only their rates."""

    def __init__(self, pieces: Sequence[Table]) -> None:
        self.loaded: LoadedTable | None = None
        self._pieces = sorted(pieces, key=lambda piece: piece.start)
        self._plan: Plan | None = None
        self._checksum: int | None = None

    def load(self, engine: Engine, plan: Plan) -> LoadedTable:
        if self.loaded is not None and plan.draws_like(self._plan):
            return self.loaded
        self.unload(engine)
        table = self.loaded = engine.load(self._pieces, plan.schema.bins, plan.sampling)
        parts = [piece.weights for piece in self._pieces if piece.weights is not None]
        weights = np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)
        # No engine copies a lone piece that is in its own layout.
        self._pieces = [Table(table.bins, table.targets, weights)]
        self._plan = plan
        return table

    def checksum(self, engine: Engine) -> int:
        assert self.loaded is not None
        if self._checksum is None:
            self._checksum = engine.checksum(self.loaded)
        return self._checksum

    def unload(self, engine: Engine) -> None:
        if self.loaded is not None:
            engine.unload(self.loaded)
        self.loaded = self._plan = self._checksum = None
