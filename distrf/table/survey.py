"""What one partition tells about the table.

Every statistic is a count, a minimum, a maximum or an exact sum, or is part of the sample, so that
merging surveys gives one answer for any partitioning.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from distrf.table import layout as layouts
from distrf.table.adapters import Partition
from distrf.table.arrays import Array, Each, HostArray, on_device, to_host
from distrf.table.checksum import content_checksum
from distrf.table.layout import Layout
from distrf.table.rows import sample_size, sampled_rows
from distrf.table.targets import as_numbers, class_indexes, find_classes, require_finite


class Surveyor(NamedTuple):
    """What an engine lends to a survey."""

    # Gives a tile's (2, n_columns) least and greatest values, NaN for a column that has none.
    extremes: Callable[[Array], HostArray]
    each: Each


@dataclass(frozen=True)
class Questions:
    """What a fit wants to know."""

    classify: bool
    categorical: frozenset[int] = frozenset()  # columns whose numbers are levels
    class_totals: bool = False
    all_targets: bool = False  # to score out of bag
    checksum: bool = False  # for input that will be read again


@dataclass(frozen=True, eq=False)
class ClassSurvey:
    classes: HostArray
    totals: list[Fraction]  # each class's weight, if asked for


@dataclass(frozen=True, eq=False)
class Survey:
    n_rows: int
    n_weighted: int  # rows of positive weight
    layout: Layout
    extremes: HostArray  # (2, n_features); not taken where the sample is the whole table
    classes: tuple[ClassSurvey, ...]  # for each output of a classifier
    target_range: HostArray  # (2, n_outputs) of a regressor, over rows of positive weight
    sample: Partition
    targets: tuple[HostArray, ...]  # if asked for
    weights: HostArray | None  # with the targets
    checksum: int | None


def survey(
    surveyor: Surveyor, partition: Partition, span: range, n_rows: int, questions: Questions
) -> Survey:
    """Survey the partition that holds the rows `span` of a table of `n_rows`."""
    layout = layouts.describe(partition.features, questions.categorical)
    n_features = len(layout.columns)
    weighted = None if partition.weights is None else partition.weights > 0
    targets = partition.targets
    if not questions.classify:
        targets = tuple(map(as_numbers, targets))
    for column in targets:
        require_finite(column, span.start)

    if sample_size(n_rows, n_features) < n_rows:
        sample = partition.take(sampled_rows(span, n_rows, n_features), surveyor.each)
        feature_range = _feature_range(partition, layout, surveyor)
    else:
        rows = np.arange(partition.n_rows) if weighted is None else np.flatnonzero(weighted)
        # Always taken on a GPU, so that a larger table finds CuPy's kernels compiled.
        is_whole = weighted is None and not any(map(on_device, (partition.features, *targets)))
        sample = partition if is_whole else partition.take(rows, surveyor.each)
        feature_range = np.full((2, n_features), np.nan)

    classify = questions.classify
    return Survey(
        n_rows=partition.n_rows,
        n_weighted=partition.n_rows if weighted is None else int(weighted.sum()),
        layout=layout,
        extremes=feature_range,
        classes=tuple(_classes(y, partition.weights, questions) for y in targets if classify),
        target_range=np.array([_range(y, weighted) for y in targets if not classify]).T,
        sample=sample,
        targets=tuple(to_host(column) for column in targets if questions.all_targets),
        weights=partition.weights if questions.all_targets else None,
        checksum=content_checksum(partition, surveyor.each) if questions.checksum else None,
    )


def _feature_range(partition: Partition, layout: Layout, surveyor: Surveyor) -> HostArray:
    found = np.full((2, len(layout.columns)), np.nan)
    for tile in layout.tiles(partition.features, surveyor.each):
        lows, highs = surveyor.extremes(tile.values)
        found[0, tile.columns] = np.fmin(found[0, tile.columns], lows)
        found[1, tile.columns] = np.fmax(found[1, tile.columns], highs)
    return found


def _range(column: Array, weighted: HostArray | None) -> tuple[float, float]:
    if weighted is not None:
        column = column[weighted]
    if len(column) == 0:
        return np.inf, -np.inf
    return float(column.min()) + 0.0, float(column.max()) + 0.0  # adding 0 drops a zero's sign


def _classes(column: Array, weights: HostArray | None, questions: Questions) -> ClassSurvey:
    classes = find_classes(column)
    if not questions.class_totals:
        return ClassSurvey(classes, [])
    indexes = to_host(class_indexes(classes, column))
    if weights is None:
        counts = np.bincount(indexes, minlength=len(classes))
        return ClassSurvey(classes, [Fraction(count) for count in counts.tolist()])
    return ClassSurvey(classes, _exact_sums(indexes, weights, len(classes)))


def _exact_sums(groups: HostArray, values: HostArray, n_groups: int) -> list[Fraction]:
    """Sum without rounding: mantissas of one exponent add as integers, in halves."""
    fractions, exponents = np.frexp(values)
    upper, lower = np.divmod(np.ldexp(fractions, 53).astype(np.int64), 1 << 26)
    halves = pd.DataFrame({"upper": upper, "lower": lower}).groupby([groups, exponents]).sum()
    totals = [Fraction(0)] * n_groups
    for (group, exponent), high, low in halves.itertuples():
        totals[group] += ((int(high) << 26) + int(low)) * Fraction(2) ** (int(exponent) - 53)
    return totals
