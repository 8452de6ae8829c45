"""Get the model that a detached job wrote."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distrf import locations
from distrf.cluster.session import Session
from distrf.engines.stop import Stop
from distrf.errors import ModelFileError
from distrf.estimators.loading import load
from distrf.service.link import Link
from distrf.service.records import JobRecord
from distrf.workflows.summary import model_digest

FETCH_BYTES = 64 << 20


def fetch(link: Link, job: JobRecord, output: str) -> dict[str, Any]:
    """Copy the model to `output`, by way of a worker."""
    with locations.replacing(output) as partial:
        _copy(link, job, partial)
    return {"id": job.id, "model": locations.shown(output), "fingerprint": job.fingerprint}


def model_of(link: Link, job: JobRecord) -> Any:
    """Load the model from where it lies if this host has it there, and else by way of a worker."""
    location = _location(job)
    with contextlib.suppress(Exception):  # the clients of object stores raise more than OSError
        return _own_model(job, location)
    with tempfile.TemporaryDirectory(prefix="distrf-") as folder:
        return _copy(link, job, Path(folder, "model"))


def _location(job: JobRecord) -> str:
    if job.kind not in ("train", "tune"):
        raise ValueError(f"Job {job.id} is to {job.kind}, and makes no model.")
    if job.output is None:
        raise ValueError(f"Job {job.id} was not detached, so its model is with its client.")
    if job.summary is None:
        advice = "To wait for it, use distrf jobs watch." if job.is_active else ""
        raise ValueError(f"Job {job.id} is {job.state}, and has no model. {job.error or advice}")
    return job.output


def _copy(link: Link, job: JobRecord, path: Path) -> Any:
    blocks = _read(link, _location(job))
    with path.open("wb") as file:
        file.writelines(blocks)
    return _own_model(job, str(path))


def _own_model(job: JobRecord, location: str) -> Any:
    model = load(location)
    if model_digest(model) != (job.summary or {}).get("model_digest"):
        raise ModelFileError(f"{job.output} has been overwritten since job {job.id}.")
    return model


def _read(link: Link, location: str) -> Iterator[bytes]:
    """Yield a file's bytes in blocks. A worker reads them, as this client may not reach it."""
    with link.connect() as client, Session(client, None, Stop()) as session:
        start = 0
        while True:
            future = session.submit("fetch", None, _read_block, location, start)
            (block,) = session.gather([future])
            yield block
            start += FETCH_BYTES
            if len(block) < FETCH_BYTES:
                return


def _read_block(location: str, start: int) -> bytes:
    files, path = locations.resolve(location)
    with files.open(path, "rb") as file:
        file.seek(start)
        return file.read(FETCH_BYTES)
