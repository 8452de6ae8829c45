"""The steps that read rows, on the workers for lazy input and otherwise on the client."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from distributed import Future

from distrf.cluster import reading_tasks
from distrf.cluster.mapping import ClusterMapper
from distrf.cluster.session import LostError, Session, lost_input
from distrf.cluster.source import partition_tasks, task
from distrf.table.arrays import on_device
from distrf.table.binned import Table
from distrf.table.schema import Schema
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec
from distrf.training.plan import Plan
from distrf.training.runner import LocalRunner
from distrf.training.settings import Resources
from distrf.training.source import Source
from distrf.training.steps import Asked, Expected


class WorkersRead:
    """Surveys and bins lazy input on the workers. Dask computes a lost piece again."""

    def __init__(self, session: Session, source: Source, resources: Resources) -> None:
        self._session, self._source, self._resources = session, source, resources
        self._samples: dict[Survey, Future] = {}
        self._pieces: list[list[Future]] = []

    def count(self) -> list[int]:
        return [*map(len, ClusterMapper(self._session).spans(self._source))]

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        step = self._on_worker(reading_tasks.survey)
        whole = partition_tasks(self._source, step, "survey", asked, spans)
        briefs = [task(reading_tasks.without_features, "brief", own) for own in whole]
        samples = whole
        if asked.questions.all_targets:  # or they would all go to the worker that finds the edges
            samples = [task(reading_tasks.without_targets, "sample", own) for own in whole]
        futures = self._session.compute([*briefs, *samples])
        surveys = self._session.gather(futures[: len(whole)])
        self._samples |= zip(surveys, futures[len(whole) :], strict=True)
        return surveys

    def find_schema(self, surveys: Sequence[Survey], targets: TargetCodec, n_bins: int) -> Schema:
        samples = _alive([self._samples[survey] for survey in surveys])
        step = functools.partial(self._on_worker(reading_tasks.find_schema), targets, n_bins)
        return self._session.gather([self._session.submit("edges", None, step, *samples)])[0]

    def bin(self, plan: Plan, sent: Future, expected: Sequence[Expected]) -> None:
        self._session.release(piece for own in self._pieces for piece in own)
        binned = partition_tasks(
            self._source, self._on_worker(reading_tasks.bin_rows), "bin", sent, expected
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


class ClientReads:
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
