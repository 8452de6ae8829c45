"""Bin a table's rows into lots, and get each into some worker's share."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Protocol

from distrf.cluster.bundles import Bundles
from distrf.cluster.sharing import Shared
from distrf.cluster.spreading import share_tasks
from distrf.cluster.spreading.roster import Roster
from distrf.cluster.spreading.share_tasks import Held, HolderError
from distrf.training.passes import Expected
from distrf.training.plan import Plan
from distrf.training.runner import LocalRunner
from distrf.training.streaming.sizes import node_row_bytes

MOST_LOT_BYTES = 32 << 20  # that the client sends to a worker at a time


class Dealer(Protocol):
    def lots(self, roster: Roster, plan: Plan) -> Collection[int]:
        """Return all the lots, which are the same at every call."""

    def deal(self, lots: Collection[int], roster: Roster, plan: Shared[Plan]) -> None:
        """Have holders take some of these lots."""


class WorkersBin:
    """A lot is a bundle of lazy input. It is held where Dask has it binned, near its partitions."""

    def __init__(self, bundles: Bundles, expected: Sequence[Expected]) -> None:
        self._bundles, self._expected = bundles, expected

    def lots(self, roster: Roster, plan: Plan) -> Collection[int]:
        return self._bundles.firsts()

    def deal(self, lots: Collection[int], roster: Roster, plan: Shared[Plan]) -> None:
        bundles = self._bundles
        accesses = {holder.address: roster.access(holder) for holder in roster.ready}
        plan.release_original()  # which may be on a frozen worker
        common = plan.original(), accesses
        every = bundles.tasks("bin", share_tasks.bin_lot, self._expected, *common, is_last=True)
        tasks = {lot: own for lot, own in zip(bundles.firsts(), every, strict=True) if lot in lots}
        are_all_ready = accesses.keys() >= roster.session.threads().keys()
        results = bundles.gather(list(tasks.values()), workers=None if are_all_ready else accesses)
        bundles.release()
        for lot, found in zip(tasks, results, strict=True):
            if isinstance(found, Held):
                _note(roster, lot, found)
        for found in results:
            if isinstance(found, HolderError):
                roster.blame(found)


class ClientBins:
    """A lot is a run of rows in the client's memory. It is binned when it is sent, and not kept."""

    def __init__(self, local: LocalRunner, expected: Sequence[Expected]) -> None:
        self._local, self._spans = local, [own.span for own in expected]
        self._lots: dict[int, tuple[int, range]] = {}  # by first row: the partition, and the rows

    def lots(self, roster: Roster, plan: Plan) -> Collection[int]:
        if not self._lots:
            n_bytes = min(MOST_LOT_BYTES, *(holder.sizes.moved_bytes for holder in roster.ready))
            step = max(
                1, min(n_bytes // node_row_bytes(plan), -(-plan.n_rows // len(roster.ready)))
            )
            for index, span in enumerate(self._spans):
                for first in span[::step]:
                    self._lots[first] = index, range(first, min(first + step, span.stop))
        return self._lots

    def deal(self, lots: Collection[int], roster: Roster, plan: Shared[Plan]) -> None:
        """Send one lot to each holder, or to those that have the fewest rows."""
        holders, futures = sorted(roster.ready, key=lambda holder: holder.n_rows), {}
        dealt = dict(zip(holders, sorted(lots), strict=False))
        for holder, lot in dealt.items():
            index, rows = self._lots[lot]
            piece_rows = holder.sizes.piece_rows
            tables = self._local.bin_run(plan.value, index, self._spans[index], rows, piece_rows)
            call = functools.partial(share_tasks.hold_lot, roster.access(holder), lot, tables)
            futures[holder] = roster.submit("hold", holder, call)
        for holder, held in roster.results(futures).items():
            _note(roster, dealt[holder], held)


def _note(roster: Roster, lot: int, held: Held) -> None:
    holder = roster.present[held.worker]
    holder.lots[lot] = held.n_rows
    holder.placement = "disk" if "disk" in (holder.placement, held.placement) else "host"
