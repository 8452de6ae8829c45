"""The schema: everything that turns raw rows into the table, merged from the surveys."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy.sparse

from distrf.table import layout as layouts
from distrf.table.adapters import Features
from distrf.table.arrays import Array, Each, HostArray
from distrf.table.bins import Bins
from distrf.table.layout import Layout
from distrf.table.levels import order_by_target, worth_ordering
from distrf.table.survey import Survey
from distrf.table.targets import MAX_CLASSES, Labels, Scale, TargetCodec, as_numbers, sort_classes
from distrf.table.tiles import Tile, tiles_of

FLAT_STEPS = 256  # a middle half of y that is narrower than this has lost its detail


class Binner(Protocol):
    """The part of an engine that finds bins."""

    @property
    def each(self) -> Each: ...

    def features_at_once(self, n_values: int) -> int: ...

    def lay_out(self, tiles: Iterable[Tile], shape: tuple[int, int]) -> tuple[Array, HostArray]: ...

    def find_bins(self, sample: Array, n_bins: int) -> Bins: ...


@dataclass(frozen=True, eq=False)
class Schema:
    layout: Layout
    bins: Bins
    targets: TargetCodec
    # For people and for checks on later data; the trees do not depend on these.
    missing_shares: tuple[float, ...] | None = None  # of each feature, in the sample
    target_names: tuple[str, ...] | None = None


def infer_labels(surveys: Sequence[Survey]) -> Labels:
    by_output = zip(*(survey.classes for survey in surveys), strict=True)
    labels = Labels(
        tuple(
            sort_classes(np.concatenate([part.classes for part in parts if len(part.classes)]))
            for parts in by_output
        )
    )
    if sum(labels.n_classes) > MAX_CLASSES:
        raise ValueError(f"y has {sum(labels.n_classes)} classes, and the most is {MAX_CLASSES}.")
    return labels


def infer_scale(surveys: Sequence[Survey], from_zero: bool) -> Scale:
    lows = np.min([survey.target_range[0] for survey in surveys], axis=0)
    highs = np.max([survey.target_range[1] for survey in surveys], axis=0)
    scale = Scale.covering(lows.tolist(), highs.tolist(), from_zero)
    for parts in zip(*(survey.sample.targets for survey in surveys), strict=True):
        values = np.concatenate([as_numbers(part) for part in parts])
        lower, upper = np.quantile(values, [0.25, 0.75], method="nearest").tolist()
        if 0 < upper - lower < FLAT_STEPS * scale.step:
            warnings.warn(
                f"y runs from {lows.min():g} to {highs.max():g}, so it is rounded to steps of "
                f"{scale.step:g}, but half of its values lie between {lower:g} and {upper:g}. "
                "Remove the wild values, or transform or standardise y.",
                stacklevel=2,
            )
    return scale


def infer_schema(
    binner: Binner, surveys: Sequence[Survey], targets: TargetCodec, n_bins: int
) -> Schema:
    layout = layouts.merge([survey.layout for survey in surveys], surveys[0].categorical)
    layout = _order_levels(layout, surveys, targets)
    extremes = _extremes(layout, surveys)
    samples = [survey.sample.features for survey in surveys if survey.sample.n_rows]
    samples = [sample.tocsc() if scipy.sparse.issparse(sample) else sample for sample in samples]
    n_sampled, n_features = sum(sample.shape[0] for sample in samples), len(layout.columns)
    step = binner.features_at_once(n_sampled + len(extremes))
    bins, n_missing = [], -np.isnan(extremes).sum(axis=0)
    for start in range(0, n_features, step):
        chosen = slice(start, min(start + step, n_features))
        tiles = _sample_tiles(layout, samples, extremes, chosen, binner.each)
        block, missing = binner.lay_out(tiles, (chosen.stop - start, n_sampled + len(extremes)))
        n_missing[chosen] += missing
        bins.append(binner.find_bins(block, n_bins))
        del block
    stacked, shares = Bins.stack(bins), tuple((n_missing / n_sampled).tolist())
    return Schema(layouts.with_booleans(layout, stacked), stacked, targets, shares)


def _order_levels(layout: Layout, surveys: Sequence[Survey], targets: TargetCodec) -> Layout:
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
        parts = [layouts.column_cells(sample.features, index) for sample in samples]
        codes = np.concatenate([columns[index].encode(p, layout.label(index)) for p in parts])
        order = order_by_target(codes, len(levels), encoded, targets.n_classes)
        columns[index] = replace(columns[index], levels=tuple(levels[code] for code in order))
    return replace(layout, columns=tuple(columns))


def _extremes(layout: Layout, surveys: Sequence[Survey]) -> HostArray:
    """Return (2, n_features): the true least and greatest values, which the sample may lack."""
    lows = np.fmin.reduce([survey.extremes[0] for survey in surveys])
    highs = np.fmax.reduce([survey.extremes[1] for survey in surveys])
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
