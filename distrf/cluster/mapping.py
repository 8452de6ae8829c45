"""The mapper that works on a cluster."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed import Future

from distrf.cluster.session import Session
from distrf.cluster.source import DaskSource, partition_tasks, shared, task
from distrf.training.mapping import Mapper
from distrf.training.source import Result, Source, spans_of


class ClusterMapper(Mapper):
    """A source in the client's memory is still mapped there, so that its rows need not travel."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.stop)
        self.client, self._session = session.client, session

    def map(
        self, name: str, function: Callable[..., Result], items: Sequence[Any], *common: Any
    ) -> list[Result]:
        inputs = [shared(value, f"{name}-settings") for value in common]
        tasks = [
            task(function, name, item, *inputs)
            if isinstance(item, Future)
            else task(functools.partial(function, item), name, *inputs)
            for item in items
        ]
        return self._session.evaluate(tasks) if tasks else []

    def stream(
        self, name: str, function: Callable[..., Result], items: Sequence[Any], *common: Any
    ) -> Iterator[Result]:
        session = self._session
        inputs = session.compute([shared(value, f"{name}-settings") for value in common])
        ahead: collections.deque[Future] = collections.deque()
        try:
            for item in items:
                ahead.append(session.submit(name, None, functools.partial(function, item), *inputs))
                while len(ahead) > 2 * max(1, sum(session.threads().values())):
                    yield from session.gather([ahead.popleft()])
            while ahead:
                yield from session.gather([ahead.popleft()])
        finally:
            session.release([*ahead, *inputs])

    def spans(self, source: Source) -> list[range]:
        if isinstance(source, DaskSource):
            return spans_of(source.count_with(self._session.evaluate))
        return super().spans(source)

    def over(
        self,
        source: Source,
        name: str,
        step: Callable[..., Result],
        common: Any,
        specifics: Sequence[Any],
    ) -> list[Result]:
        kept = self.keep(source, name, step, common, specifics)
        return self._session.gather(kept) if source.is_lazy else kept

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
        return self._session.compute(partition_tasks(source, step, name, common, specifics))

    def release(self, kept: Sequence[Any]) -> None:
        self._session.release(own for own in kept if isinstance(own, Future))
