"""The runner that takes a fit's steps on a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from distributed import Client, Future

from distrf.cluster import tasks
from distrf.cluster.dispatch import Dispatcher
from distrf.cluster.mapping import ClusterMapper
from distrf.cluster.session import LostError, Session, lost_input
from distrf.cluster.source import partition_tasks, shared, task
from distrf.cluster.tracking import Tracker, tracked
from distrf.engines.engine import Shard
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray, on_device
from distrf.table.binned import Table
from distrf.table.schema import Schema
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec
from distrf.training import steps
from distrf.training.plan import Plan
from distrf.training.report import WorkerReport
from distrf.training.runner import LocalRunner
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
        reader: _WorkersRead | _ClientReads
        if source.is_lazy:
            reader = _WorkersRead(session, source, resources)
        else:
            # Rows in the client's memory are binned there, and travel at a quarter of their size.
            device = "auto" if on_device(source.template) and resources.device != "cpu" else "cpu"
            own = replace(resources, device=device, max_memory=None)
            local = stack.enter_context(LocalRunner.open(source, own, tracker.stop))
            reader = _ClientReads(session, local)
        yield ClusterRunner(session, source, resources, reader, tracker)


class _WorkersRead:
    """Surveys and bins lazy input on the workers. Dask computes a lost piece again."""

    def __init__(self, session: Session, source: Source, resources: Resources) -> None:
        self._session, self._source, self._resources = session, source, resources
        self._samples: dict[Survey, Future] = {}
        self._pieces: list[list[Future]] = []

    def count(self) -> list[int]:
        return [*map(len, ClusterMapper(self._session).spans(self._source))]

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        step = self._on_worker(tasks.survey)
        whole = partition_tasks(self._source, step, "survey", asked, spans)
        briefs = [task(tasks.without_features, "brief", own) for own in whole]
        samples = whole
        if asked.questions.all_targets:  # or they would all go to the worker that finds the edges
            samples = [task(tasks.without_targets, "sample", own) for own in whole]
        futures = self._session.compute([*briefs, *samples])
        surveys = self._session.gather(futures[: len(whole)])
        self._samples |= zip(surveys, futures[len(whole) :], strict=True)
        return surveys

    def find_schema(self, surveys: Sequence[Survey], targets: TargetCodec, n_bins: int) -> Schema:
        samples = _alive([self._samples[survey] for survey in surveys])
        step = functools.partial(self._on_worker(tasks.find_schema), targets, n_bins)
        return self._session.gather([self._session.submit("edges", None, step, *samples)])[0]

    def bin(self, plan: Plan, sent: Future, expected: Sequence[Expected]) -> None:
        self._session.release(piece for own in self._pieces for piece in own)
        binned = partition_tasks(
            self._source, self._on_worker(tasks.bin_rows), "bin", sent, expected
        )
        pieces = binned = [own for own, (span, _) in zip(binned, expected, strict=True) if span]
        if plan.n_groups > 1:
            groups = (slice(group, group + 1) for group in range(plan.n_groups))
            pieces = [task(operator.itemgetter(g), "piece", own) for g in groups for own in binned]
        futures = self._session.compute(pieces)
        self._pieces = [futures[at : at + len(binned)] for at in range(0, len(pieces), len(binned))]
        self._session.finish(futures)

    def of(self, group: int, worker: str) -> list[Future]:
        return _alive(self._pieces[group])

    def _on_worker(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(step, self._resources)


def _alive(futures: list[Future]) -> list[Future]:
    for future in futures:
        if future.status == "cancelled":
            raise lost_input(LostError(future.key))
    return futures


class _ClientReads:
    """Surveys and bins in this process, and keeps the pieces to scatter again after a loss."""

    def __init__(self, session: Session, local: LocalRunner) -> None:
        self._session, self._local = session, local
        self.count, self.survey, self.find_schema = local.count, local.survey, local.find_schema
        self._pieces: list[list[Table]] = []
        self._scattered: dict[int, Future] = {}

    def bin(self, plan: Plan, _sent: Future, expected: Sequence[Expected]) -> None:
        self._session.release(self._scattered.values())
        self._pieces, self._scattered = [], {}
        self._pieces = self._local.make_pieces(plan, expected)

    def of(self, group: int, worker: str) -> list[Future]:
        if group in self._scattered and self._scattered[group].status in ("lost", "cancelled"):
            self._session.release([self._scattered.pop(group)])
        if group not in self._scattered:
            self._scattered[group] = self._session.scatter(self._pieces[group], worker)
        return [self._scattered[group]]


class ClusterRunner:
    def __init__(
        self,
        session: Session,
        source: Source,
        resources: Resources,
        reader: _WorkersRead | _ClientReads,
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
