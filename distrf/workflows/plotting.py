"""`--plot`: importances beside a confusion matrix or residuals, or reasons; of the first output."""

from __future__ import annotations

import importlib.util
from typing import Any

import numpy as np

from distrf import locations
from distrf.estimators.scoring import UNKNOWN, Predictions
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels
from distrf.workflows.summary import top_features, top_swapped

FORMATS = ("png", "svg", "pdf")
MOST_BARS = MOST_CLASSES = 20
MOST_POINTS = 20_000
LONGEST_LABEL = 30


def require_drawable(location: str) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--plot needs Matplotlib. Install distrf with its plot extra.")
    if _format(location) not in FORMATS:
        raise ValueError(f"--plot must end in .{', .'.join(FORMATS)}.")


def draw(location: str, model: Any, found: Predictions, is_unseen: bool) -> None:
    """Write the plot to `location`. `is_unseen` says that the rows were kept out of the fit."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    _importances(left, model)
    truth, predicted = found.truth[:, 0], found.predicted[:, 0]
    rows = f"{len(truth):,} {'evaluation' if is_unseen else 'training'} rows"
    if isinstance(found.codec, Labels):
        _confusion(right, found, found.codec.classes[0])
        right.set_title(f"Confusion on {rows}")
    else:
        truth, means = (values[:: -(-len(values) // MOST_POINTS)] for values in (truth, predicted))
        right.scatter(means, truth - means, s=8, alpha=0.4, linewidths=0, rasterized=True)
        right.axhline(0, color="black", linewidth=0.8)
        right.set(title=f"Residuals on {rows}", xlabel="predicted", ylabel="true - predicted")
    _save(figure, location)


def draw_reasons(location: str, names: list[str], strengths: HostArray, n_rows: int) -> None:
    """`strengths` is, for each column, the sum over the rows of its contributions' sizes."""
    from matplotlib.figure import Figure

    figure, top = Figure(figsize=(7, 5.5), layout="constrained"), np.argsort(-strengths)[:MOST_BARS]
    axes = figure.subplots()
    axes.barh(range(len(top)), strengths[top] / max(1, n_rows))
    axes.set_yticks(range(len(top)), [_label(names[column]) for column in top])
    axes.set(title=f"Reasons for {n_rows:,} rows", xlabel="mean size of contribution")
    axes.set_ylim(len(top), -1)
    _save(figure, location)


def _save(figure: Any, location: str) -> None:
    with locations.replacing(location) as partial:
        figure.savefig(partial, format=_format(location))


def _importances(axes: Any, model: Any) -> None:
    deviations, measure = None, "share of the fall in impurity"
    if swapped := top_swapped(model, MOST_BARS):
        top = {name: own["mean"] for name, own in swapped.items()}
        deviations = [own["std"] for own in swapped.values()]
        measure = "out-of-bag score lost when swapped, with its spread over the trees"
    else:
        top = top_features(model, MOST_BARS)
    axes.barh(range(len(top)), list(top.values()), xerr=deviations)
    axes.set_yticks(range(len(top)), map(_label, top))
    axes.set(title="Importance", xlabel=measure, ylim=(len(top), -1))


def _confusion(axes: Any, found: Predictions, classes: HostArray) -> None:
    """Draw the confusion matrix of the commonest classes. Rare and unknown ones are "(other)"."""
    truth, weights = found.truth[:, 0], found.weights
    sizes = np.bincount(truth[truth != UNKNOWN], minlength=len(classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    places = np.full(len(classes) + 1, len(shown))  # the last entry serves UNKNOWN
    places[shown] = np.arange(len(shown))
    true, predicted = places[truth], places[found.predicted[:, 0]]
    size = max(len(shown), true.max() + 1, predicted.max() + 1)
    cells = np.bincount(true * size + predicted, weights, size * size).reshape(size, size)
    axes.imshow(cells, cmap="Blues", vmin=0)
    labels = [*map(_label, classes[shown]), "(other)"][:size]
    axes.set_xticks(range(size), labels, rotation=45, ha="right")
    axes.set_yticks(range(size), labels)
    axes.set(xlabel="predicted", ylabel="true")
    for (row, column), cell in np.ndenumerate(cells):
        color = "white" if cell > cells.max() / 2 else "black"
        style = {"ha": "center", "va": "center", "color": color, "fontsize": min(11, 110 / size)}
        axes.text(column, row, f"{cell:,.0f}", **style)


def _label(value: object) -> str:
    """Return a value as a short label, with dollar signs escaped: they would start a formula."""
    return str(value)[:LONGEST_LABEL].replace("$", r"\$")


def _format(location: str) -> str:
    return location.rpartition(".")[2].lower()
