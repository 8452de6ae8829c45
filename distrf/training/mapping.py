"""Call a function on each of some items, or on each partition of a source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distrf.engines.stop import Stop
from distrf.training.source import Result, Source, spans_of


class Mapper:
    """Works in this process. `cluster.mapping` has the subclass that works on a cluster.

    `name` labels the tasks there, and `common` goes to each worker once.
    """

    client: Any = None

    def __init__(self, stop: Stop | None = None) -> None:
        self.stop = stop or Stop()

    def map(
        self, name: str, function: Callable[..., Result], items: Sequence[Any], *common: Any
    ) -> list[Result]:
        """Return `function(item, *common)` for each item. Items may come from `keep`."""
        return list(Mapper.stream(self, name, function, items, *common))

    def stream(
        self, name: str, function: Callable[..., Result], items: Sequence[Any], *common: Any
    ) -> Iterator[Result]:
        """As `map`, but yield the results in order, holding only a few at a time."""
        for item in items:
            self.stop.check()
            yield function(item, *common)

    def spans(self, source: Source) -> list[range]:
        """Return each partition's rows in the table. This comes before `over` and `keep`."""
        return spans_of(source.count(self.stop))

    def over(
        self,
        source: Source,
        name: str,
        step: Callable[..., Result],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Result]:
        """Return `step(partition, common, specific)` for each partition."""

        def checked(*arguments: Any) -> Result:
            self.stop.check()
            return step(*arguments)

        return source.map(checked, common, specifics)

    def keep(
        self,
        source: Source,
        name: str,
        step: Callable[..., Any],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Any]:
        """As `over`, but leave the results where they were made, as items for `map`."""
        return Mapper.over(self, source, name, step, common, specifics)

    def release(self, kept: Sequence[Any]) -> None:
        """Let go of what `keep` returned."""
