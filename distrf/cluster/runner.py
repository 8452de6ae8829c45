"""The runner that takes a fit's steps on a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from distributed import Client, Future

from distrf.cluster import tasks
from distrf.cluster.dispatch import Dispatcher
from distrf.cluster.reading import ClientReads, WorkersRead, open_reader
from distrf.cluster.session import Session
from distrf.cluster.source import shared
from distrf.cluster.tracking import Tracker, tracked
from distrf.engines.engine import Shard
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.schema import Schema
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec
from distrf.training import steps
from distrf.training.plan import Plan
from distrf.training.report import WorkerReport
from distrf.training.settings import Resources
from distrf.training.source import Source
from distrf.training.steps import Asked, Block, Expected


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
    def __init__(
        self,
        session: Session,
        source: Source,
        resources: Resources,
        reader: WorkersRead | ClientReads,
        tracker: Tracker,
    ) -> None:
        self.announce = tracker.update
        self.source, self.stop = source, session.stop
        self._session, self._resources, self._reader = session, resources, reader
        self._growers: dict[int, str] = {}  # by tree
        self._n_grown: collections.Counter[str | None] = collections.Counter()  # by address
        self._plan: Plan | None = None  # the last fit's, while its pieces are there

    def count(self) -> list[int]:
        return self._reader.count()

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        return self._reader.survey(asked, spans)

    def find_schema(self, surveys: Sequence[Survey], targets: TargetCodec, n_bins: int) -> Schema:
        return self._reader.find_schema(surveys, targets, n_bins)

    def bin(self, plan: Plan, expected: Sequence[Expected]) -> None:
        earlier, self._plan = self._plan, None
        self._growers = {}
        if earlier is not None:
            self._session.release([self._shared_plan])
        self._shared_plan: Future = self._share(plan, "plan")
        if plan.bins_like(earlier):
            self._dispatcher.start_again(self._shared_plan)
        else:
            if earlier is not None:
                self._dispatcher.close()
            self._reader.bin(plan, self._shared_plan, expected)
            self._dispatcher: Dispatcher = Dispatcher(
                self._session, self._resources, self._shared_plan, self._reader
            )
        self._plan = plan

    def checksums(self, plan: Plan) -> list[int]:
        known = self._dispatcher.checksums
        unloaded = {group: [group] for group in range(plan.n_groups) if group not in known}
        collections.deque(self._dispatcher.run(tasks.acknowledge, self._shared_plan, unloaded), 0)
        return [known[group] for group in range(plan.n_groups)]

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        common = self._shared_plan if plan is self._plan else self._share(plan, "plan")
        with contextlib.closing(
            self._dispatcher.run(tasks.grow, common, plan.by_group(trees))
        ) as run:
            for member, shard in run:
                self._growers |= dict.fromkeys(shard, member.address)
                self._n_grown[member.address] += len(shard)
                self.announce(workers=[vars(worker) for worker in self._report(self._n_grown)])
                yield shard

    def out_of_bag(
        self, plan: Plan, forest: Forest
    ) -> Iterator[tuple[Block, tuple[HostArray, HostArray]]]:
        common = self._share((plan, forest), "forest")
        try:
            for _, found in self._dispatcher.run(
                tasks.out_of_bag, common, steps.out_of_bag_blocks(plan)
            ):
                yield from found.items()
        finally:
            self._session.release([common])

    def workers(self, trees: range) -> tuple[WorkerReport, ...]:
        self._dispatcher.warn()
        return self._report(collections.Counter(self._growers.get(tree) for tree in trees))

    def peak_bytes(self) -> int:
        reports = self._report(self._n_grown) if self._plan else ()
        return max((report.peak_bytes for report in reports), default=0)

    def _report(self, n_grown: collections.Counter[str | None]) -> tuple[WorkerReport, ...]:
        dispatcher, left = self._dispatcher, dict(n_grown)  # an address can have come back
        return tuple(
            WorkerReport(
                member.address, member.probe.device, left.pop(member.address, 0), member.peak_bytes
            )
            for member in (*dispatcher.departed, *dispatcher.members.values())
            if member.probe
        )

    def _share(self, value: object, name: str) -> Future:
        return self._session.compute([shared(value, name)])[0]
