"""Draw how many times as fast as its peers distrf is."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure

from benchmarks.measuring import Figure


def draw(figures: Sequence[Figure], path: Path) -> None:
    ratios = [figure for figure in figures if figure.name.startswith("times as fast")]
    if not (names := list({figure.name: None for figure in ratios})):
        return
    panels = [[figure for figure in ratios if figure.name == name] for name in names]
    heights = [2 + len(panel) for panel in panels]
    chart = matplotlib.figure.Figure(figsize=(8, 0.24 * sum(heights) + 0.5), layout="constrained")
    rows = chart.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (axes,), name, panel in zip(rows, names, panels, strict=True):
        bars = axes.barh([figure.case for figure in panel], [figure.value for figure in panel])
        axes.bar_label(bars, fmt="{:.1f}", padding=3)
        axes.set_title(name[0].upper() + name[1:], loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path)
