"""Search for the best forest on files, and save it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.base import is_classifier

from distrf.training.mapping import Mapper
from distrf.tuning.proposing import require_optuna
from distrf.tuning.search import Request, Search
from distrf.workflows import train
from distrf.workflows.plain import plain
from distrf.workflows.preparing import prepare
from distrf.workflows.reporting import working
from distrf.workflows.specs import DEFAULT_SPACE, Problem, TrainSpec, TuneSpec
from distrf.workflows.summary import model_digest, summarize

if TYPE_CHECKING:
    from distributed import Client

    from distrf.cluster.tracking import Tracker


def check(spec: TuneSpec) -> None:
    """Refuse, before any work, a search that could not run or save its model."""
    require_optuna()
    train.check_outputs(TrainSpec(spec.problem, spec.output))


def run(
    spec: TuneSpec, client: Client | None = None, tracker: Tracker | None = None
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the best forest's summary, and the table of trials."""
    with working(client, tracker) as (mapper, announce):
        announce(kind="tune")
        best, summary, trials = _search(spec, mapper)
    summary["trials"] = trials.reset_index().to_dict("records")
    if tracker:
        announce(step=None, summary=plain(summary) | {"model_digest": model_digest(best)})
    return summary, trials


def _search(spec: TuneSpec, mapper: Mapper) -> tuple[Any, dict[str, Any], pd.DataFrame]:
    problem, started = spec.problem, time.perf_counter()
    prepared = prepare(problem, mapper)
    model, unseen = prepared.model.set_params(verbose=int(spec.verbose)), prepared.unseen
    space = {
        name: tuple(own["range"]) if isinstance(own, dict) else own
        for name, own in (spec.space or _default_space(problem, model)).items()
    }
    request = Request(space, spec.n_trials, spec.scoring)
    held_out = unseen.source() if unseen else None
    best, trials = Search(model, request, prepared.training.source(), held_out).run()
    mapper.stop.check()
    train.save(best, problem, spec.output)

    summary = summarize(best, spec.output, sum(prepared.training.counts()))
    rows = "validation" if problem.validation else "holdout" if unseen else "out_of_bag"
    scoring = spec.scoring or ("accuracy" if is_classifier(best) else "r2")
    summary["scores"][rows] = {scoring: float(trials.score.max())}
    summary |= {
        "seconds": time.perf_counter() - started,
        "best_trial": int(trials.score.idxmax()),
        "parameters": {name: getattr(best, name) for name in sorted(space)},
    }
    return best, summary, trials


def _default_space(problem: Problem, model: Any) -> dict[str, Any]:
    """Return the default search space, less the parameters that flags have set.

    With weights `max_samples` is left out too, as it is then a fraction of their unknown total.
    """
    space = {name: own for name, own in DEFAULT_SPACE.items() if name not in problem.parameters}
    if problem.weight or model.get_params().get("class_weight") or not model.bootstrap:
        space.pop("max_samples", None)
    if not space:
        raise ValueError("The flags have set all that is searched by default; pass --space.")
    return space
