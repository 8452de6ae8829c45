"""Submit tasks through a Dask client, wait for them with deadlines, and release them all."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import dask
from dask.delayed import Delayed
from dask.utils import format_time, parse_timedelta
from distributed import Client, Future, KilledWorker

from distrf.cluster import dask_internals
from distrf.cluster.plugin import KEY_PREFIX
from distrf.engines.stop import Stop
from distrf.errors import ClusterError

POLL_SECONDS = 0.05
ROLL_CALL_SECONDS = 0.25  # between two questions to the scheduler about its workers
SILENT_SECONDS = 10.0  # without a heartbeat, after which a worker is taken to be frozen
HEARTBEAT_SECONDS = 0.5  # between two questions about heartbeats, and Dask's shortest interval
# Dask takes a task that it has never timed to last this long. So does a filler, if it ever runs.
FILLER_SECONDS = 0.5
FILLERS_PER_THREAD, MOST_FILLERS = 200, 2_000  # that are queued on a frozen worker
NO_SUCH_RESOURCE = {"distrf-more-workers": 1}  # keeps a filler from running
NO_WORKERS = "distrf.no-workers-timeout", "60s"
NO_PROGRESS = "distrf.no-progress-timeout", "30m"


class LostError(Exception):
    """Dask gave up a task because it lost its workers or its input, not because the task failed."""


class Errand:
    """A coroutine that runs on the client's event loop, and that another thread can poll.

    The client's blocking calls wait for as long as a worker is frozen, or a lost result is being
    computed again. An errand is never cancelled: fetches of one client share their requests, so
    that would cancel other fits' too. It ends by itself once its future is released.
    """

    def __init__(self, client: Client, start: Callable[[], Awaitable[Any]]) -> None:
        with _reaching_scheduler():
            self.outcome = dask_internals.start_on_loop(client, _settle(start))

    def done(self) -> bool:
        return self.outcome.done()

    def result(self) -> Any:
        try:
            value, error = self.outcome.result()
        except concurrent.futures.CancelledError:
            raise ClusterError("The client was closed during the fit.") from None
        if error is not None:
            raise error
        return value


async def _settle(start: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
    """Return (value, None) or (None, error). asyncio would log an error that nobody awaits."""
    try:
        return await start(), None
    except (KilledWorker, concurrent.futures.CancelledError) as error:
        return None, LostError(str(error))
    except Exception as error:
        return None, error


class Call(Errand):
    """An errand that waits for a task and fetches its result.

    The client fetches results that are ready together in one request, so a frozen worker holds up
    the others'. That is cheap for many small tasks, which can ask for it with `together`.
    """

    def __init__(self, future: Future, together: bool = False) -> None:
        super().__init__(
            future.client, lambda: future if together else dask_internals.fetch_alone(future)
        )
        self.future = future


async def _finish(future: Future) -> None:
    await future.exception()
    if future.status in ("error", "cancelled"):
        await future  # raises


class _Poll:
    """The scheduler's latest answer to a question about its workers, by worker's address."""

    def __init__(self, client: Client, ask: Callable[[], Awaitable[Any]], seconds: float) -> None:
        self._client, self._ask, self._seconds = client, ask, seconds
        self._answer: dict[str, Any] = {}
        self._question: Errand | None = None
        self._asked_at = -seconds

    def latest(self) -> dict[str, Any]:
        """Ask again if `seconds` have passed, and wait only a moment for the answer."""
        if self._question is None and time.monotonic() - self._asked_at >= self._seconds:
            self._question, self._asked_at = Errand(self._client, self._ask), time.monotonic()
            concurrent.futures.wait([self._question.outcome], POLL_SECONDS)
        if self._question is not None and self._question.done():
            question, self._question = self._question, None
            with _reaching_scheduler():
                self._answer = question.result()
        return self._answer


class Session:
    """The tasks of one fit, score or command, as a context manager that releases them on leaving.

    Entered in a task, it frees that task's thread on the worker, which its own tasks may need.
    """

    def __init__(self, client: Client, workers: Sequence[Any] | None, stop: Stop) -> None:
        self.client, self.stop = client, stop
        self._chosen = None if workers is None else _addresses(client, workers)
        self._token = uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._futures: dict[Any, Future] = {}
        self._threads = _Poll(client, partial(client.nthreads, self._chosen), ROLL_CALL_SECONDS)
        self._heartbeats = _Poll(
            client, partial(dask_internals.last_heartbeats, client), HEARTBEAT_SECONDS
        )
        self._silent_seconds = SILENT_SECONDS
        self._fillers: dict[str, list[Future]] = {}  # by the frozen worker that they are queued on
        self._call_for_a_worker: list[Future] = []
        self._exits = contextlib.ExitStack()
        self.workers_seen: set[str] = set()
        self._had_workers_at = self._progress_at = time.monotonic()

    def __enter__(self) -> Session:
        self._exits.enter_context(dask_internals.outside_worker_pool())
        return self

    def __exit__(self, *exception: object) -> None:
        # Explicitly, because a traceback can keep a future alive, and its task running.
        with self._exits:
            self.release(list(self._futures.values()))

    @property
    def may_use_new_workers(self) -> bool:
        return self._chosen is None

    def threads(self) -> dict[str, int]:
        """Return the threads of each worker that the fit may use, as last heard."""
        threads = self._threads.latest()
        self.workers_seen.update(threads)
        return threads

    def frozen(self) -> set[str]:
        """Return the workers whose last heartbeat is long before the latest of any worker."""
        heard = self._heartbeats.latest()
        since = max(heard.values(), default=0.0) - self._silent_seconds
        return {worker for worker, last in heard.items() if last < since}

    def avoid_frozen(self) -> bool:
        """Keep Dask from giving tasks to frozen workers. Returns whether it found a new one.

        Dask takes a frozen worker for idle, so it gets a long queue until it is heard from. Naming
        the other workers would not do: Dask ignores that for the tasks that it knows already.
        """
        found = self.frozen() - self._fillers.keys()
        for worker in found:
            n_tasks = min(FILLERS_PER_THREAD * self.threads().get(worker, 1), MOST_FILLERS)
            self._fillers[worker] = self.submit_fillers("frozen", n_tasks, workers=[worker])
        return bool(found)

    def submit_fillers(self, name: str, n_tasks: int, **restrictions: Any) -> list[Future]:
        """Submit tasks that are not meant to run, but only to weigh in Dask's estimates of load."""
        keys = [self._new_key(name) for _ in range(n_tasks)]
        with _reaching_scheduler(), dask_internals.submitting():
            seconds = [FILLER_SECONDS] * n_tasks
            return self.own(self.client.map(time.sleep, seconds, key=keys, **restrictions))

    def submit(
        self, name: str, worker: str | None, function: Callable[..., Any], *arguments: Any
    ) -> Future:
        """Run `function(*arguments)` on `worker`, or with None on any worker."""
        placement = self._placement() if worker is None else {"workers": [worker]}
        with _reaching_scheduler(), dask_internals.submitting():
            future = self.client.submit(function, *arguments, key=self._new_key(name), **placement)
        return self.own([future])[0]

    def compute(
        self, tasks: Sequence[Delayed], workers: Iterable[str] | None = None
    ) -> list[Future]:
        with _reaching_scheduler(), dask_internals.submitting():
            return self.own(self.client.compute(tasks, **self._placement(workers)))

    def evaluate(self, tasks: Sequence[Delayed]) -> list[Any]:
        return self.gather(self.compute(tasks))

    def own(self, futures: list[Future]) -> list[Future]:
        """Have the session release these futures when it ends, and return them."""
        self._futures.update((future.key, future) for future in futures)
        return futures

    def scatter(self, value: object, worker: str) -> Future:
        """Send a value to a worker. Raises LostError if that worker leaves or freezes first."""
        started = time.monotonic()
        key = f"{KEY_PREFIX}sent-{uuid.uuid4().hex}"
        send = partial(dask_internals.scatter, self.client, key, value, worker)
        sending = Errand(self.client, send)
        while not sending.done():
            self.wait([sending])
            if worker not in self.threads():
                raise LostError(f"worker {worker} left")
            if time.monotonic() - started > self._silent_seconds and worker in self.frozen():
                self._silent_seconds *= 2  # it may be this very value that keeps workers silent
                raise LostError(f"worker {worker} froze")
        try:
            return self.own([sending.result()])[0]
        except (OSError, KeyError) as error:
            raise LostError(str(error)) from None

    def release(self, futures: Iterable[Future]) -> None:
        for future in futures:
            if self._futures.pop(future.key, None) is not None:
                future.release()

    def finish(self, futures: Sequence[Future]) -> None:
        """Wait for tasks and leave their results on the workers, or raise the first error."""
        self.note_progress()
        self._wait_for_all([Errand(self.client, partial(_finish, future)) for future in futures])

    def gather(self, futures: list[Future]) -> list[Any]:
        """Return the results and release the tasks, or raise the first error."""
        self.finish(futures)  # so that a few requests fetch them all
        calls = [Call(future, together=len(futures) > 1) for future in futures]
        self._wait_for_all(calls)
        self.release(futures)
        return [call.result() for call in calls]

    def _wait_for_all(self, errands: Iterable[Errand]) -> None:
        waiting = set(errands)
        while waiting:
            self.wait(waiting)
            for errand in [errand for errand in waiting if errand.done()]:
                waiting.remove(errand)
                try:
                    errand.result()
                except LostError as error:
                    raise lost_input(error) from None
                self.note_progress()

    def wait(self, errands: Collection[Errand], unusable: BaseException | None = None) -> None:
        """Wait a moment for any errand, and raise if the fit is stopped or cannot go on.

        `unusable` says why none of the workers that are there counts as one.
        """
        outcomes = [errand.outcome for errand in errands]
        if outcomes:
            concurrent.futures.wait(outcomes, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        else:
            time.sleep(POLL_SECONDS)
        self.stop.check()
        if self.client.status in ("closing", "closed"):
            raise ClusterError("The client has closed, or has lost its scheduler.")
        if self.threads() and unusable is None:
            self._had_workers_at = time.monotonic()
        self._update_fillers()
        note = "" if unusable is None else f" Those that remain were left out: {unusable}"
        _check_deadline(self._had_workers_at, NO_WORKERS, "has had no worker for this fit", note)
        _check_deadline(self._progress_at, NO_PROGRESS, "has finished none of this fit's tasks")

    def note_progress(self) -> None:
        """Restart the deadlines."""
        self._had_workers_at = self._progress_at = time.monotonic()

    def _update_fillers(self) -> None:
        """Free workers that have thawed, and have an adaptive cluster with no worker start one."""
        for worker in self._fillers.keys() - self.frozen() if self._fillers else ():
            self.release(self._fillers.pop(worker))
            self._silent_seconds *= 2  # in case it was only slow
        if self.threads():
            self.release(self._call_for_a_worker)
            self._call_for_a_worker = []
        elif self.may_use_new_workers and not self._call_for_a_worker:
            self._call_for_a_worker = self.submit_fillers("backlog", 1, resources=NO_SUCH_RESOURCE)

    def _new_key(self, name: str) -> tuple[str, int]:
        """The session's token gives its tasks groups of their own in Dask's scheduling."""
        return f"{KEY_PREFIX}{name}-{self._token}", next(self._numbers)

    def _placement(self, workers: Iterable[str] | None = None) -> dict[str, Any]:
        """Return the keywords by which a task prefers the chosen workers, while any is there."""
        chosen = list(workers or self._chosen or ())
        return {"workers": chosen, "allow_other_workers": True} if chosen else {}


def lost_input(error: BaseException) -> ClusterError:
    return ClusterError(
        "The cluster lost part of the input and cannot compute it again. Data that was scattered "
        f"dies with its worker, and a partition that kills its workers is given up. ({error})"
    )


@contextlib.contextmanager
def _reaching_scheduler() -> Iterator[None]:
    try:
        yield
    except dask_internals.CONNECTION_ERRORS as error:
        raise ClusterError(f"The scheduler cannot be reached: {error}") from error


def _check_deadline(since: float, setting: tuple[str, str], fault: str, note: str = "") -> None:
    allowed = parse_timedelta(dask.config.get(*setting))
    if time.monotonic() - since > allowed:
        raise ClusterError(
            f"The cluster {fault} in {format_time(allowed)}. To wait longer, set {setting[0]} in "
            f"Dask's configuration.{note}"
        )


def _addresses(client: Client, workers: Sequence[Any]) -> list[str]:
    """Resolve workers' names and addresses."""
    addresses = []
    for worker in workers:
        try:
            (address,) = client.nthreads([worker])
        except (OSError, TypeError, ValueError):
            known = sorted(client.nthreads())
            raise ValueError(f"workers names {worker!r}, but the cluster has {known}.") from None
        addresses.append(address)
    return addresses
