"""The runner that takes a fit's steps on a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from distributed import Client

from distrf.cluster import tasks
from distrf.cluster.dispatch import Dispatcher
from distrf.cluster.reading import ClientReads, WorkersRead, open_reader
from distrf.cluster.session import Session
from distrf.cluster.sharing import Shared
from distrf.cluster.spreading.choice import is_faster_spread
from distrf.cluster.spreading.runner import SpreadRunner
from distrf.cluster.tracking import Tracker, tracked
from distrf.engines.engine import Shard
from distrf.errors import MemoryLimitError
from distrf.table.drafting import Binning, Draft
from distrf.table.finishing import Finished
from distrf.table.survey import Survey
from distrf.training.blocks import Block, Work
from distrf.training.passes import Asked, Expected
from distrf.training.plan import Plan
from distrf.training.report import WorkerReport
from distrf.training.settings import Resources
from distrf.training.source import Source


@contextlib.contextmanager
def open_runner(
    client: Client, workers: Sequence[Any] | None, source: Source, resources: Resources
) -> Iterator[ClusterRunner]:
    with contextlib.ExitStack() as stack:
        tracker = stack.enter_context(tracked(client))
        session = stack.enter_context(Session(client, workers, tracker.stop))
        reader = stack.enter_context(open_reader(session, source, resources))
        yield ClusterRunner(session, source, resources, reader, tracker)


class ClusterRunner:
    """Reads rows through `reader`, and has a Dispatcher deal trees and out-of-bag blocks.

    A table that is not copied to each worker is left to a SpreadRunner.
    """

    def __init__(
        self,
        session: Session,
        source: Source,
        resources: Resources,
        reader: WorkersRead | ClientReads,
        tracker: Tracker,
    ) -> None:
        self.announce, self._tracker = tracker.update, tracker
        self.source, self.stop = source, session.stop
        self._session, self._resources, self._reader = session, resources, reader
        self._growers: dict[int, str] = {}  # by tree
        self._n_grown: collections.Counter[str | None] = collections.Counter()  # by address
        self._dispatcher = Dispatcher(session, resources, reader)
        self._plan: Shared[Plan] | None = None  # the last fit's
        self._binned_for: Plan | None = None
        self._spread: SpreadRunner | None = None  # which takes the dispatcher's place

    def count(self) -> list[int]:
        return self._reader.count()

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        return self._reader.survey(asked, spans)

    def reads(self) -> Mapping[int, int]:
        return self._reader.reads()

    def draft_schema(self, surveys: Sequence[Survey], binning: Binning) -> Draft:
        return self._reader.draft_schema(surveys, binning)

    def finish_schema(self, draft: Draft, expected: Sequence[Expected]) -> Finished:
        return self._reader.finish_schema(draft, expected)

    def bin(self, plan: Plan, expected: Sequence[Expected]) -> str | None:
        is_binned, self._binned_for = plan.bins_like(self._binned_for), None
        if self._spread and not is_binned:
            self._spread.close()
            self._spread = None
        if self._plan is not None:
            self._plan.release()
        self._plan, self._growers = Shared(self._session, plan, "plan"), {}
        bin_rows = functools.partial(_bin_rows, self._reader, self._plan, expected)
        self._dispatcher.start(self._plan, bin_rows, is_binned and not self._spread)
        with self._tracker.admitting(self._session, self._resources, plan):
            if not (self._spread or self._is_copied(plan, is_binned)):
                self._dispatcher.start(self._plan, bin_rows, keep_tables=False)
                dealer = self._reader.dealer(expected)
                self._spread = SpreadRunner(self._session, self._resources, dealer)
            if self._spread:
                self._spread.start(plan)
        if not (self._spread or is_binned):
            bin_rows()
        placed = self._spread.bin() if self._spread else None
        self._binned_for = plan
        return placed

    def _is_copied(self, plan: Plan, is_binned: bool) -> bool:
        """Whether workers are each to hold the whole table. The answer waits for one that can."""
        assert self._plan is not None
        try:
            if is_binned:  # these trees may need more memory than the last
                collections.deque(self._dispatcher.run(tasks.acknowledge, self._plan, {0: [0]}), 0)
                return True
            self._dispatcher.require_a_worker()
        except MemoryLimitError:
            return False
        return not is_faster_spread(plan, len(self._session.threads()))

    def checksums(self, plan: Plan) -> list[int]:
        if self._spread:
            return self._spread.table.checksums()
        assert self._plan is not None
        known = self._dispatcher.checksums
        unloaded = {group: [group] for group in range(plan.n_groups) if group not in known}
        collections.deque(self._dispatcher.run(tasks.acknowledge, self._plan, unloaded), 0)
        return [known[group] for group in range(plan.n_groups)]

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        grow = self._spread.grow if self._spread else self._grow_on_copies
        with contextlib.closing(grow(plan, trees)) as shards:
            for shard in shards:
                self.announce(workers=[vars(own) for own in self._report_so_far(plan)])
                self._tracker.count_trees(plan, shard)
                yield shard

    def _grow_on_copies(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        assert self._plan is not None
        if plan is not self._plan.value:  # a checkpoint has changed its seed
            self._plan = Shared(self._session, plan, "plan")
        with contextlib.closing(
            self._dispatcher.run(tasks.grow, self._plan, plan.by_group(trees))
        ) as run:
            for worker, shard in run:
                self._growers |= dict.fromkeys(shard, worker.address)
                self._n_grown[worker.address] += len(shard)
                yield shard

    def out_of_bag(self, plan: Plan, work: Work) -> Iterator[tuple[Block, Any]]:
        if self._spread:
            yield from self._spread.table.out_of_bag(work)
            return
        common = Shared(self._session, work, "forest")
        try:
            for _, found in self._dispatcher.run(tasks.out_of_bag, common, work.blocks()):
                yield from found.items()
        finally:
            common.release()

    def workers(self, trees: range) -> tuple[WorkerReport, ...]:
        if self._spread:
            self._spread.warn()
            return self._spread.report(trees)
        self._dispatcher.warn()
        return self._report(collections.Counter(self._growers.get(tree) for tree in trees))

    def peak_bytes(self) -> int:
        reports = self._spread.report(range(0)) if self._spread else self._report(self._n_grown)
        return max((report.peak_bytes for report in reports), default=0)

    def _report_so_far(self, plan: Plan) -> tuple[WorkerReport, ...]:
        spread = self._spread
        return spread.report(range(plan.n_trees)) if spread else self._report(self._n_grown)

    def _report(self, n_grown: collections.Counter[str | None]) -> tuple[WorkerReport, ...]:
        dispatcher, left = self._dispatcher, dict(n_grown)  # an address can have come back
        return tuple(
            WorkerReport(
                own.address,
                own.probe.device,
                left.pop(own.address, 0),
                own.peak_bytes,
                rows=own.n_rows,
            )
            for own in (*dispatcher.departed, *dispatcher.workers.values())
            if own.probe
        )


def _bin_rows(
    reader: WorkersRead | ClientReads, plan: Shared[Plan], expected: Sequence[Expected]
) -> None:
    """Not a method: the dispatcher keeps it, and a cycle would keep the input after the fit."""
    plan.release_original()  # which may be on a frozen worker
    reader.bin(plan.value, plan.original(), expected)
