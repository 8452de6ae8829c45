"""A detached job, as the worker that drives it runs it."""

from __future__ import annotations

import concurrent.futures
import logging
import threading
from dataclasses import replace
from typing import Any

from distributed import Client, Worker, get_client, get_worker, secede

from distrf import host, locations
from distrf.cluster.tracking import tracked_by
from distrf.errors import FitCancelledError
from distrf.service.fencing import LeaseFence
from distrf.service.job_warnings import logging_warnings
from distrf.service.lease import Assignment, Lease, MustWaitError
from distrf.training import checkpoint
from distrf.workflows import specs
from distrf.workflows.specs import EvaluateSpec, PredictSpec, TrainSpec, TuneSpec

logger = logging.getLogger(__name__)
# While one task makes its worker's client, Dask hands that to others before it is connected.
_connecting = threading.Lock()


def drive(assignment: Assignment) -> None:
    """Run a detached job as a Dask task that frees its worker's thread.

    The job runs in a thread of its own. Dask ranks what a task's thread submits with that task,
    and runs it last in, first out, so one job would starve the others and every other client.
    """
    secede()
    with _connecting:
        worker, client = get_worker(), get_client()
    with concurrent.futures.ThreadPoolExecutor(1, "distrf-job") as pool:
        pool.submit(_run_job, assignment, worker, client).result()


def _run_job(assignment: Assignment, worker: Worker, client: Client) -> None:
    """Run the workflow, and report the outcome to the scheduler."""
    lease = Lease(client, worker, assignment)
    try:
        with tracked_by(lease), logging_warnings(lease), host.within_memory_of(worker):
            spec = specs.from_json(assignment.spec)
            outputs = [getattr(spec, name, None) for name in ("output", "plot")]
            locations.current_fence.set(LeaseFence(lease, [*filter(None, outputs)]))
            _WORKFLOWS[type(spec)](spec, client, lease)
    except (FitCancelledError, MustWaitError):
        pass
    except Exception:
        logger.exception("Job %s failed", assignment.job_id)


def _train(spec: TrainSpec, client: Client, lease: Lease) -> None:
    """Train with a checkpoint, from which another worker or a later job can go on.

    It is in `OUTPUT.checkpoint` unless the spec names a folder. The fit removes its own subfolder,
    but not before the model is scored: a job that is interrupted there starts again too.
    """
    from distrf.workflows import train

    parameters = spec.problem.parameters
    folder = parameters.get("checkpoint") or f"{spec.output}.checkpoint"
    problem = replace(spec.problem, parameters=parameters | {"checkpoint": folder})
    spec = replace(spec, problem=problem)
    train.check_outputs(spec)
    try:
        with checkpoint.held():
            train.run(spec, client, lease)
    finally:
        if not parameters.get("checkpoint"):
            locations.remove_if_empty(*locations.resolve(folder))


def _tune(spec: TuneSpec, client: Client, lease: Lease) -> None:
    from distrf.workflows import tune

    tune.check(spec)
    tune.run(spec, client, lease)


def _evaluate(spec: EvaluateSpec, client: Client, lease: Lease) -> None:
    from distrf.workflows import evaluate

    evaluate.check_outputs(spec)
    evaluate.run(spec, client, lease)


def _predict(spec: PredictSpec, client: Client, lease: Lease) -> None:
    """A folder is made first, so that its parts are staged inside it, where a successor looks."""
    from distrf.workflows import predict

    predict.check_outputs(spec, on_cluster=True)
    files, path = locations.resolve(spec.output)
    if is_new_folder := predict.writes_folder(spec.output, True) and not files.exists(path):
        locations.make_folder(files, path)
    try:
        predict.run(spec, client, lease)
    finally:
        if is_new_folder:
            locations.remove_if_empty(files, path)


_WORKFLOWS: dict[type, Any] = {
    TrainSpec: _train,
    TuneSpec: _tune,
    EvaluateSpec: _evaluate,
    PredictSpec: _predict,
}
