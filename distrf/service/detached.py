"""A detached job, as the worker that drives it runs it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
from dataclasses import replace
from typing import Any

from distributed import Client, Reschedule, Status, Worker, get_client, get_worker, secede

from distrf import locations
from distrf.cluster.tracking import Tracker, tracked
from distrf.errors import FitCancelledError
from distrf.workflows import specs
from distrf.workflows.specs import TrainSpec

logger = logging.getLogger(__name__)


def portable(spec: TrainSpec) -> TrainSpec:
    """Return a spec as it must be to run on another host: silent, and with its paths in full."""
    problem = spec.problem
    paths = {
        name: _in_full(getattr(problem, name)) for name in ("data", "validation", "warm_start")
    }
    if folder := problem.parameters.get("checkpoint"):
        paths["parameters"] = problem.parameters | {"checkpoint": _in_full(folder)}
    output, plot = _in_full(spec.output), _in_full(spec.plot)
    return TrainSpec(replace(problem, **paths), output, plot, verbose=False)


def _in_full(location: Any) -> Any:
    if location is not None and locations.shown(location) != location:
        raise ValueError(
            f"{locations.shown(location)} holds credentials, which a job would leave on the "
            "scheduler. Give each worker its own, in its environment or fsspec's configuration."
        )
    return location and locations.absolute(location)


def drive(job_id: str, spec: str) -> None:
    """The task of a detached job. It leaves its place in the pool to the fit, which may need it.

    What a task's own thread submits, Dask ranks with that task and runs last in, first out. One
    job would then starve another, and every other client.
    """
    worker, client = get_worker(), get_client()
    secede()
    with concurrent.futures.ThreadPoolExecutor(1, "distrf-job") as apart:
        apart.submit(_do, job_id, spec, worker, client).result()


def _do(job_id: str, spec: str, worker: Worker, client: Client) -> None:
    try:
        with contextlib.suppress(FitCancelledError), tracked(client, job_id) as tracker:
            try:
                _train(specs.from_json(spec), client, tracker)
            except Exception:
                if worker.status in (Status.closing, Status.closed):
                    raise Reschedule from None
                raise
    except Reschedule:
        raise
    except Exception:
        logger.exception("Job %s failed", job_id)


def _train(spec: TrainSpec, client: Client, tracker: Tracker) -> None:
    """A job always has a checkpoint, from which another worker can take it up."""
    from distrf.workflows import train

    train.check_outputs(spec)
    if spec.problem.parameters.get("checkpoint"):
        train.run(spec, client, tracker)
        return
    folder = f"{spec.output}.checkpoint"
    problem = replace(spec.problem, parameters=spec.problem.parameters | {"checkpoint": folder})
    files, path = locations.resolve(folder)
    try:
        train.run(replace(spec, problem=problem), client, tracker)
        with contextlib.suppress(FileNotFoundError):
            files.rm(path, recursive=True)
    finally:
        if files.isdir(path) and not files.find(path):
            files.rm(path, recursive=True)
