"""Draft a schema from the surveys, and say what a pass over the table must add to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse

from distrf.table import layout as layouts
from distrf.table import levels as first_release
from distrf.table.adapters import Features
from distrf.table.arrays import Each, HostArray
from distrf.table.binner import Binner
from distrf.table.bins import MAX_BINS, BinList, Bins, UnpaddedBins
from distrf.table.columns import NUMBERS
from distrf.table.distinct import Distinct, has_room, with_missed_values
from distrf.table.drift import count_missing
from distrf.table.layout import Layout
from distrf.table.level_limits import require_few_enough
from distrf.table.schema import Schema
from distrf.table.stored import ColumnValues, column_values
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec
from distrf.table.tiles import Tile, runs, tiles_of
from distrf.table.views import choosing
from distrf.table.views.sums import Sums
from distrf.table.views.tally import Tallying
from distrf.table.views.view import Views

SAMPLED_ROWS = 100  # to a level, or as many as the levels, from which the sample orders a category

Kept = TypeVar("Kept")


class Binning(NamedTuple):
    """All that a schema depends on, beside the table."""

    targets: TargetCodec
    n_bins: int
    forest_version: int
    all_views: bool


class Draft(NamedTuple):
    """A schema, and what it lacks."""

    schema: Schema
    tallying: Tallying  # of the categories that get views
    unlisted: HostArray  # columns that have bins left, and whose values a survey skipped

    @classmethod
    def of(
        cls, schema: Schema, viewed: Sequence[int], surveys: Sequence[Survey], unlisted: HostArray
    ) -> Draft:
        n_classes = sum(schema.targets.n_classes) or 1
        groups = choosing.groups_of(schema.layout, viewed, n_classes, schema.views.are_all)
        heaviest = max(survey.greatest_weight for survey in surveys)
        return cls(schema, Tallying(schema.layout, schema.targets, heaviest, (*groups,)), unlisted)

    @property
    def is_whole(self) -> bool:
        return not (self.tallying.groups or len(self.unlisted))


def draft_schema(binner: Binner, surveys: Sequence[Survey], binning: Binning) -> Draft:
    targets, n_bins, version, all_views = binning
    layout = layouts.merge([survey.layout for survey in surveys], surveys[0].categorical)
    viewed: list[int] = []
    if version == 1:
        layout = first_release.order_levels(layout, surveys, targets)
    else:
        require_few_enough(layout)
        layout, viewed = _order_few_levels(layout, surveys, targets, binner.each)
    bins, missing_shares = _bin_sample(binner, layout, surveys, n_bins)
    unlisted = np.empty(0, np.int64)
    if listed := [survey.distinct for survey in surveys if survey.distinct is not None]:
        distinct = Distinct.merge([*listed, *_codes(layout, viewed)])
        unlisted = np.intersect1d(distinct.skipped, has_room(bins, n_bins))
        bins = with_missed_values(bins, distinct.without(unlisted), n_bins, binner.each)
    views = Views(n_bins=n_bins, are_all=all_views)
    layout = layouts.with_booleans(layout, bins)
    schema = Schema(layout, bins, targets, missing_shares, None, views, version)
    return Draft.of(schema, viewed, surveys, unlisted)


def _order_few_levels(
    layout: Layout, surveys: Sequence[Survey], targets: TargetCodec, each: Each
) -> tuple[Layout, list[int]]:
    """Settle the categories that the sample can, and list those that need views.

    An order of n levels tells about n targets, and so flatters out-of-bag scores. That stays below
    their noise while all orders together have fewer levels than the root of the table's rows.
    """
    samples = [survey.sample for survey in surveys if survey.sample.n_rows]
    n_rows = sum(own.n_rows if own.weights is None else (own.weights > 0).sum() for own in samples)
    sizes = {at: n for at, n in choosing.unordered_levels(layout).items() if n > 2}
    filled = [at for at, n in sizes.items() if n <= min(MAX_BINS, n_rows // min(SAMPLED_ROWS, n))]
    viewed, groups = (
        sizes.keys() - filled,
        tuple((at,) for at in sorted(filled, key=sizes.__getitem__)),
    )
    tallying = Tallying(layout, targets, max(own.greatest_weight for own in surveys), groups)
    pile, start, columns = tallying.pile(), 0, list(layout.columns)
    for sample in samples if groups else ():
        pile.add([tallying.of(sample, range(start, start := start + sample.n_rows), each)])
    room = math.isqrt(sum(survey.n_weighted for survey in surveys))
    for (at,), tally in pile.merged().by_group.items():
        assert tally is not None
        if (order := choosing.order_of_levels(Sums(tally, targets), sizes[at])) is None:
            continue
        if (room := room - sizes[at]) < 0:
            viewed.add(at)
            continue
        levels = columns[at].levels or ()
        columns[at] = replace(columns[at], levels=tuple(levels[code] for code in order))
    return replace(layout, columns=tuple(columns)) if groups else layout, sorted(viewed)


def _codes(layout: Layout, viewed: Sequence[int]) -> Iterator[Distinct]:
    """A category's values need no listing."""
    for at, column in enumerate(() if layout.is_plain else layout.columns):
        if column.levels and column.kind != "empty" and at not in viewed:
            yield Distinct.of(np.full(len(column.levels), at), np.arange(len(column.levels)))


