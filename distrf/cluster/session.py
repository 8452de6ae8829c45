"""One fit's dealings with a client: submit, wait without ever hanging, and let go of it all."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import time
import uuid
import warnings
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
NO_WORKERS = "distrf.no-workers-timeout", "60s"
NO_PROGRESS = "distrf.no-progress-timeout", "30m"


class LostError(Exception):
    """Dask gave up a task because it lost its workers or its input, not because the task failed."""


class Errand:
    """Something awaited on the client's own loop.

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
    """Errors are returned, since asyncio logs those that nobody waits for."""
    try:
        return await start(), None
    except (KilledWorker, concurrent.futures.CancelledError) as error:
        return None, LostError(str(error))
    except Exception as error:
        return None, error


class Call(Errand):
    """A task, and its result on the way to the client.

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


class Session:
    """A context manager; leaving it cancels and releases every task that it submitted."""

    def __init__(self, client: Client, workers: Sequence[Any] | None, stop: Stop) -> None:
        self.client, self.stop = client, stop
        self._chosen = None if workers is None else _addresses(client, workers)
        self._token = uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._futures: dict[Any, Future] = {}
        self._threads: dict[str, int] = {}
        self._roll_call: Errand | None = None
        self._asked_at = -ROLL_CALL_SECONDS
        self._staffed_at = self._progress_at = time.monotonic()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        # Explicitly, because a traceback can keep a future alive, and its task running.
        self.release(list(self._futures.values()))

    def threads(self) -> dict[str, int]:
        """Return the threads of each worker that the fit may use, as last heard."""
        if self._roll_call is None and time.monotonic() - self._asked_at >= ROLL_CALL_SECONDS:
            self._roll_call = Errand(self.client, lambda: self.client.nthreads(self._chosen))
            self._asked_at = time.monotonic()
            concurrent.futures.wait([self._roll_call.outcome], POLL_SECONDS)
        if self._roll_call is not None and self._roll_call.done():
            answer, self._roll_call = self._roll_call, None
            with _reaching_scheduler():
                self._threads = answer.result()
        return self._threads

    def submit(
        self, name: str, worker: str | None, function: Callable[..., Any], *arguments: Any
    ) -> Future:
        """Pin a task to `worker`. The fit's token in its key gives it a task group of its own."""
        key = f"{KEY_PREFIX}{name}-{self._token}", next(self._numbers)
        placement = self._placement() if worker is None else {"workers": [worker]}
        with _reaching_scheduler(), quiet_about_size():
            future = self.client.submit(function, *arguments, key=key, **placement)
        return self.own([future])[0]

    def compute(self, tasks: Sequence[Delayed]) -> list[Future]:
        with _reaching_scheduler(), quiet_about_size():
            return self.own(self.client.compute(tasks, **self._placement()))

    def evaluate(self, tasks: Sequence[Delayed]) -> list[Any]:
        return self.gather(self.compute(tasks))

    def own(self, futures: list[Future]) -> list[Future]:
        self._futures.update((future.key, future) for future in futures)
        return futures

    def scatter(self, value: object, worker: str) -> Future:
        """Send a value to a worker. Raises LostError if that worker goes first."""
        sending = Errand(self.client, lambda: self.client.scatter([value], [worker], hash=False))
        while not sending.done():
            self.wait([sending])
            if worker not in self.threads():
                raise LostError(f"worker {worker} left")
        try:
            return self.own(sending.result())[0]
        except (OSError, KeyError) as error:
            raise LostError(str(error)) from None

    def release(self, futures: Iterable[Future]) -> None:
        for future in futures:
            if self._futures.pop(future.key, None) is not None:
                future.release()

    def finish(self, futures: Sequence[Future]) -> None:
        """Wait for tasks and leave their results on the workers, or raise the first error."""
        self.note_progress()
        self._see_through([Errand(self.client, partial(_finish, future)) for future in futures])

    def gather(self, futures: list[Future]) -> list[Any]:
        """Return the results and release the tasks, or raise the first error."""
        self.finish(futures)  # so that a few requests fetch them all
        calls = [Call(future, together=len(futures) > 1) for future in futures]
        self._see_through(calls)
        self.release(futures)
        return [call.result() for call in calls]

    def _see_through(self, errands: Iterable[Errand]) -> None:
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

    def wait(self, errands: Collection[Errand]) -> None:
        """Wait a moment for any errand, and raise if the fit is stopped or cannot go on."""
        outcomes = [errand.outcome for errand in errands]
        if outcomes:
            concurrent.futures.wait(outcomes, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        else:
            time.sleep(POLL_SECONDS)
        self.stop.check()
        if self.client.status in ("closing", "closed"):
            raise ClusterError("The client has closed, or has lost its scheduler.")
        if self.threads():
            self._staffed_at = time.monotonic()
        _check_deadline(self._staffed_at, NO_WORKERS, "has had no worker for this fit")
        _check_deadline(self._progress_at, NO_PROGRESS, "has finished none of this fit's tasks")

    def note_progress(self) -> None:
        self._staffed_at = self._progress_at = time.monotonic()

    def _placement(self) -> dict[str, Any]:
        """Reading prefers the chosen workers, but must not wait for one that is gone."""
        return {"workers": self._chosen, "allow_other_workers": True} if self._chosen else {}


def lost_input(error: BaseException) -> ClusterError:
    return ClusterError(
        "The cluster lost part of the input and cannot compute it again. Data that was scattered "
        f"dies with its worker, and a partition that kills its workers is given up. ({error})"
    )


@contextlib.contextmanager
def quiet_about_size() -> Iterator[None]:
    """A sample or a forest belongs in the graph: scattered, it would be lost with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@contextlib.contextmanager
def _reaching_scheduler() -> Iterator[None]:
    try:
        yield
    except dask_internals.CONNECTION_ERRORS as error:
        raise ClusterError(f"The scheduler cannot be reached: {error}") from error


def _check_deadline(since: float, setting: tuple[str, str], fault: str) -> None:
    allowed = parse_timedelta(dask.config.get(*setting))
    if time.monotonic() - since > allowed:
        raise ClusterError(
            f"The cluster {fault} in {format_time(allowed)}. To wait longer, set {setting[0]} in "
            "Dask's configuration."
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
