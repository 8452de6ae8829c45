"""Submit, follow, cancel and collect jobs, from any client."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from distributed import (
    Client,
    Reschedule,
    Status,
    Worker,
    fire_and_forget,
    get_client,
    get_worker,
    secede,
)

from distrf import locations
from distrf.cluster.session import Errand, Session
from distrf.cluster.tracking import Tracker, new_id, tracked
from distrf.engines.stop import Stop
from distrf.errors import ClusterError, FitCancelledError
from distrf.service.history import JobRecord
from distrf.service.plugin import JobsPlugin, driver_key

WATCH_SECONDS = 0.2
ANSWER_SECONDS = 60.0  # for the scheduler to answer a question
FETCH_BYTES = 64 << 20
DRIVER_PRIORITY = 100  # a driver gives up its thread at once, so it need not wait behind fits

# Does a job's work with a client, and tells the tracker of its progress.
Work: TypeAlias = Callable[[Client, Tracker], object]

logger = logging.getLogger(__name__)


class Jobs:
    """A cluster's jobs. A scheduler that lacks the plugin is given it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        try:
            client.register_plugin(JobsPlugin())
        except ImportError as error:
            raise ClusterError(f"The scheduler lacks this release of distrf: {error}") from error

    def all(self) -> list[JobRecord]:
        return [JobRecord(**fields) for fields in self._ask("distrf_jobs")]

    def find(self, id_or_name: str) -> JobRecord | None:
        found = self._ask("distrf_jobs", id_or_name=id_or_name)
        return JobRecord(**found[0]) if found else None

    def open(self, name: str | None, output: str | None = None) -> tuple[str, bool]:
        """Return a job's id, and whether it is new: an active job of this name is taken instead."""
        job_id = new_id()
        owner = self._client.id
        taken = self._ask("distrf_open", job_id=job_id, owner=owner, name=name, output=output)
        return taken, taken == job_id

    def detach(self, job_id: str, work: Work) -> None:
        """Have a worker drive an opened job. If that worker dies, Dask starts it on another."""
        drive = functools.partial(_drive, job_id, work)
        key = driver_key(job_id)
        future = self._client.submit(drive, key=key, priority=DRIVER_PRIORITY)
        fire_and_forget(future)
        for _ in self.follow(job_id):  # a submission gets no answer, so look for its effect
            if self._ask("distrf_is_detached", job_id=job_id):
                break
            if future.status == "error":
                raise ClusterError(f"The scheduler cannot take the job: {future.exception()}")
        future.release()

    def follow(self, job_id: str) -> Iterator[JobRecord]:
        """Yield the job again and again, until it has ended or the scheduler has forgotten it."""
        while job := self.find(job_id):
            yield job
            if not job.is_active:
                return
            time.sleep(WATCH_SECONDS)

    def cancel(self, job_id: str) -> None:
        self._ask("distrf_cancel", job_id=job_id)

    def read(self, location: str) -> Iterator[bytes]:
        """Yield a file that the workers can reach, though this client may not."""
        with Session(self._client, None, Stop()) as session:
            start = 0
            while True:
                future = session.submit("fetch", None, _read_block, location, start)
                (block,) = session.gather([future])
                yield block
                start += FETCH_BYTES
                if len(block) < FETCH_BYTES:
                    return

    def _ask(self, operation: str, **arguments: Any) -> Any:
        if self._client.status != "running":
            raise ClusterError("The scheduler has gone away.")
        question = Errand(
            self._client, lambda: getattr(self._client.scheduler, operation)(**arguments)
        )
        try:
            question.outcome.exception(ANSWER_SECONDS)
            return question.result()
        except OSError as error:
            raise ClusterError(f"The scheduler does not answer. {error}") from error


def _drive(job_id: str, work: Work) -> None:
    """The task of a detached job. It leaves its place in the pool to the fit, which may need it.

    What a task's own thread submits, Dask ranks with that task and runs last in, first out. One
    job would then starve another, and every other client.
    """
    worker, client = get_worker(), get_client()
    secede()
    with concurrent.futures.ThreadPoolExecutor(1, "distrf-job") as apart:
        apart.submit(_do, job_id, work, worker, client).result()


def _do(job_id: str, work: Work, worker: Worker, client: Client) -> None:
    try:
        with contextlib.suppress(FitCancelledError), tracked(client, job_id) as tracker:
            try:
                work(client, tracker)
            except Exception:
                if worker.status in (Status.closing, Status.closed):
                    raise Reschedule from None
                raise
    except Reschedule:
        raise
    except Exception:
        logger.exception("Job %s failed", job_id)


def _read_block(location: str, start: int) -> bytes:
    files, path = locations.resolve(location)
    with files.open(path, "rb") as file:
        file.seek(start)
        return file.read(FETCH_BYTES)
