"""The pieces of a table that one process holds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distrf.engines.arena import Arena
from distrf.engines.counting import Gatherer
from distrf.engines.engine import Engine
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.table.binned import Table
from distrf.table.rates import Scaling
from distrf.training import passes
from distrf.training.bundle import Bundle
from distrf.training.passes import Expected
from distrf.training.plan import Plan
from distrf.training.streaming import scratch
from distrf.training.streaming.sizes import (
    ROW_SCRATCH_BYTES,
    Rooms,
    Sizes,
    gathering_row_bytes,
)
from distrf.training.streaming.store import Fetch, Hold, Shelf, Store
from distrf.training.threads import Threads


class Group(NamedTuple):
    """A row group, which is the whole table unless there are several."""

    number: int
    scaling: Scaling | None  # None while its weights are being added up


class Piece(NamedTuple):
    group: int
    rows: range  # by their numbers in the group
    fetch: Fetch

    def read(self) -> Table:
        bins, targets, *weights = self.fetch(0)
        return Table(bins, targets, next(iter(weights), None), self.rows.start)


class Share:
    """Its pieces are in *lots*, which are binned, lost and asked for together."""

    def __init__(self, arena: Arena, host: Arena, root: Path, on_worker: bool) -> None:
        """`host` is `arena`, unless that is a GPU's."""
        self.host, self._on_worker = host, on_worker
        self._rooms = Rooms.of(arena, host, on_worker)
        self.store = Store(self._rooms.kept, host, root)
        self.lots: dict[int, list[Piece]] = {}
        self.is_prepared = False
        self._shelf = Shelf(self.store)
        self._pin: Hold | None = None

    @property
    def placement(self) -> str:
        return "disk" if self._shelf.path else "host"

    def prepare(self, engine: Engine, plan: Plan) -> Sizes:
        """Begin a fit. Raises MemoryLimitError if there is too little memory for any."""
        self.sizes, self.is_prepared = Sizes.of(engine, plan, self._rooms, self._on_worker), True
        self._pin = engine.pin if isinstance(engine, Gatherer) else None
        return self.sizes

    def require_disk(self, n_bytes: int, n_alike: int = 1) -> None:
        """Refuse to keep this much, unless the disk can take what memory cannot, for `n_alike`."""
        if n_bytes > self._rooms.kept:
            scratch.require_room(self.store.root, n_alike * (n_bytes - self._rooms.kept))

    def bin(
        self,
        engine: Engine,
        bundle: Bundle,
        threads: Threads,
        plan: Plan,
        expected: Mapping[int, Expected],
    ) -> list[Piece]:
        pieces: list[Piece] = []

        def keep(group: int, table: Table) -> None:
            pieces.append(self.keep(group, table))

        how = passes.Cutting(self.sizes.piece_rows, by_column=True)
        passes.bin_pieces(engine, bundle, threads, plan, expected, how, keep)
        return pieces

    def keep(self, group: int, table: Table) -> Piece:
        others = [own for own in (table.targets, table.weights) if own is not None]
        record = np.asfortranarray(table.bins), *map(np.ascontiguousarray, others)
        fetch = self._shelf.put([record], self._pin)
        return Piece(group, range(table.start, table.start + table.n_rows), fetch)

    def pieces(
        self, engine: Engine, plan: Plan, group: Group, lots: Iterable[int], stop: Stop
    ) -> Pieces:
        own = [piece for lot in lots for piece in self.lots[lot] if piece.group == group.number]
        return Pieces(engine, plan, group, own, self, stop)

    def close(self) -> None:
        self.lots.clear()
        self._shelf.close()
        self.store.close()


@dataclass(frozen=True, eq=False)
class Pieces:
    """What a holder has of one group, ready for a pass."""

    engine: Engine
    plan: Plan
    group: Group
    listed: list[Piece]
    share: Share
    stop: Stop

    @property
    def scaling(self) -> Scaling:
        assert self.group.scaling is not None
        return self.group.scaling

    def on_host(self) -> Iterator[Table]:
        for piece in self.listed:
            self.stop.check()
            yield piece.read()

    def loaded(self) -> Iterator[LoadedTable]:
        """Yield each in the engine's memory. Drop one before asking for the next."""
        for piece in self.listed:
            with self.loading(piece) as table:
                yield table
                del table

    @contextlib.contextmanager
    def loading(self, piece: Piece) -> Iterator[LoadedTable]:
        self.stop.check()
        table = self.engine.load([piece.read()], self.plan.schema.bins, self.scaling)
        try:
            with self.share.host.holding(table.bins.shape[0] * ROW_SCRATCH_BYTES):
                yield table
        finally:
            self.engine.unload(table)

    def runs(self) -> Iterator[list[Table]]:
        """Yield as many together as may be gathered from. The list is emptied afterwards."""
        run: list[Piece] = []
        n_rows, row_bytes = 0, gathering_row_bytes(self.plan)
        for piece, following in zip(self.listed, [*self.listed[1:], None], strict=False):
            run, n_rows = [*run, piece], n_rows + len(piece.rows)
            if following is None or n_rows + len(following.rows) > self.share.sizes.run_rows:
                with self.share.host.holding(n_rows * row_bytes):
                    yield (tables := [own.read() for own in run])
                    tables.clear()
                run, n_rows = [], 0
