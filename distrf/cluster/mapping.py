"""The mapper that works on a cluster."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed import Future

from distrf.cluster import reading_tasks
from distrf.cluster.bundles import Bundles
from distrf.cluster.graphs import shared, task
from distrf.cluster.session import Session
from distrf.training.mapping import Mapper
from distrf.training.settings import Resources
from distrf.training.source import Result, Source, spans_of


class ClusterMapper(Mapper):
    """A source in the client's memory is still mapped there, so that its rows need not travel."""

    def __init__(self, session: Session, resources: Resources | None = None) -> None:
        super().__init__(session.stop, resources)
        self.client, self._session = session.client, session

    def map(
        self,
        name: str,
        function: Callable[..., Result],
        items: Sequence[Any],
        *common: Any,
        read: Callable[..., Any] | None = None,
    ) -> list[Result]:
        inputs = [shared(value, f"{name}-settings") for value in common]
        call = functools.partial(_call, function, read)
        tasks = [
            task(call, name, item, *inputs)
            if isinstance(item, Future)
            else task(functools.partial(call, item), name, *inputs)
            for item in items
        ]
        return self._session.evaluate(tasks) if tasks else []

    def stream(
        self,
        name: str,
        function: Callable[..., Result],
        items: Sequence[Any],
        *common: Any,
        read: Callable[..., Any] | None = None,
    ) -> Iterator[Result]:
        session = self._session
        inputs = session.compute([shared(value, f"{name}-settings") for value in common])
        ahead: collections.deque[Future] = collections.deque()
        try:
            for item in items:
                call = functools.partial(_call, function, read, item)
                ahead.append(session.submit(name, None, call, *inputs))
                while len(ahead) > 2 * max(1, sum(session.threads().values())):
                    yield from session.gather([ahead.popleft()])
            while ahead:
                yield from session.gather([ahead.popleft()])
        finally:
            session.release([*ahead, *inputs])

    def spans(self, source: Source) -> list[range]:
        return spans_of(self._bundles(source).count())

    def over(
        self,
        source: Source,
        name: str,
        step: Callable[..., Result],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Result]:
        if not source.is_lazy:
            return super().over(source, name, step, common, specifics)
        bundles = self._bundles(source)
        tasks = bundles.tasks(name, reading_tasks.step, specifics, (step, common))
        return bundles.in_order(bundles.gather(tasks))

    def keep(
        self,
        source: Source,
        name: str,
        step: Callable[..., Any],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Any]:
        if not source.is_lazy:
            return super().keep(source, name, step, common, specifics)
        bundles = self._bundles(source)
        tasks = bundles.tasks(name, reading_tasks.step, specifics, (step, common))
        bundles.gather(tasks, reading_tasks.nothing, [list])
        return bundles.left[0]

    def release(self, kept: Sequence[Any]) -> None:
        self._session.release(own for own in kept if isinstance(own, Future))

    def _bundles(self, source: Source) -> Bundles:
        resources = self._resources or Resources("auto", n_streams=1, n_jobs=None)
        return Bundles(self._session, source, resources)


def _call(
    function: Callable[..., Result], read: Callable[..., Any] | None, item: Any, *common: Any
) -> Result:
    return function(read(item, *common) if read else item, *common)
