"""Show the scheduler the work that a fit has not yet submitted, so that an adaptive cluster grows.

Dask sizes a cluster by the expected seconds of its tasks, and the dispatcher submits only a few
for each worker. The rest are represented by tasks that need a resource which no worker has.
"""

from __future__ import annotations

import math
import time

from distributed import Future

from distrf.cluster.session import FILLER_SECONDS, NO_SUCH_RESOURCE, Session

UPDATE_SECONDS = 1.0  # so a shorter run costs the scheduler nothing
THREAD_SECONDS = 5.0  # of tasks, for which Dask by default asks for one thread
MOST_NEW_THREADS = 100  # asked for at once, beyond twice the threads that the fit has


class Demand:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tasks: list[Future] = []
        self._updated_at = time.monotonic()

    def update(self, n_items: int, seconds_per_item: float) -> None:
        """Say how many items nobody has claimed, and how long one thread takes for each."""
        session, now = self._session, time.monotonic()
        if now - self._updated_at < UPDATE_SECONDS or not session.may_use_new_workers:
            return
        self._updated_at = now
        seconds = min(
            n_items * min(seconds_per_item, THREAD_SECONDS),  # no item can use a second thread
            THREAD_SECONDS * (2 * sum(session.threads().values()) + MOST_NEW_THREADS),
        )
        wanted = math.ceil(seconds / FILLER_SECONDS)
        # The scheduler's own no-workers-timeout, where it is set, fails tasks that cannot run.
        kept = [task for task in self._tasks if task.status == "pending"][:wanted]
        session.release(set(self._tasks).difference(kept))
        if missing := wanted - len(kept):
            kept += session.submit_fillers("backlog", missing, resources=NO_SUCH_RESOURCE)
        self._tasks = kept

    def withdraw(self) -> None:
        self._session.release(self._tasks)
        self._tasks = []
