"""A detached job, as the worker that drives it runs it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
from dataclasses import replace
from typing import Any

from distributed import Client, Reschedule, Status, Worker, get_client, get_worker, secede

from distrf import host, locations
from distrf.cluster.tracking import Tracker, tracked
from distrf.errors import FitCancelledError
from distrf.workflows import specs
from distrf.workflows.specs import TrainSpec

logger = logging.getLogger(__name__)


def portable(spec: TrainSpec) -> TrainSpec:
    """Return the spec for another host to run: with absolute paths, and without a progress bar."""
    problem = spec.problem
    paths = {
        name: _in_full(getattr(problem, name)) for name in ("data", "validation", "warm_start")
    }
    if folder := problem.parameters.get("checkpoint"):
        paths["parameters"] = problem.parameters | {"checkpoint": _in_full(folder)}
    output, plot = _in_full(spec.output), _in_full(spec.plot)
    return TrainSpec(replace(problem, **paths), output, plot, verbose=False)


def _in_full(location: Any) -> Any:
    """Return a location as an absolute one, or None for None. Refuse one with credentials."""
    if location is not None and locations.shown(location) != location:
        raise ValueError(
            f"{locations.shown(location)} holds credentials, which a job would leave on the "
            "scheduler. Give each worker its own, in its environment or fsspec's configuration."
        )
    return location and locations.absolute(location)


def drive(job_id: str, spec: str) -> None:
    """Run a detached job, whose spec is JSON, as a Dask task that frees its worker's thread.

    The job runs in a thread of its own. Dask ranks what a task's thread submits with that task,
    and runs it last in, first out, so one job would starve the others and every other client.
    """
    worker, client = get_worker(), get_client()
    secede()
    with concurrent.futures.ThreadPoolExecutor(1, "distrf-job") as pool:
        pool.submit(_run_job, job_id, spec, worker, client).result()


def _run_job(job_id: str, spec: str, worker: Worker, client: Client) -> None:
    """Train, and report the outcome to the scheduler. A closing worker hands the job back."""
    try:
        with contextlib.suppress(FitCancelledError), tracked(client, job_id) as tracker:
            try:
                with host.within_memory_of(worker):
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
    """Train with a checkpoint, from which another worker or a later job can go on.

    It is in `OUTPUT.checkpoint` unless the spec names a folder. The fit removes its own subfolder.
    """
    from distrf.workflows import train

    parameters = spec.problem.parameters
    folder = parameters.get("checkpoint") or f"{spec.output}.checkpoint"
    problem = replace(spec.problem, parameters=parameters | {"checkpoint": folder})
    spec = replace(spec, problem=problem)
    train.check_outputs(spec)
    try:
        train.run(spec, client, tracker)
    finally:
        if not parameters.get("checkpoint"):
            locations.remove_if_empty(*locations.resolve(folder))
