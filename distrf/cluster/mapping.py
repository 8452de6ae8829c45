"""Call a function on each of some items, on a cluster's workers or in this thread."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, Future

from distrf.cluster.session import Session
from distrf.cluster.source import shared, task
from distrf.engines.stop import Stop
from distrf.training.source import Result


@dataclass(frozen=True)
class Mapper:
    """Both methods call `function(item, *common)`. A worker unpickles `common` once."""

    client: Client | None = None
    stop: Stop = field(default_factory=Stop)

    def map(
        self, name: str, function: Callable[..., Result], items: Sequence[Any], *common: Any
    ) -> list[Result]:
        if self.client is None or not items:
            return list(self.stream(name, function, items, *common))
        inputs = [shared(value, f"{name}-settings") for value in common]
        with Session(self.client, None, self.stop) as session:
            calls = (functools.partial(function, item) for item in items)
            return session.evaluate([task(call, name, *inputs) for call in calls])

    def stream(
        self, name: str, function: Callable[..., Result], items: Sequence[Any], *common: Any
    ) -> Iterator[Result]:
        """Yield the results in order, while the workers run only a little ahead."""
        if self.client is None or not items:
            for item in items:
                self.stop.check()
                yield function(item, *common)
            return
        with Session(self.client, None, self.stop) as session:
            inputs = session.compute([shared(value, f"{name}-settings") for value in common])
            ahead: collections.deque[Future] = collections.deque()
            for item in items:
                ahead.append(session.submit(name, None, functools.partial(function, item), *inputs))
                while len(ahead) > 2 * max(1, sum(session.threads().values())):
                    yield from session.gather([ahead.popleft()])
            while ahead:
                yield from session.gather([ahead.popleft()])
