"""Submit, follow, cancel and collect jobs, from any client."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any

from distributed import Client, fire_and_forget

from distrf import locations
from distrf.cluster import dask_internals
from distrf.cluster.job_state import new_id
from distrf.cluster.session import Errand, Session
from distrf.engines.stop import Stop
from distrf.errors import ClusterError, ModelFileError
from distrf.service.detached import drive
from distrf.service.history import JobRecord
from distrf.service.plugin import JobsPlugin, driver_key
from distrf.workflows import specs
from distrf.workflows.specs import TrainSpec

WATCH_SECONDS = 0.2
ANSWER_SECONDS = 60.0  # for the scheduler to answer a question
CANCEL_SECONDS = 30.0  # for a job to hear that it is cancelled
FETCH_BYTES = 64 << 20
DRIVER_PRIORITY = 100  # a driver gives up its thread at once, so it need not wait behind fits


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

    def detach(self, job_id: str, spec: TrainSpec) -> None:
        """Have a worker drive an opened job. If that worker dies, Dask starts it on another."""
        task = functools.partial(drive, job_id, specs.to_json(spec))
        key = driver_key(job_id)
        future = self._client.submit(task, key=key, priority=DRIVER_PRIORITY)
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

    def cancel_and_wait(self, job: JobRecord) -> JobRecord:
        """Return the job once it has ended, or as it is if it takes too long to answer."""
        deadline = time.monotonic() + CANCEL_SECONDS
        self.cancel(job.id)
        for job in self.follow(job.id):  # noqa: B007, B020
            if time.monotonic() > deadline:
                break
        return job

    def fetch(self, job: JobRecord, output: str) -> dict[str, str]:
        """Copy a detached job's model to `output`, by way of a worker."""
        from distrf.estimators.loading import load
        from distrf.workflows.summary import model_digest

        if job.output is None:
            raise ValueError(f"Job {job.id} was not detached, so its model is with its client.")
        if job.summary is None:
            advice = "To wait for it, use distrf jobs watch." if job.is_active else ""
            cause = job.error or advice
            raise ValueError(f"Job {job.id} is {job.state}, and has no model. {cause}")
        # A worker of the first release reports no digest.
        fingerprint, digest = job.summary["fingerprint"], job.summary.get("model_digest")
        with locations.replacing(output) as partial:
            with partial.open("wb") as file:
                file.writelines(self.read(job.output))
            model = load(partial)
            is_same_forest = model.forest_.fingerprint() == fingerprint
            if not is_same_forest or digest not in (None, model_digest(model)):
                raise ModelFileError(f"{job.output} has been overwritten since job {job.id}.")
        return {"id": job.id, "model": locations.shown(output), "fingerprint": fingerprint}

    def read(self, location: str) -> Iterator[bytes]:
        """Yield a file's bytes in blocks. A worker reads them, as this client may not reach it."""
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
        """Call one of the plugin's handlers on the scheduler, and return its answer."""
        if self._client.status != "running":
            raise ClusterError("The scheduler has gone away.")
        question = Errand(
            self._client, lambda: dask_internals.call_handler(self._client, operation, **arguments)
        )
        try:
            question.outcome.exception(ANSWER_SECONDS)
            return question.result()
        except OSError as error:
            raise ClusterError(f"The scheduler does not answer. {error}") from error


def _read_block(location: str, start: int) -> bytes:
    files, path = locations.resolve(location)
    with files.open(path, "rb") as file:
        file.seek(start)
        return file.read(FETCH_BYTES)
