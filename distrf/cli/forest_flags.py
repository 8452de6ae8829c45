"""The estimators' parameters as flags. One that is not given keeps the estimator's default."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from distrf.workflows.specs import bad_class_weight

_COUNTS_OR_FRACTIONS = ("min_samples_split", "min_samples_leaf", "max_features", "max_samples")


def _forest(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="The forest")


def _limit(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Limits")


@dataclass(frozen=True)
class ForestFlags:
    extra_trees: Annotated[bool, _forest("Cut at random.", None, "--extra-trees")] = False
    n_estimators: Annotated[int | None, _forest("Trees; 100 by default.", "N")] = None
    criterion: Annotated[
        str | None, _forest("gini, entropy; squared_error, poisson, gamma, ...", "NAME")
    ] = None
    max_depth: Annotated[int | None, _forest("No limit by default.", "N")] = None
    max_leaf_nodes: Annotated[int | None, _forest("No limit by default.", "N")] = None
    min_samples_split: Annotated[str | None, _forest("Rows, or a fraction of them.", "N")] = None
    min_samples_leaf: Annotated[str | None, _forest("Rows, or a fraction of them.", "N")] = None
    min_weight_fraction_leaf: Annotated[float | None, _forest("Up to 0.5.", "X")] = None
    min_impurity_decrease: Annotated[float | None, _forest("For a split.", "X")] = None
    ccp_alpha: Annotated[float | None, _forest("What a leaf must gain to be kept.", "X")] = None
    max_features: Annotated[
        str | None, _forest("Tried at a node: a number, a fraction, sqrt, log2 or all.", "N")
    ] = None
    bootstrap: Annotated[
        bool | None, _forest("Draw each tree's rows.", None, "--bootstrap/--no-bootstrap")
    ] = None
    max_samples: Annotated[str | None, _forest("Draws for a tree, or a fraction.", "N")] = None
    class_weight: Annotated[
        list[str] | None, _forest("balanced, balanced_subsample, or CLASS=WEIGHT for each.", "TEXT")
    ] = None
    monotonic_cst: Annotated[
        list[str] | None,
        _forest(
            "COLUMN=+1 or COLUMN=-1: predictions only rise, or fall, with it. Repeatable.",
            *("TEXT", "--monotonic", "--monotonic-cst"),
        ),
    ] = None
    categorical_features: Annotated[
        list[str] | None,
        _forest(
            "A column whose numbers are labels. Repeatable.",
            *("COLUMN", "--categorical", "--categorical-features"),
        ),
    ] = None
    category_views: Annotated[
        bool | None, _forest("Score higher on columns of many levels.", None, "--category-views")
    ] = None
    forest_version: Annotated[int | None, _forest("1 grows the first release's.", "N")] = None
    n_bins: Annotated[int | None, _forest("For a feature; 255 at most.", "N")] = None
    row_groups: Annotated[int | None, _forest("For a table larger than a worker.", "N")] = None
    oob_score: Annotated[bool | None, _forest("Score out of bag.", None, "--oob-score")] = None
    oob_importance: Annotated[
        bool | None, _forest("Measure each column's worth, out of bag.", None, "--oob-importance")
    ] = None
    quantiles: Annotated[
        bool | None, _forest("Keep what predict --quantiles needs.", None, "--quantiles")
    ] = None
    random_state: Annotated[int | None, _forest("The seed; 0 by default.", "N")] = None
    warm_start: Annotated[
        str | None, _forest("Add trees to this model, up to --n-estimators.", "MODEL")
    ] = None
    n_jobs: Annotated[int | None, _limit("Threads on the CPU.", "N")] = None
    n_streams: Annotated[int | None, _limit("Streams on a GPU.", "N")] = None
    max_memory: Annotated[str | None, _limit("For each worker, such as 8GB.", "SIZE")] = None
    max_time: Annotated[float | None, _limit("Keep the trees done by then.", "SECONDS")] = None
    checkpoint: Annotated[str | None, _limit("Keep finished trees here.", "FOLDER")] = None

    def parameters(self) -> dict[str, Any]:
        """Return the estimator's parameters that were given, as a spec holds them."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        for name in ("extra_trees", "warm_start"):
            values.pop(name, None)
        for name in values.keys() & _COUNTS_OR_FRACTIONS:
            values[name] = number_or_word(values[name])
        if self.class_weight:
            values["class_weight"] = _class_weight(self.class_weight)
        if self.monotonic_cst:
            values["monotonic_cst"] = dict(map(_direction, self.monotonic_cst))
        return values


def number_or_word(text: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return None if text.lower() in ("all", "none") else text


def _direction(text: str) -> tuple[str, int]:
    column, _, direction = text.rpartition("=")
    if not column or direction not in ("+1", "1", "0", "-1"):
        raise ValueError(f"--monotonic takes COLUMN=+1 or COLUMN=-1, not {text!r}.")
    return column, int(direction)


def _class_weight(texts: list[str]) -> str | dict[str, float]:
    if len(texts) == 1 and texts[0] in ("balanced", "balanced_subsample"):
        return texts[0]
    weights = {}
    for text in texts:
        try:
            label, weight = text.rsplit("=", 1)
            weights[label] = float(weight)
        except ValueError:
            raise bad_class_weight(text) from None
    return weights
