"""Tell the scheduler how a fit is going, and hear from it when someone cancels the fit.

Reports are Dask events and the cancelled ids are Dask metadata, so a scheduler without the jobs
plugin takes them too.
"""

from __future__ import annotations

import asyncio
import collections
import concurrent.futures
import contextlib
import contextvars
import time
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from distributed import Client

from distrf.cluster.job_state import CANCELLED, JobState, claimed_owner, new_id
from distrf.cluster.job_text import describe_error, kind_of, without_secrets
from distrf.cluster.session import Errand, Session
from distrf.engines.stop import Stop
from distrf.errors import ClusterError, FitCancelledError

if TYPE_CHECKING:
    from distrf.engines.engine import Shard
    from distrf.training.plan import Plan
    from distrf.training.settings import Resources

TOPIC = "distrf-fits"
REPORT_SECONDS = 0.25
MOST_UNSENT_LINES = 200


class Tracker:
    """Reports a fit's state to the scheduler, and sets `stop` if someone cancels the fit.

    A fit that its own client drives waits in no queue, so here the methods about memory do nothing.
    """

    _last_report_seconds = 10.0  # a fit that has ended waits no longer for a silent scheduler

    def __init__(self, client: Client, fit_id: str) -> None:
        self.stop = Stop()
        self._client, self._id = client, fit_id
        self._news: dict[str, Any] = {"id": fit_id, "client": client.id, "state": "running"}
        self._news["owner"] = claimed_owner()
        self._told: dict[str, Any] | None = None
        self._lines = collections.deque[tuple[float, str, str]](maxlen=MOST_UNSENT_LINES)
        self._telling = asyncio.Lock()  # so that the last report overtakes no other
        self._has_ended = False
        Errand(client, self._report_and_listen)

    def update(self, **news: Any) -> None:
        if news.get("step") not in (None, self._news.get("step")):
            self._lines.append((time.time(), "step", news["step"]))
        self._news = self._news | news  # a new dict, since the client's loop may be sending the old

    def log(self, level: str, text: str) -> None:
        self._lines.append((time.time(), level, without_secrets(text)))

    def admitting(
        self, session: Session, resources: Resources, plan: Plan
    ) -> contextlib.AbstractContextManager[None]:
        """Ask the queue for a plan's memory. The block checks that some worker has it."""
        return contextlib.nullcontext()

    def count_trees(self, plan: Plan, shard: Shard) -> None:
        """Hold the job's share of memory to the forest that these trees point to."""

    def count_model(self, n_bytes: int) -> None:
        """Ask the queue for the memory to predict with a forest of this size."""

    def end(self, error: BaseException | None) -> None:
        """Send the last report, on a fit that has raised `error` or, with None, has returned."""
        self._has_ended = True
        self.update(**self._outcome(error))
        if self._client.status == "running":
            with contextlib.suppress(ClusterError):
                last = Errand(self._client, self._tell_what_is_new)
                concurrent.futures.wait([last.outcome], self._last_report_seconds)

    def _outcome(self, error: BaseException | None) -> dict[str, Any]:
        if error is None:
            is_short = self._news.get("trees", 0) < self._news.get("n_trees", 0)
            return {"state": str(JobState.STOPPED if is_short else JobState.FINISHED)}
        if isinstance(error, FitCancelledError | KeyboardInterrupt):
            return {"state": str(JobState.CANCELLED)}
        self.log("error", "".join(traceback.format_exception(error)).rstrip())
        cause = {"error": describe_error(error), "error_type": kind_of(error)}
        return {"state": str(JobState.FAILED), **cause}

    async def _report_and_listen(self) -> None:
        while not self._has_ended and self._client.status == "running":
            with contextlib.suppress(OSError):
                await self._tell_what_is_new()
                if await self._is_cancelled():
                    self.stop.set()
            await asyncio.sleep(REPORT_SECONDS)

    async def _tell_what_is_new(self) -> None:
        async with self._telling:
            if self._told is not (news := self._news) or self._lines:
                lines = [self._lines.popleft() for _ in range(len(self._lines))]
                await self._tell(news | {"log": lines})
                self._told = news

    async def _tell(self, news: dict[str, Any]) -> None:
        await self._client.log_event(TOPIC, news)

    async def _is_cancelled(self) -> bool:
        return self._id in await self._client.get_metadata([CANCELLED], [])


_current: contextvars.ContextVar[Tracker | None] = contextvars.ContextVar("tracker", default=None)


def tracked(
    client: Client, fit_id: str | None = None
) -> contextlib.AbstractContextManager[Tracker]:
    """Report the block as one fit. A fit within the block, in this thread, is part of it."""
    if outer := _current.get():
        return contextlib.nullcontext(outer)
    return tracked_by(Tracker(client, fit_id or new_id()))


@contextlib.contextmanager
def tracked_by(tracker: Tracker) -> Iterator[Tracker]:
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
