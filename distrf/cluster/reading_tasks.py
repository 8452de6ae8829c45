"""What workers run to count, survey and bin a bundle of partitions."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from distributed import get_worker

from distrf.cluster import dask_internals
from distrf.cluster.tasks import worker_engine
from distrf.engines.engine import Engine
from distrf.errors import DeviceError, FitCancelledError
from distrf.table.adapters import Features
from distrf.table.binned import Table
from distrf.table.drafting import Binning, Draft, draft_schema
from distrf.table.finishing import Finished, Totals, finish_schema, pile_for
from distrf.table.layout import Layout
from distrf.table.partition import Partition
from distrf.table.survey import Survey
from distrf.training import passes
from distrf.training.bundle import Bundle, cache_bytes
from distrf.training.mapping import step_through
from distrf.training.passes import Asked, Expected
from distrf.training.plan import Plan
from distrf.training.settings import Resources
from distrf.training.source import Result
from distrf.training.threads import Threads


@dataclass(frozen=True)
class Allowance:
    """What the client lets a reading task use."""

    resources: Resources
    n_neighbours: int  # the most workers that share a host
    allows_threads: bool
    may_keep: bool

    def threads(self) -> Threads:
        """For the task that runs in this thread."""
        worker = get_worker()
        key = worker.get_current_task()

        def check() -> None:
            if dask_internals.is_cancelled(worker, key):
                raise FitCancelledError("The task was cancelled.")

        share = max(1, (os.cpu_count() or 1) // self.n_neighbours)
        count = self.resources.reading_threads(share) if self.allows_threads else 1
        return Threads(count, check, dask_internals.task_context())

    def cache_bytes(self) -> int:
        return cache_bytes(self.resources.max_memory) if self.may_keep else 0


class Passed(NamedTuple):
    """What a task on a bundle gives."""

    result: Any
    bundle: Bundle
    reads: collections.Counter[int]


sizeof.register(Partition)(lambda partition: partition.nbytes)
sizeof.register(Survey)(lambda found: sizeof([found.sample, found.targets]))
sizeof.register(Totals)(lambda totals: 32 * len(totals))  # a key and three sums
sizeof.register(Bundle)(lambda bundle: sum(own.nbytes for own in list(bundle.kept.values())))


def run(
    function: Callable[..., Any],
    allowance: Allowance,
    specifics: Mapping[int, Any] | None,
    keys: Sequence[Hashable],
    bundle: Bundle,
    *arguments: Any,
) -> Passed:
    """`arguments` are the results that have those `keys`, and then the function's own."""
    inputs = dict(zip(keys, arguments, strict=False))
    own = replace(bundle, inputs=inputs, reads=collections.Counter())
    return Passed(function(own, allowance, specifics, *arguments[len(keys) :]), bundle, own.reads)


def part_of(choose: Callable[[Any], Result], passed: Passed) -> Result:
    return choose(passed.result)


def report_of(brief: Callable[[Any], Any] | None, passed: Passed) -> tuple[Any, Any]:
    return brief(passed.result) if brief else passed.result, passed.reads


def count(bundle: Bundle, allowance: Allowance, _specifics: None) -> dict[int, tuple[int, ...]]:
    return bundle.count(allowance.threads(), allowance.cache_bytes())


def step(
    bundle: Bundle, allowance: Allowance, specifics: Mapping[int, Any], call: tuple[Any, Any]
) -> list[Any]:
    return step_through(bundle, allowance.threads(), specifics, *call)


def survey(
    bundle: Bundle, allowance: Allowance, spans: Mapping[int, range], asked: Asked
) -> list[Survey]:
    def take(engine: Engine) -> list[Survey]:
        threads, room = allowance.threads(), allowance.cache_bytes()
        found = passes.survey_bundle(engine, bundle, threads, asked, spans, room)
        return [_with_features(own, engine.export(own.sample.features)) for own in found]

    return _on_engine(allowance.resources, take)


def without_features(surveys: list[Survey]) -> list[Survey]:
    """What the client needs."""
    bare = (
        replace(own, layout=Layout(None, ()), extremes=np.empty((2, 0)), distinct=None)
        for own in surveys
    )
    return [_with_features(own, np.empty((own.sample.n_rows, 0))) for own in bare]


def without_targets(surveys: list[Survey]) -> list[Survey]:
    """What `draft` needs."""
    return [replace(own, targets=(), weights=None) for own in surveys]


def _with_features(found: Survey, features: Features) -> Survey:
    return replace(found, sample=replace(found.sample, features=features))


def draft(resources: Resources, binning: Binning, *by_bundle: list[Survey]) -> Draft:
    surveys = sorted((own for some in by_bundle for own in some if own.n_rows), key=_start)
    return _on_engine(resources, lambda engine: draft_schema(engine, surveys, binning))


def add_up(
    bundle: Bundle, allowance: Allowance, expected: Mapping[int, Expected], drafted: Draft
) -> Totals:
    def take(engine: Engine) -> Totals:
        how = drafted, expected, allowance.cache_bytes()
        return passes.add_up_bundle(engine, bundle, allowance.threads(), *how)

    return _on_engine(allowance.resources, take)


def merge_totals(drafted: Draft, *parts: Totals) -> Totals:
    return pile_for(drafted).add(parts).merged()


def finish(resources: Resources, drafted: Draft, *parts: Totals) -> Finished:
    totals = merge_totals(drafted, *parts)
    return _on_engine(resources, lambda engine: finish_schema(engine, drafted, totals))


def _start(found: Survey) -> int:
    return found.start


def bin_rows(
    bundle: Bundle, allowance: Allowance, expected: Mapping[int, Expected], plan: Plan
) -> list[list[Table]]:
    def take(engine: Engine) -> list[list[Table]]:
        return passes.bin_bundle(engine, bundle, allowance.threads(), plan, expected)

    return _on_engine(allowance.resources, take)


def nothing(_result: object) -> None:
    """The brief of a result that stays on its worker."""


def _on_engine(resources: Resources, work: Callable[[Engine], Result]) -> Result:
    """Rows are read where they lie: on that worker's GPU if it has one that works."""
    if resources.device != "cpu":
        # If the GPU has failed, the worker's probe or table fails too, and is reported.
        on_any = replace(resources, device="auto")
        with contextlib.suppress(DeviceError), worker_engine(on_any) as engine:
            return work(engine)
    with worker_engine(replace(resources, device="cpu")) as engine:
        return work(engine)
