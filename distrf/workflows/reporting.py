"""A workflow's reports to the scheduler, which one that runs in this process does without."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from distrf.estimators.placement import open_mapper
from distrf.training.mapping import Mapper

if TYPE_CHECKING:
    from distributed import Client

    from distrf.cluster.tracking import Tracker


@contextlib.contextmanager
def working(
    client: Client | None, tracker: Tracker | None
) -> Iterator[tuple[Mapper, Callable[..., None]]]:
    """Yield a mapper that stops if the job is cancelled, and a function that announces news."""
    announce: Callable[..., None] = tracker.update if tracker else lambda **_: None
    with open_mapper(client, tracker.stop if tracker else None) as mapper:
        announce(step="read")
        yield mapper, announce
