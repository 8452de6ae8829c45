"""Deal a lazy source's partitions into bundles, and make a task of each bundle."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from dask.delayed import Delayed
from distributed import Future
from distributed.comm import get_address_host

from distrf.cluster import dask_internals, reading_tasks
from distrf.cluster.graphs import shared, task
from distrf.cluster.reading_tasks import Allowance
from distrf.cluster.session import Session
from distrf.cluster.source import DaskSource
from distrf.training.bundle import Bundle
from distrf.training.settings import Resources
from distrf.training.source import Source

MOST_PARTITIONS = 64  # in a bundle, so that a lost task costs little and a late worker gets some


class Bundles:
    """With `may_keep`, workers hold the rows that they have room for until `release`."""

    def __init__(
        self, session: Session, source: Source, resources: Resources, may_keep: bool = False
    ) -> None:
        self._session, self._source, self._resources = session, source, resources
        self._may_keep = may_keep
        self.reads: collections.Counter[int] = collections.Counter()  # by partition
        self._indexes: list[list[int]] = []  # each bundle's partitions
        self._kept: list[Future] = []  # each bundle, where a task has read it
        self._is_keeping = False  # whether the tasks just made will give such bundles
        self.left: list[list[Future]] = []
        self._persisted: dict[Hashable, Future] = {}

    def count(self) -> list[int]:
        """Return each partition's rows."""
        source = self._source
        if source.lengths is None:
            counted = self.tasks("count", reading_tasks.count, None)
            lengths = {at: own for found in self.gather(counted) for at, own in found.items()}
            if not source.learn([lengths[index] for index in sorted(lengths)]):
                self.release()
                self._indexes, self.reads = [], collections.Counter(range(len(source.readers())))
        assert source.lengths is not None
        return source.lengths

    def firsts(self) -> list[int]:
        """Return each bundle's first partition."""
        return [own[0] for own in self._indexes]

    def tasks(
        self,
        name: str,
        function: Callable[..., Any],
        specifics: Sequence[Any] | None,
        *common: Any,
        is_last: bool = False,
    ) -> list[Delayed]:
        """Return tasks that call `function(bundle, reading, its specifics, *common)`.

        Each gives a `reading_tasks.Passed`. The last pass keeps no rows.
        """
        readers, tasks = self._source.readers(), []
        self._indexes = self._indexes or self._deal()
        needs = [_needs(readers[index] for index in own) for own in self._indexes]
        allowance = Allowance(
            self._resources,
            n_neighbours=most_on_a_host(self._workers()),
            allows_threads=self._source.allows_threads,
            may_keep=self._may_keep and not (is_last or self._is_entangled),
        )
        arguments = [own if isinstance(own, Future) else shared(own, name) for own in common]
        for at, (indexes, keys) in enumerate(zip(self._indexes, needs, strict=True)):
            own = None if specifics is None else {index: specifics[index] for index in indexes}
            call = functools.partial(reading_tasks.run, function, allowance, own, keys)
            if not self._kept:
                call = functools.partial(call, Bundle({index: readers[index] for index in indexes}))
            inputs = [*self._kept[at : at + 1], *map(self._input, keys), *arguments]
            tasks.append(task(call, name, *inputs))
        self._is_keeping = allowance.may_keep and not self._kept
        return tasks

    def gather(
        self,
        tasks: list[Delayed],
        brief: Callable[[Any], Any] | None = None,
        left: Sequence[Callable[[Any], Any]] = (),
        workers: Iterable[str] | None = None,
    ) -> list[Any]:
        """Run the tasks just made, and return their results, or `brief` of each.

        For each function in `left`, what it makes of each result stays on the workers, and the
        futures are added as a list to `self.left`. Dask prefers any `workers` that are named.
        """
        getters: list[Callable[[Any], Any]] = [
            functools.partial(reading_tasks.part_of, own) for own in left
        ]
        getters += [operator.attrgetter("bundle")] * self._is_keeping
        getters += [functools.partial(reading_tasks.report_of, brief)]
        futures = self._session.compute(
            [task(get, "part", own) for get in getters for own in tasks], workers
        )
        *staying, reports = (
            futures[at : at + len(tasks)] for at in range(0, len(futures), len(tasks))
        )
        if self._is_keeping:
            self._kept = staying.pop()
        self.left = staying
        found = self._session.gather(reports)
        for _, reads in found:
            self.reads.update(reads)
        return [result for result, _ in found]

    def in_order(self, by_bundle: Sequence[Sequence[Any]]) -> list[Any]:
        """Turn each bundle's list, with an entry for each partition, into one list."""
        pairs = zip(self._indexes, by_bundle, strict=True)
        found = {
            at: own for indexes, results in pairs for at, own in zip(indexes, results, strict=True)
        }
        return [found[index] for index in range(len(found))]

    def release(self) -> None:
        self._session.release(self._kept)
        self._kept = []

    @property
    def _is_entangled(self) -> bool:
        return isinstance(self._source, DaskSource) and self._source.is_entangled

    def _deal(self) -> list[list[int]]:
        """Give each of the cluster's threads a bundle, of partitions that lie on one worker."""
        readers, source = self._source.readers(), self._source
        if self._is_entangled:
            return [[index] for index in range(len(readers))]
        places: dict[Hashable, Any] = {}
        if isinstance(source, DaskSource) and (keys := _needs(readers)):
            self._persisted = dask_internals.futures_of(self._session.client, keys)
            self._session.finish(list(self._persisted.values()))
            places = self._session.client.who_has(list(self._persisted.values()))
        by_worker = collections.defaultdict(list)
        for index, reader in enumerate(readers):
            holders = [own for key in _needs([reader]) for own in places.get(key, ())]
            by_worker[next(iter(holders), None)].append(index)
        workers, bundles = self._workers(), []
        for worker, indexes in by_worker.items():
            n_threads = workers.get(worker or "") or sum(workers.values())
            bundles += [indexes[own.start : own.stop] for own in deal(len(indexes), n_threads)]
        return bundles

    def _workers(self) -> dict[str, int]:
        while not (threads := self._session.threads()):
            self._session.wait([])
        return threads

    def _input(self, key: Hashable) -> Future | Delayed:
        assert isinstance(self._source, DaskSource)
        return self._persisted[key] if key in self._persisted else self._source.input(key)


def deal(n_partitions: int, n_threads: int) -> list[range]:
    """Cut partitions into even runs, the same number for each thread."""
    n_bundles = min(n_partitions, n_threads * -(-n_partitions // n_threads // MOST_PARTITIONS))
    bounds = [n_partitions * at // n_bundles for at in range(n_bundles + 1)]
    return [range(*pair) for pair in itertools.pairwise(bounds)]


def most_on_a_host(workers: Iterable[str]) -> int:
    return max(collections.Counter(map(get_address_host, workers)).values())


def _needs(readers: Any) -> tuple[Hashable, ...]:
    return tuple({key: None for reader in readers for key in getattr(reader, "needs", ())})
