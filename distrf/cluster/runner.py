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
from distrf.cluster.tracking import Tracker, tracked
from distrf.engines.engine import Shard
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.schema import Schema
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec
from distrf.training import steps
from distrf.training.passes import Asked, Expected
from distrf.training.plan import Plan
from distrf.training.report import WorkerReport
from distrf.training.settings import Resources
from distrf.training.source import Source
from distrf.training.steps import Block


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
    """Reads rows through `reader`, and has a Dispatcher deal trees and out-of-bag blocks."""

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

    def count(self) -> list[int]:
        return self._reader.count()

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        return self._reader.survey(asked, spans)

    def reads(self) -> Mapping[int, int]:
        return self._reader.reads()

    def find_schema(self, surveys: Sequence[Survey], targets: TargetCodec, n_bins: int) -> Schema:
        return self._reader.find_schema(surveys, targets, n_bins)

    def bin(self, plan: Plan, expected: Sequence[Expected]) -> None:
        if self._plan is not None:
            self._plan.release()
        self._plan, self._growers = Shared(self._session, plan, "plan"), {}
        bin_rows = functools.partial(_bin_rows, self._reader, self._plan, expected)
        keep_tables = plan.bins_like(self._binned_for)
        self._dispatcher.start(self._plan, bin_rows, keep_tables)
        with self._tracker.admitting(self._session, self._resources, plan):
            if not keep_tables:
                self._binned_for = None
                self._dispatcher.require_a_worker()
        if not keep_tables:
            bin_rows()
            self._binned_for = plan

    def checksums(self, plan: Plan) -> list[int]:
        assert self._plan is not None
        known = self._dispatcher.checksums
        unloaded = {group: [group] for group in range(plan.n_groups) if group not in known}
        collections.deque(self._dispatcher.run(tasks.acknowledge, self._plan, unloaded), 0)
        return [known[group] for group in range(plan.n_groups)]

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        assert self._plan is not None
        if plan is not self._plan.value:  # a checkpoint has changed its seed
            self._plan = Shared(self._session, plan, "plan")
        with contextlib.closing(
            self._dispatcher.run(tasks.grow, self._plan, plan.by_group(trees))
        ) as run:
            for worker, shard in run:
                self._growers |= dict.fromkeys(shard, worker.address)
                self._n_grown[worker.address] += len(shard)
                self.announce(workers=[vars(own) for own in self._report(self._n_grown)])
                self._tracker.count_trees(plan, shard)
                yield shard

    def out_of_bag(
        self, plan: Plan, forest: Forest
    ) -> Iterator[tuple[Block, tuple[HostArray, HostArray]]]:
        common = Shared(self._session, (plan, forest), "forest")
        try:
            for _, found in self._dispatcher.run(
                tasks.out_of_bag, common, steps.out_of_bag_blocks(plan)
            ):
                yield from found.items()
        finally:
            common.release()

    def workers(self, trees: range) -> tuple[WorkerReport, ...]:
        self._dispatcher.warn()
        return self._report(collections.Counter(self._growers.get(tree) for tree in trees))

    def peak_bytes(self) -> int:
        return max((report.peak_bytes for report in self._report(self._n_grown)), default=0)

    def _report(self, n_grown: collections.Counter[str | None]) -> tuple[WorkerReport, ...]:
        dispatcher, left = self._dispatcher, dict(n_grown)  # an address can have come back
        return tuple(
            WorkerReport(
                worker.address, worker.probe.device, left.pop(worker.address, 0), worker.peak_bytes
            )
            for worker in (*dispatcher.departed, *dispatcher.workers.values())
            if worker.probe
        )


def _bin_rows(
    reader: WorkersRead | ClientReads, plan: Shared[Plan], expected: Sequence[Expected]
) -> None:
    """Not a method: the dispatcher keeps it, and a cycle would keep the input after the fit."""
    plan.release_original()  # which may be on a frozen worker
    reader.bin(plan.value, plan.original(), expected)
