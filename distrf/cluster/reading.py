"""The steps that read rows, on the workers for lazy input and otherwise on the client."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from distributed import Future

from distrf.cluster import reading_tasks
from distrf.cluster.bundles import Bundles
from distrf.cluster.graphs import shared, task
from distrf.cluster.session import LostError, Session, lost_input
from distrf.cluster.spreading.dealing import ClientBins, Dealer, WorkersBin
from distrf.cluster.tasks import keep
from distrf.table.arrays import on_device
from distrf.table.binned import Table
from distrf.table.drafting import Binning, Draft
from distrf.table.finishing import Finished
from distrf.table.survey import Survey
from distrf.table.tiles import runs
from distrf.training.passes import Asked, Expected
from distrf.training.plan import Plan
from distrf.training.runner import LocalRunner
from distrf.training.settings import Resources
from distrf.training.source import Source

MERGED_AT_ONCE = 8  # bundles' totals, each of which may have every level


class WorkersRead:
    """Surveys and bins lazy input on the workers. Dask computes a lost piece again."""

    def __init__(self, session: Session, source: Source, resources: Resources) -> None:
        self._session, self._resources = session, resources
        self._bundles = Bundles(session, source, resources, may_keep=True)
        self.count = self._bundles.count
        self._samples: dict[Survey, list[Future]] = {}  # each survey's, and all its siblings'
        self._pieces: list[list[Future]] = []

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        bundles = self._bundles
        tasks = bundles.tasks("survey", reading_tasks.survey, spans, asked)
        briefs = bundles.gather(
            tasks, reading_tasks.without_features, [reading_tasks.without_targets]
        )
        surveys = bundles.in_order(briefs)
        self._samples |= dict.fromkeys(surveys, bundles.left[0])
        return surveys

    def reads(self) -> Mapping[int, int]:
        return self._bundles.reads

    def draft_schema(self, surveys: Sequence[Survey], binning: Binning) -> Draft:
        step = functools.partial(reading_tasks.draft, self._resources, binning)
        samples = _alive(self._samples[surveys[0]])
        return self._session.gather([self._session.submit("edges", None, step, *samples)])[0]

    def finish_schema(self, draft: Draft, expected: Sequence[Expected]) -> Finished:
        """Totals are merged on workers, a few bundles' at a time."""
        session, bundles = self._session, self._bundles
        (sent,) = session.compute([shared(draft, "draft")])
        tasks = bundles.tasks("add-up", reading_tasks.add_up, expected, sent)
        bundles.gather(tasks, reading_tasks.nothing, [keep])
        parts: list[Any] = _alive(bundles.left[0])
        while len(parts) > MERGED_AT_ONCE:
            some = runs(len(parts), MERGED_AT_ONCE)
            parts = [task(reading_tasks.merge_totals, "merge", sent, *parts[own]) for own in some]
        step = functools.partial(reading_tasks.finish, self._resources)
        (finished,) = session.evaluate([task(step, "views", sent, *parts)])
        session.release([sent, *bundles.left[0]])
        return finished

    def bin(self, plan: Plan, sent: Future, expected: Sequence[Expected]) -> None:
        self._drop_pieces()
        bundles, groups = self._bundles, map(operator.itemgetter, range(plan.n_groups))
        tasks = bundles.tasks("bin", reading_tasks.bin_rows, expected, sent, is_last=True)
        bundles.gather(tasks, reading_tasks.nothing, list(groups))
        bundles.release()
        self._pieces = bundles.left

    def of(self, group: int, worker: str) -> list[Future]:
        return _alive(self._pieces[group])

    def dealer(self, expected: Sequence[Expected]) -> Dealer:
        """Return what bins the table into workers' shares, in place of `bin`."""
        self._drop_pieces()
        return WorkersBin(self._bundles, expected)

    def _drop_pieces(self) -> None:
        self._session.release(piece for own in self._pieces for piece in own)
        self._pieces = []


def _alive(futures: list[Future]) -> list[Future]:
    for future in futures:
        if future.status == "cancelled":
            raise lost_input(LostError(future.key))
    return futures


class ClientReads:
    """Surveys and bins in this process, and keeps the pieces to scatter again after a loss."""

    def __init__(self, session: Session, local: LocalRunner) -> None:
        self._session, self._local = session, local
        self.count, self.survey, self.reads = local.count, local.survey, local.reads
        self.draft_schema, self.finish_schema = local.draft_schema, local.finish_schema
        self._pieces: list[list[Table]] = []
        self._scattered: dict[int, Future] = {}

    def bin(self, plan: Plan, _sent: Future, expected: Sequence[Expected]) -> None:
        self._drop_pieces()
        self._pieces = self._local.make_pieces(plan, expected)

    def of(self, group: int, worker: str) -> list[Future]:
        if group in self._scattered and self._scattered[group].status in ("lost", "cancelled"):
            self._session.release([self._scattered.pop(group)])
        if group not in self._scattered:
            self._scattered[group] = self._session.scatter(self._pieces[group], worker)
        return [self._scattered[group]]

    def dealer(self, expected: Sequence[Expected]) -> Dealer:
        self._drop_pieces()
        return ClientBins(self._local, expected)

    def _drop_pieces(self) -> None:
        self._session.release(self._scattered.values())
        self._pieces, self._scattered = [], {}


@contextlib.contextmanager
def open_reader(
    session: Session, source: Source, resources: Resources
) -> Iterator[WorkersRead | ClientReads]:
    if source.is_lazy:
        yield WorkersRead(session, source, resources)
        return
    # Rows in the client's memory are binned there, and travel at a quarter of their size.
    device = "auto" if on_device(source.template) and resources.device != "cpu" else "cpu"
    own = replace(resources, device=device, max_memory=None)
    with LocalRunner.open(source, own, session.stop) as local:
        yield ClientReads(session, local)
