"""Forest version 1's order of a category's levels: by their mean target in the sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.layout import Layout, column_cells
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec

MOST_LEVELS = 255  # beyond this, or
ROWS_PER_LEVEL = 100  # with fewer sampled rows, the order leaks the target into out-of-bag scores
PRIOR_ROWS = 10  # a level's mean is pulled towards the table's as if by this many rows
POWER_STEPS = 32


def order_levels(layout: Layout, surveys: Sequence[Survey], targets: TargetCodec) -> Layout:
    samples = [survey.sample for survey in surveys if survey.sample.n_rows]
    n_sampled = sum(sample.n_rows for sample in samples)
    chosen = [
        (index, column.levels)
        for index, column in enumerate(layout.columns)
        if column.levels and not column.ordered and worth_ordering(len(column.levels), n_sampled)
    ]
    if not chosen:
        return layout
    encoded = np.concatenate([targets.encode(sample.targets) for sample in samples])
    columns = list(layout.columns)
    for index, levels in chosen:
        parts = [column_cells(sample.features, index) for sample in samples]
        codes = np.concatenate([columns[index].encode(p, layout.label(index)) for p in parts])
        order = order_by_target(codes, len(levels), encoded, targets.n_classes)
        columns[index] = replace(columns[index], levels=tuple(levels[code] for code in order))
    return replace(layout, columns=tuple(columns))


def worth_ordering(n_levels: int, n_sampled: int) -> bool:
    return 2 < n_levels <= MOST_LEVELS and n_sampled >= ROWS_PER_LEVEL * n_levels


def order_by_target(
    codes: HostArray, n_levels: int, targets: HostArray, n_classes: tuple[int, ...]
) -> HostArray:
    """Return the levels' codes, in order of their smoothed mean target.

    `codes` are floats, NaN where missing; `targets` is (n_rows, n_outputs). With several classes
    or outputs the means are vectors, and are ordered along their first principal component.
    """
    known = ~np.isnan(codes)
    codes, targets = codes[known].astype(np.int64), targets[known]
    if n_classes:
        planes = [
            np.bincount(codes * n + column, minlength=n_levels * n).reshape(n_levels, n)
            for column, n in zip(targets.T, n_classes, strict=True)
        ]
        sums = np.hstack(planes).astype(np.float64)
    else:  # exact, since a sample's integer targets sum to less than 2**53
        sums = np.column_stack([np.bincount(codes, column, n_levels) for column in targets.T])
    rows = np.bincount(codes, minlength=n_levels)[:, None]
    overall = _total(sums, axis=0) / max(len(codes), 1)
    deviations = (sums - rows * overall) / (rows + PRIOR_ROWS)
    return np.argsort(_along_first_component(deviations, rows), kind="stable")


def _along_first_component(points: HostArray, weights: HostArray) -> HostArray:
    direction = points[np.argmax(_total(weights * points * points, axis=1))]
    for _ in range(POWER_STEPS):
        scores = _total(points * direction, axis=1)
        direction = _total(weights * scores[:, None] * points, axis=0)
        direction = direction / (direction[np.argmax(np.abs(direction))] or 1.0)
    return _total(points * direction, axis=1)


def _total(values: HostArray, axis: int) -> HostArray:
    """Add from first to last. The order in `sum` and in BLAS differs from host to host."""
    return np.cumsum(values, axis=axis).take(-1, axis=axis)
