"""`distrf tune`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from distrf.cli import printing
from distrf.cli.cluster_flags import ClusterFlags
from distrf.cli.data_flags import DataFlags
from distrf.cli.flags import (
    JsonOption,
)
from distrf.cli.forest_flags import ForestFlags, number_or_word
from distrf.cli.job_flags import JobFlags
from distrf.cli.text_flags import TextFlags
from distrf.host import format_bytes
from distrf.workflows.specs import (
    DEFAULT_SPACE,
    TuneSpec,
)


def _search(text: str, metavar: str, **more: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="The search", **more)


@dataclass(frozen=True)
class SearchFlags:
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
    rows: DataFlags,
    output: Annotated[str, typer.Option(metavar="MODEL", help="Where to write the best model.")],
    search: SearchFlags,
    forest: ForestFlags,
    text: TextFlags,
    cluster: ClusterFlags,
    job: JobFlags,
    as_json: JsonOption = False,
) -> None:
    """Search for the best forest on DATA, save it, and print the trials.

    Trials are scored out of bag, or on --holdout or --validation.
    --max-time bounds the whole search, and --max-memory each trial.
    """
    problem, space = rows.problem(text, forest, cluster), _parse_space(search.space or [], forest)
    spec = TuneSpec(problem, output, space, search.n_trials, search.scoring)
    job.detach_if_asked(spec, cluster, as_json)
    from distrf.workflows import tune

    tune.check(spec)
    with job.running(spec, cluster, as_json) as (client, tracker):
        summary, trials = tune.run(spec, client, tracker)
    if not as_json:
        print(_as_text(trials), end="\n\n")
    printing.show(summary, as_json)


def _parse_space(texts: list[str], forest: ForestFlags) -> dict[str, Any]:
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
        space[name] = {"range": ends} if len(ends) > 1 else [*map(_value, values.split(","))]
    return space


def _value(text: str) -> Any:
    return {"true": True, "false": False}.get(text.strip().lower(), number_or_word(text.strip()))


def _as_text(trials: Any) -> str:
    """The table, and under it the cause of each trial that has no score."""
    shown = trials.drop(columns=["error", "forest_bytes"]).rename(columns={"peak_bytes": "peak"})
    shown = shown.assign(peak=shown.peak.map(format_bytes), seconds=shown.seconds.round(2))
    table = shown.reset_index().to_string(index=False, na_rep="-", float_format="{:.5g}".format)
    causes = [f"Trial {number}: {error}" for number, error in trials.error.items() if error]
    return "\n".join([table, *causes])
