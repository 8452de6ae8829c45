"""Call a function on each of some items, or on each partition of a source."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distrf.engines.stop import Stop
from distrf.host import cpu_count, on_worker
from distrf.training.bundle import Bundle
from distrf.training.settings import Resources
from distrf.training.source import Result, Source, spans_of
from distrf.training.threads import Threads


class Mapper:
    """Works in this process, on threads. `cluster.mapping` has the subclass for a cluster.

    `name` labels the tasks there, and `common` goes to each worker once.
    """

    client: Any = None

    def __init__(self, stop: Stop | None = None, resources: Resources | None = None) -> None:
        """A model's `resources` bound the threads that read."""
        self.stop, self._resources = stop or Stop(), resources

    def map(
        self,
        name: str,
        function: Callable[..., Result],
        items: Sequence[Any],
        *common: Any,
        read: Callable[..., Any] | None = None,
    ) -> list[Result]:
        """Return `function(item, *common)` for each item. Items may come from `keep`.

        With `read`, each item is first replaced by `read(item, *common)`. Only that then runs on
        other threads, so `function` can use this thread's handle.
        """
        return list(Mapper.stream(self, name, function, items, *common, read=read))

    def stream(
        self,
        name: str,
        function: Callable[..., Result],
        items: Sequence[Any],
        *common: Any,
        read: Callable[..., Any] | None = None,
    ) -> Iterator[Result]:
        """As `map`, but yield the results in order, holding only a few at a time."""
        first = read or function
        results = self._threads().ahead(lambda item: first(item, *common), items, size_of)
        with contextlib.closing(results):
            for found in results:
                yield function(found, *common) if read else found

    def spans(self, source: Source) -> list[range]:
        """Return each partition's rows in the table. This comes before `over` and `keep`."""
        if source.lengths is None:
            lengths = Bundle.of(source).count(self._threads(source), 0)
            source.learn([lengths[index] for index in sorted(lengths)])
        assert source.lengths is not None
        return spans_of(source.lengths)

    def over(
        self,
        source: Source,
        name: str,
        step: Callable[..., Result],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Result]:
        """Return `step(partition, common, specific)` for each partition, which is converted."""
        return step_through(Bundle.of(source), self._threads(source), specifics, step, common)

    def keep(
        self,
        source: Source,
        name: str,
        step: Callable[..., Any],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Any]:
        """As `over`, but leave the results where they were made, in lists to be items of `map`."""
        return [[found] for found in Mapper.over(self, source, name, step, common, specifics)]

    def release(self, kept: Sequence[Any]) -> None:
        """Let go of what `keep` returned."""

    def _threads(self, source: Source | None = None) -> Threads:
        if on_worker() or (source is not None and not source.allows_threads):
            return Threads(1, self.stop.check)
        count = self._resources.reading_threads() if self._resources else cpu_count()
        return Threads(count, self.stop.check)


def step_through(
    bundle: Bundle, threads: Threads, specifics: Any, step: Callable[..., Result], common: Any
) -> list[Result]:
    """Read a bundle on threads, and take the step in this one. Results keep the bundle's order."""
    results = {}

    def finish(index: int, partition: Any) -> None:
        results[index] = step(partition, common, specifics[index])

    bundle.visit(lambda _index, partition, _each: partition, finish, threads)
    return [results[index] for index in bundle.readers]


def size_of(found: Any) -> int:
    if isinstance(found, tuple):
        return sum(map(size_of, found))
    return int(getattr(found, "nbytes", 0))
