"""Tell the scheduler how a fit is going, and hear from it when someone cancels the fit.

Reports are Dask events and the cancelled ids are Dask metadata, so a scheduler without the jobs
plugin takes them too.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import uuid
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from distributed import Client, Reschedule

from distrf.cluster.session import Errand
from distrf.engines.stop import Stop
from distrf.errors import ClusterError, FitCancelledError
from distrf.locations import redact

TOPIC = "distrf-fits"
CANCELLED = "distrf-cancelled"
REPORT_SECONDS = 0.25
LAST_REPORT_SECONDS = 10.0  # a fit that has ended waits no longer for a silent scheduler
ERROR_LENGTH = 2_000


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"  # early, by max_time
    FAILED = "failed"
    CANCELLED = "cancelled"


def new_id() -> str:
    return uuid.uuid4().hex[:10]


def describe_error(error: BaseException) -> str:
    return redact(f"{type(error).__name__}: {error}")[:ERROR_LENGTH]


class Tracker:
    """Reports a fit's state to the scheduler, and sets `stop` if someone cancels the fit."""

    def __init__(self, client: Client, fit_id: str) -> None:
        self.stop = Stop()
        self._client, self._id = client, fit_id
        self._news: dict[str, Any] = {"id": fit_id, "client": client.id, "state": "running"}
        self._has_ended = False
        Errand(client, self._report_and_listen)

    def update(self, **news: Any) -> None:
        self._news = self._news | news  # a new dict, since the client's loop may be sending the old

    def end(self, error: BaseException | None) -> None:
        """Send the last report, on a fit that has raised `error` or, with None, has returned."""
        self._has_ended = True
        if isinstance(error, Reschedule):  # another worker goes on with it
            return
        if error is None:
            is_short = self._news.get("trees", 0) < self._news.get("n_trees", 0)
            self.update(state=str(JobState.STOPPED if is_short else JobState.FINISHED))
        elif isinstance(error, FitCancelledError | KeyboardInterrupt):
            self.update(state=str(JobState.CANCELLED))
        else:
            self.update(state=str(JobState.FAILED), error=describe_error(error))
        if self._client.status == "running":
            with contextlib.suppress(ClusterError):
                last = Errand(self._client, lambda: self._client.log_event(TOPIC, self._news))
                concurrent.futures.wait([last.outcome], LAST_REPORT_SECONDS)

    async def _report_and_listen(self) -> None:
        told = None
        while not self._has_ended and self._client.status == "running":
            with contextlib.suppress(OSError):
                if told is not self._news:
                    told = self._news
                    await self._client.log_event(TOPIC, told)
                if self._id in await self._client.get_metadata([CANCELLED], []):
                    self.stop.set()
            await asyncio.sleep(REPORT_SECONDS)


_current: contextvars.ContextVar[Tracker | None] = contextvars.ContextVar("tracker", default=None)


@contextlib.contextmanager
def tracked(client: Client, fit_id: str | None = None) -> Iterator[Tracker]:
    """Report the block as one fit. A fit within the block, in this thread, is part of it."""
    if outer := _current.get():
        yield outer
        return
    tracker = Tracker(client, fit_id or new_id())
    token = _current.set(tracker)
    try:
        yield tracker
    except BaseException as error:
        tracker.end(error)
        raise
    else:
        tracker.end(None)
    finally:
        _current.reset(token)
