"""What one partition tells about the table.

Every statistic is a count, a minimum, a maximum or an exact sum, or is part of the sample, so that
merging surveys gives one answer for any partitioning.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from distrf.table import layout as layouts
from distrf.table import stored
from distrf.table.adapters import Features
from distrf.table.arrays import Array, Each, HostArray, in_turn, to_host
from distrf.table.cells import Cells
from distrf.table.columns import NUMBERS
from distrf.table.distinct import Distinct, find_distinct
from distrf.table.drift import count_missing
from distrf.table.frame import LONG_ROWS, Frame
from distrf.table.layout import Layout
from distrf.table.level_limits import require_small_rows
from distrf.table.partition import Partition
from distrf.table.rows import rows_by_strata, sample_size
from distrf.table.targets import as_numbers, class_indexes, find_classes, require_finite
from distrf.table.tiles import tiles_of

if TYPE_CHECKING:
    from distrf.table.schema import Schema


class Surveyor(NamedTuple):
    """What an engine lends to a survey."""

    # Gives a tile's (2, n_columns) least and greatest values, NaN for a column that has none.
    extremes: Callable[[Array], HostArray]
    each: Each
    sampled_rows: Callable[[range, int, int], Array] = rows_by_strata


@dataclass(frozen=True)
class Questions:
    """What a fit wants to know."""

    classify: bool
    categorical: frozenset[int] = frozenset()  # columns whose numbers are levels
    class_totals: bool = False
    all_targets: bool = False  # to score out of bag
    forest_version: int = 1  # later ones limit the levels, and list distinct values
    earlier: Schema | None = None  # of a warm start, to count the values outside its bins


@dataclass(frozen=True, eq=False)
class ClassSurvey:
    classes: HostArray
    totals: list[Fraction]  # each class's weight, if asked for


@dataclass(frozen=True, eq=False)
class Survey:
    start: int  # its first row in the table
    n_rows: int
    n_bytes: int  # of its converted rows
    n_weighted: int  # rows of positive weight
    layout: Layout
    extremes: HostArray  # (2, n_features); not taken where the sample is the whole table
    classes: tuple[ClassSurvey, ...]  # for each output of a classifier
    target_range: HostArray  # (2, n_outputs) of a regressor, over rows of positive weight
    sample: Partition
    targets: tuple[HostArray, ...]  # if asked for
    weights: HostArray | None  # with the targets
    categorical: frozenset[int]  # as it was asked
    outside: HostArray | None  # of the sample, if asked for; see `_count_outside`
    greatest_weight: float
    distinct: Distinct | None  # of numbers, if the sample may have missed some
    checksum: int | None = None  # of input that may be read again
    n_stored: int | None = None  # values, if its features are a sparse matrix
    longest_row: int = 0  # in those values


def survey(
    surveyor: Surveyor, partition: Partition, span: range, n_rows: int, questions: Questions
) -> Survey:
    """Survey the partition that holds the rows `span` of a table of `n_rows`."""
    if questions.forest_version > 1:
        require_small_rows(partition.features, questions.categorical)
    layout = layouts.describe(partition.features, questions.categorical)
    n_features = len(layout.columns)
    weighted = None if partition.weights is None else partition.weights > 0
    is_long = partition.n_rows >= LONG_ROWS and not partition.is_on_device
    classify, each = questions.classify, surveyor.each if is_long else in_turn
    targets = partition.targets if classify else each(as_numbers, partition.targets)
    each(lambda column: require_finite(column, span.start), targets)
    ranges = [] if classify else each(lambda column: _range(column, weighted), targets)

    distinct, is_sparse = None, scipy.sparse.issparse(partition.features)
    if (size := sample_size(n_rows, n_features)) < n_rows:
        sample = partition.take(surveyor.sampled_rows(span, n_rows, size), surveyor.each)
        features = partition.features
        features = features.tocsc() if is_sparse else features  # once, for both of its readers
        feature_range = _feature_range(features, layout, surveyor)
        if questions.forest_version > 1 and not questions.earlier:
            distinct = find_distinct(features, _numeric(layout), surveyor.each, True)
    else:
        rows = np.arange(partition.n_rows) if weighted is None else np.flatnonzero(weighted)
        # Always taken on a GPU, so that a larger table finds CuPy's kernels compiled.
        is_whole = weighted is None and not partition.is_on_device
        sample = partition if is_whole else partition.take(rows, surveyor.each)
        feature_range = np.full((2, n_features), np.nan)

    return Survey(
        start=span.start,
        n_rows=partition.n_rows,
        n_bytes=partition.nbytes,
        n_weighted=partition.n_rows if weighted is None else int(weighted.sum()),
        layout=layout,
        extremes=feature_range,
        classes=tuple(_classes(y, partition.weights, questions) for y in targets if classify),
        target_range=np.array(ranges).T,
        sample=sample,
        targets=tuple(to_host(column) for column in targets if questions.all_targets),
        weights=partition.weights if questions.all_targets else None,
        categorical=questions.categorical,
        outside=_count_outside(sample.features, questions.earlier) if questions.earlier else None,
        greatest_weight=1.0 if partition.weights is None else partition.weights.max(initial=0),
        distinct=distinct,
        n_stored=partition.features.nnz if is_sparse else None,
        longest_row=int(np.diff(partition.features.indptr).max(initial=0)) if is_sparse else 0,
    )


def _numeric(layout: Layout) -> HostArray:
    if layout.is_plain:
        return np.arange(len(layout.columns))
    return np.flatnonzero([own.levels is None and own.kind != "empty" for own in layout.columns])


def _feature_range(features: Features, layout: Layout, surveyor: Surveyor) -> HostArray:
    if isinstance(features, Frame) and isinstance(features.data, tuple):
        each = surveyor.each if features.shape[0] >= LONG_ROWS else in_turn
        return np.array(each(Cells.extremes, features.data), np.float64).T
    if scipy.sparse.issparse(features):
        return stored.extremes(features)
    found = np.full((2, len(layout.columns)), np.nan)
    for tile in tiles_of(Layout(None, (NUMBERS,) * len(layout.columns)), features):
        lows, highs = surveyor.extremes(tile.values)
        found[0, tile.columns] = np.fmin(found[0, tile.columns], lows)
        found[1, tile.columns] = np.fmax(found[1, tile.columns], highs)
    return found


def _count_outside(sample: Features, schema: Schema) -> HostArray:
    """Return (2, n_features): the values that a schema has no bin or level for, and all values."""
    bins, inside = schema.bins.listed, np.zeros(len(schema.layout.columns), np.int64)
    (lows, highs), has_bins = np.full((2, len(bins.counts)), np.inf), bins.counts > 0
    lows[has_bins] = bins.lows[bins.starts[:-1][has_bins]]
    highs[has_bins] = bins.highs[bins.starts[1:][has_bins] - 1]
    for view in schema.views.own:  # whose tiles hold codes
        highs[view.group[0]] = np.inf
    if scipy.sparse.issparse(sample) and schema.layout.is_plain:
        inside = stored.count_within(sample, lows, highs)
    else:
        for tile in tiles_of(schema.layout, sample):
            values, own = to_host(tile.values), tile.columns
            inside[own] += ((values >= lows[own]) & (values <= highs[own])).sum(axis=0)
    present = sample.shape[0] - count_missing(sample)
    return np.stack([present - inside, present])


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
