"""`distrf tune`."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from typing import Annotated, Any

import pandas as pd
import typer
from dask.utils import format_bytes
from sklearn.base import is_classifier

from distrf.cli import summaries
from distrf.cli.cluster import Place
from distrf.cli.options import JsonOption
from distrf.cli.parameters import ForestOptions, number_or_word
from distrf.cli.reading.options import TextOptions
from distrf.cli.train import DataOptions
from distrf.cli.training import Problem, Training, prepare
from distrf.cluster.mapping import Mapper
from distrf.cluster.tracking import Tracker, tracked
from distrf.tuning.proposing import require_optuna
from distrf.tuning.search import Request, Search

DEFAULT_SPACE = {
    "max_features": (0.05, 1.0, "log"),
    "max_samples": (0.3, 1.0),
    "min_samples_leaf": (1, 50, "log"),
}


def _search(text: str, metavar: str, **more: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="The search", **more)


@dataclass(frozen=True)
class SearchOptions:
    space: Annotated[
        list[str] | None,
        _search(
            "A parameter and its values: A,B,C or LOW:HIGH or LOW:HIGH:log. Repeatable. By "
            f"default: {', '.join(DEFAULT_SPACE)}.",
            "NAME=VALUES",
        ),
    ] = None
    n_trials: Annotated[int, _search("The most trials.", "N", min=1)] = 20
    scoring: Annotated[
        str | None, _search("A scikit-learn scoring name; accuracy or r2 by default.", "NAME")
    ] = None


def tune(
    rows: DataOptions,
    output: Annotated[str, typer.Option(metavar="MODEL", help="Where to write the best model.")],
    search: SearchOptions,
    forest: ForestOptions,
    text: TextOptions,
    place: Place,
    as_json: JsonOption = False,
) -> None:
    """Search for the best forest on DATA, save it, and print the trials.

    Trials are scored out of bag, or on --holdout or --validation.
    --max-time bounds the whole search, and --max-memory each trial.
    """
    require_optuna()
    problem, space = rows.problem(text, forest, place), _parse_space(search.space or [], forest)
    training = Training(problem, output, None)
    training.check_outputs()
    with place.connect() as client, tracked(client) if client else contextlib.nullcontext() as job:
        mapper = Mapper(client, job.stop) if job else Mapper()
        summary, trials = _run(training, search, space, mapper, job)
    if as_json:
        print(summaries.as_json(summary | {"trials": trials.reset_index().to_dict("records")}))
        return
    print(_as_text(trials), end="\n\n")
    values = ", ".join(f"{name}={value}" for name, value in summary["parameters"].items())
    print(f"The best is trial {summary['best_trial']}, with {values}")
    summaries.show(summary, wants_json=False)


def _run(
    training: Training,
    search: SearchOptions,
    space: dict[str, Any],
    mapper: Mapper,
    job: Tracker | None,
) -> tuple[dict[str, Any], pd.DataFrame]:
    problem, started = training.problem, time.perf_counter()
    if job:
        job.update(step="read")
    prepared = prepare(problem, mapper)
    model, unseen = prepared.model.set_params(verbose=1), prepared.unseen
    request = Request(space or _default_space(problem, model), search.n_trials, search.scoring)
    held_out = unseen.source() if unseen else None
    best, trials = Search(model, request, prepared.examples.source(), held_out).run()
    mapper.stop.check()
    training.save(best)

    summary = summaries.of_training(best, training.output, sum(prepared.examples.counts()))
    rows = "validation" if problem.validation else "holdout" if unseen else "out_of_bag"
    scoring = search.scoring or ("accuracy" if is_classifier(best) else "r2")
    summary["scores"][rows] = {scoring: float(trials.score.max())}
    summary |= {
        "seconds": time.perf_counter() - started,
        "best_trial": int(trials.score.idxmax()),
        "parameters": {name: getattr(best, name) for name in sorted(request.space)},
    }
    if job:
        job.update(step=None, summary=summary)
    return summary, trials


def _default_space(problem: Problem, model: Any) -> dict[str, Any]:
    """Leave out what a flag has set. A fraction of the rows' total weight could mean anything."""
    space = {n: own for n, own in DEFAULT_SPACE.items() if getattr(problem.forest, n) is None}
    if problem.weight or model.get_params().get("class_weight") or not model.bootstrap:
        space.pop("max_samples", None)
    if not space:
        raise ValueError("The flags have set all that is searched by default; pass --space.")
    return space


def _parse_space(texts: list[str], forest: ForestOptions) -> dict[str, Any]:
    space: dict[str, Any] = {}
    for text in texts:
        name, _, values = text.partition("=")
        name = name.strip().replace("-", "_")
        ends = [_value(part) for part in values.split(":")]
        is_range = all(type(end) in (int, float) for end in ends[:2]) and ends[2:] in ([], ["log"])
        if not (name and values) or (len(ends) > 1 and not is_range):
            raise ValueError(
                f"--space takes NAME=A,B,C or NAME=LOW:HIGH or NAME=LOW:HIGH:log, not {text!r}."
            )
        if name in space or (name != "extra_trees" and vars(forest).get(name) is not None):
            raise ValueError(f"{name} is given twice; give it one --space, and no flag of its own.")
        space[name] = tuple(ends) if len(ends) > 1 else [*map(_value, values.split(","))]
    return space


def _value(text: str) -> Any:
    return {"true": True, "false": False}.get(text.strip().lower(), number_or_word(text.strip()))


def _as_text(trials: pd.DataFrame) -> str:
    """The table, and under it the cause of each trial that has no score."""
    shown = trials.drop(columns=["error", "forest_bytes"]).rename(columns={"peak_bytes": "peak"})
    shown = shown.assign(peak=shown.peak.map(format_bytes), seconds=shown.seconds.round(2))
    table = shown.reset_index().to_string(index=False, na_rep="-", float_format="{:.5g}".format)
    causes = [f"Trial {number}: {error}" for number, error in trials.error.items() if error]
    return "\n".join([table, *causes])