def _bin_sample(
    binner: Binner, layout: Layout, surveys: Sequence[Survey], n_bins: int
) -> tuple[Bins, tuple[float, ...]]:
    """Also return each column's share of missing values."""
    extremes = _extremes(layout, surveys)
    samples = [survey.sample.features for survey in surveys if survey.sample.n_rows]
    n_sampled = sum(sample.shape[0] for sample in samples)
    if layout.is_plain and all(map(scipy.sparse.issparse, samples)):
        bins, n_missing = _bin_stored(binner, samples, extremes, n_bins)
    else:
        samples = [own.tocsc() if scipy.sparse.issparse(own) else own for own in samples]
        parts, n_missing = _bin_cells(binner, layout, samples, extremes, n_bins, lambda own: own)
        bins = Bins.stack(parts)
    return bins, tuple((n_missing / n_sampled).tolist())


def _bin_cells(
    binner: Binner,
    layout: Layout,
    samples: list[Features],
    extremes: HostArray,
    n_bins: int,
    keep: Callable[[Bins], Kept],
) -> tuple[list[Kept], HostArray]:
    """Return what `keep` makes of each run of features' bins, and the counts of missing values."""
    n_values = sum(sample.shape[0] for sample in samples) + len(extremes)
    parts, n_missing = [], -np.isnan(extremes).sum(axis=0)
    for chosen in runs(len(layout.columns), binner.features_at_once(n_values)):
        tiles = _sample_tiles(layout, samples, extremes, chosen, binner.each)
        block, missing = binner.lay_out(tiles, (chosen.stop - chosen.start, n_values))
        n_missing[chosen] += missing
        parts.append(keep(binner.find_bins(block, n_bins)))
        del block
    return parts, n_missing


def _bin_stored(
    binner: Binner, samples: list[Features], extremes: HostArray, n_bins: int
) -> tuple[Bins, HostArray]:
    """Give a bin to each value of sparse samples. Only columns with too many are made dense."""
    rows = scipy.sparse.vstack([own.astype(np.float64, copy=False) for own in samples], "csr")
    sample = rows.tocsc()
    bins: Bins = UnpaddedBins(BinList.join(column_values(sample, _as_bins, binner.each, extremes)))
    if len(crowded := np.flatnonzero(bins.counts > n_bins)):
        narrowed = Layout(None, (NUMBERS,) * len(crowded)), [sample[:, crowded]]
        placed, _ = _bin_cells(
            binner, *narrowed, extremes[:, crowded], n_bins, lambda own: own.listed
        )
        bins = bins.replaced(crowded, BinList.join(placed))
    return bins, count_missing(rows)


def _as_bins(found: ColumnValues) -> BinList:
    run, columns, values = found
    counts = np.bincount(columns - run.start, minlength=run.stop - run.start)
    return BinList(values, values, counts.astype(np.int32))


def _extremes(layout: Layout, surveys: Sequence[Survey]) -> HostArray:
    """Return (2, n_features): the true least and greatest values, which the sample may lack."""
    lows, highs = np.full((2, len(layout.columns)), np.nan)
    for survey in surveys:
        lows, highs = np.fmin(lows, survey.extremes[0]), np.fmax(highs, survey.extremes[1])
    for index, column in enumerate(layout.columns):
        if column.levels is not None and not np.isnan(lows[index]):
            lows[index], highs[index] = 0, len(column.levels) - 1
    return np.stack([lows, highs])


def _sample_tiles(
    layout: Layout, samples: list[Features], extremes: HostArray, chosen: slice, each: Each
) -> Iterator[Tile]:
    """Cover some features of the samples, one below the other, and then of the extremes."""
    start = 0
    for sample in samples:
        narrowed, features = layout.select(sample, chosen)
        for tile in tiles_of(narrowed, features, each, may_list=True):
            yield tile._replace(rows=slice(start + tile.rows.start, start + tile.rows.stop))
        start += sample.shape[0]
    yield Tile(slice(start, None), slice(None), extremes[:, chosen])
