"""One fit's dealings with a client: submit, wait without ever hanging, and let go of it all."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import itertools
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import dask
from dask.delayed import Delayed
from dask.utils import format_time, parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from distrf.cluster.plugin import KEY_PREFIX, FitPlugin
from distrf.engines.stop import Stop
from distrf.errors import ClusterError

POLL_SECONDS = 0.05
ROLL_CALL_SECONDS = 0.25  # between two questions to the scheduler about its workers
NO_WORKERS = "distrf.no-workers-timeout", "60s"
NO_PROGRESS = "distrf.no-progress-timeout", "30m"


class LostError(Exception):
    """Dask gave up a task because it lost its workers or its input, not because the task failed."""


class Call:
    """A task, and its result on the way to the client.

    `Future.result()` blocks for as long as a lost result is being computed again, so the fetch
    runs on the client's own loop.
    """

    def __init__(self, future: Future) -> None:
        self.future = future
        self.fetch = asyncio.run_coroutine_threadsafe(
            self._fetch(), future.client.loop.asyncio_loop
        )

    async def _fetch(self) -> tuple[Any, BaseException | None]:
        """Errors are returned, since asyncio logs those of a fetch that nobody waits for."""
        try:
            return await self.future, None
        except (KilledWorker, concurrent.futures.CancelledError) as error:
            return None, LostError(str(error))
        except Exception as error:
            return None, error

    def result(self) -> Any:
        """Call this once `fetch` is done."""
        try:
            value, error = self.fetch.result()
        except concurrent.futures.CancelledError:
            raise LostError("its client was closed") from None
        if error is not None:
            raise error
        return value


class Session:
    """A context manager; leaving it cancels and releases every task that it submitted."""

    def __init__(self, client: Client, workers: Sequence[Any] | None, stop: Stop) -> None:
        self.client, self.stop = client, stop
        self._chosen = None if workers is None else _addresses(client, workers)
        self._token = uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._futures: dict[Any, Future] = {}
        self._calls: dict[Any, Call] = {}
        self._threads: dict[str, int] = {}
        self._asked_at = -ROLL_CALL_SECONDS
        self._staffed_at = self._progress_at = time.monotonic()

    def __enter__(self) -> Session:
        with _reaching_scheduler():
            self.client.register_plugin(FitPlugin())
        return self

    def __exit__(self, *exception: object) -> None:
        # Explicitly, because a traceback can keep a future alive, and its task running.
        self.release(list(self._futures.values()))

    def threads(self) -> dict[str, int]:
        """Return the threads of each worker that the fit may use."""
        if time.monotonic() - self._asked_at >= ROLL_CALL_SECONDS:
            with _reaching_scheduler():
                self._threads = self.client.nthreads(self._chosen)
            self._asked_at = time.monotonic()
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

    def call(self, future: Future) -> Call:
        self._calls[future.key] = Call(future)
        return self._calls[future.key]

    def release(self, futures: Iterable[Future]) -> None:
        for future in futures:
            if call := self._calls.pop(future.key, None):
                call.fetch.cancel()
            if self._futures.pop(future.key, None) is not None:
                future.release()

    def gather(self, futures: list[Future]) -> list[Any]:
        """Return the results and release the tasks, or raise the first error."""
        calls = [self.call(future) for future in futures]
        waiting = set(calls)
        while waiting:
            self.wait(waiting)
            for call in [call for call in waiting if call.fetch.done()]:
                waiting.remove(call)
                try:
                    call.result()
                except LostError as error:
                    raise lost_input(error) from None
                self.note_progress()
        self.release(futures)
        return [call.result() for call in calls]

    def wait(self, calls: Collection[Call]) -> None:
        """Wait a moment for any of `calls`, and raise if the fit is stopped or cannot go on."""
        fetches = [call.fetch for call in calls]
        if fetches:
            concurrent.futures.wait(fetches, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        else:
            time.sleep(POLL_SECONDS)
        self.stop.check()
        if self.threads():
            self._staffed_at = time.monotonic()
        _check_deadline(self._staffed_at, NO_WORKERS, "has had no worker for this fit")
        _check_deadline(self._progress_at, NO_PROGRESS, "has finished none of this fit's tasks")

    def note_progress(self) -> None:
        self._progress_at = time.monotonic()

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
    except (OSError, ClosedClientError) as error:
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
