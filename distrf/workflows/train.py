"""Train a forest on files, save it and score it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from distrf.estimators.measuring import measure
from distrf.files.writing import require_apart, require_writable
from distrf.training import checkpoint
from distrf.training.mapping import Mapper
from distrf.workflows import plotting
from distrf.workflows.preparing import Prepared, prepare
from distrf.workflows.reporting import working
from distrf.workflows.specs import Problem, TrainSpec
from distrf.workflows.summary import model_digest, summarize

if TYPE_CHECKING:
    from distributed import Client

    from distrf.cluster.tracking import Tracker


def check_outputs(spec: TrainSpec) -> None:
    """Refuse outputs that cannot be written or would overwrite an input, before any work."""
    inputs = spec.problem.inputs
    require_writable(spec.output, *inputs)
    if folder := spec.problem.parameters.get("checkpoint"):
        require_apart(f"{folder}/distrf-", *inputs, flag="The checkpoint")
    if spec.plot:
        plotting.require_drawable(spec.plot)
        require_writable(spec.plot, *inputs, spec.output, flag="--plot")


def run(
    spec: TrainSpec, client: Client | None = None, tracker: Tracker | None = None
) -> dict[str, Any]:
    """Fit, save and score a forest, and return its summary. `tracker` is told of each step.

    The checkpoint is kept until the model is saved, and that comes before it is scored.
    """
    started = time.perf_counter()
    with working(client, tracker) as (mapper, announce):
        prepared = prepare(spec.problem, mapper)
        model = prepared.model.set_params(verbose=int(spec.verbose))
        with checkpoint.held():
            model._fit(prepared.training.source())
            announce(step="save")
            mapper.stop.check()
            save(model, spec.problem, spec.output)
        summary = summarize(model, spec.output, sum(prepared.training.counts()))
        for_fetch = {"model_digest": model_digest(model)} if tracker else {}
        announce(step="evaluate", summary=summary | for_fetch)
        scores = summary["scores"] | _score_and_plot(spec, prepared, mapper)
    summary = summary | {"scores": scores, "seconds": time.perf_counter() - started}
    announce(step=None, summary=summary | for_fetch)
    return summary


def save(model: Any, problem: Problem, output: str) -> None:
    """Save a model with the flags that its text was read by, for `predict` to read by too."""
    model._reading = problem.text.lasting()
    model.set_params(verbose=0, warm_start=False).save(output)


def _score_and_plot(spec: TrainSpec, prepared: Prepared, mapper: Mapper) -> dict[str, Any]:
    """Return the scores on held-out rows, if any, and plot those rows or else the training rows."""
    model, unseen = prepared.model, prepared.unseen
    if not (unseen or spec.plot):
        return {}
    source = (unseen or prepared.training).source()
    found = measure(model._predictor(), source, mapper, in_full=True)
    if spec.plot:
        plotting.draw(spec.plot, model, found, is_unseen=unseen is not None)
    name = "validation" if spec.problem.validation else "holdout"
    return {name: found.scores()} if unseen else {}
