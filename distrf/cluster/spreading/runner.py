"""The steps of a cluster's fit that come after binning, for a table that is spread."""

from __future__ import annotations

import collections
from collections.abc import Generator, Sequence

from distrf.cluster.dispatch import warn_of
from distrf.cluster.session import Session
from distrf.cluster.spreading.dealing import Dealer
from distrf.cluster.spreading.roster import Holder
from distrf.cluster.spreading.spread import Spread
from distrf.engines.engine import Shard
from distrf.engines.handle import get_handle
from distrf.engines.opening import open_engine
from distrf.training.plan import Plan
from distrf.training.report import WorkerReport
from distrf.training.settings import Resources
from distrf.training.streaming.table import StreamedTable


class SpreadRunner:
    """Serves one fit after another on the same shares."""

    def __init__(self, session: Session, resources: Resources, dealer: Dealer) -> None:
        self._stop, self._spread = session.stop, Spread(session, resources, dealer)
        self.close = self._spread.close
        self._growers: dict[int, Holder] = {}  # by tree

    def start(self, plan: Plan) -> None:
        """Begin a fit. Raises MemoryLimitError if no worker has room even for a piece."""
        self._spread.start(plan)
        self._growers = {}
        engine = open_engine(get_handle("cpu", 1))
        self.table = StreamedTable(self._spread, engine, plan, self._stop)

    def bin(self) -> str:
        """Have the workers take the rows that none holds, and say where the table is."""
        n_holders = self._spread.limits().n_holders
        n_on_disk = sum(holder.placement == "disk" for holder in self._spread.roster.ready)
        disks = f", of which {n_on_disk} keep(s) pieces on disk" if n_on_disk else ""
        return f"The table is spread over {n_holders} worker(s){disks}."

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        """The workers grow each tree together, and are credited with one in turn."""
        for shard in self.table.grow(plan, trees):
            holders = self._spread.roster.ready
            self._growers |= {tree: holders[tree % len(holders)] for tree in shard}
            yield shard

    def report(self, trees: range) -> tuple[WorkerReport, ...]:
        n_grown = collections.Counter(own for tree, own in self._growers.items() if tree in trees)
        return tuple(
            WorkerReport(
                own.address,
                own.opened.device,
                n_grown[own],
                own.peak_bytes,
                own.placement,
                own.n_rows,
            )
            for own in self._holders()
            if own.opened
        )

    def warn(self) -> None:
        for own in self._holders():
            warn_of(own.address, own.opened and own.opened.unused_gpu, own.fault, bool(own.opened))

    def _holders(self) -> list[Holder]:
        return [*self._spread.roster.departed, *self._spread.roster.present.values()]
