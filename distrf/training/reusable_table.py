"""A row group's table that an engine keeps from one fit to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distrf.engines.engine import Engine
from distrf.engines.rules import LoadedTable
from distrf.table.binned import Table
from distrf.table.sparse import SparseBins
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
        self._pieces = [_for_engine(piece, engine, plan) for piece in self._pieces]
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


def _for_engine(piece: Table, engine: Engine, plan: Plan) -> Table:
    """On a cluster, another kind of engine may have binned the piece."""
    bins, stays_sparse = piece.bins, plan.is_sparse_on(engine)
    if isinstance(bins, SparseBins):
        return piece if stays_sparse else replace(piece, bins=bins.dense())
    if stays_sparse:
        return replace(piece, bins=SparseBins.of_dense(bins, plan.schema.bins.listed.zero_bins))
    return piece
