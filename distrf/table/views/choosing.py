"""Which views a category gets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.binner import Binner
from distrf.table.bins import MAX_BINS
from distrf.table.layout import Layout
from distrf.table.rows import BLOCKS
from distrf.table.views import values
from distrf.table.views.binning import Made, ViewBinner
from distrf.table.views.sums import Sums
from distrf.table.views.tally import Tallies, Tallying
from distrf.table.views.view import Group, RowBins, Views, n_slots

# Rows to a level, from which one code for each scores better than noisy means do.
FILLING_ROWS = 30
FILLING_ROWS_OF_CLASSES = 100  # where a level's likeliest class is the other choice
ORDER_EVIDENCE = 4  # deviations beyond chance. An order holds a row's own target, so it needs more
MEAN_EVIDENCE = 3
ORDER_PRIOR = 10  # rows
MANY_NAMES = 64  # levels, above which those of a single row are not kept apart
LEAST_ALONE = 0.02  # of the rows, for a second name view that keeps their levels apart
SECOND_SHARE = 1 / 3  # of the first component's agreement, from which one mean loses too much
MOST_COMPONENTS = 4
LEAST_EXPLAINED = 0.02  # for a view that repeats others, and takes candidates from the rest
SECOND_STRIDE = 13  # gives blocks an order unlike their own
LEAST_BY_PAIR = 0.05  # explained, since a pair adds two features
MOST_PAIRED = 8  # columns
MOST_KEPT_PAIRS = 10
NEW_SLOTS = 1.1  # times either column's, below which a pair says little that they do not


class Chosen(NamedTuple):
    views: Views
    bin_counts: dict[int, int]  # by feature
    growing: RowBins
    out_of_bag: RowBins


def order_of_levels(sums: Sums, n_levels: int) -> HostArray | None:
    """Return the codes by their mean target, if that depends on them far beyond chance."""
    if sums.evidence <= ORDER_EVIDENCE:
        return None
    means = np.zeros(n_levels + 1)
    means[sums.keys] = sums.first.by_slot / (sums.slot_weight + ORDER_PRIOR)
    return np.argsort(means[:-1], kind="stable")


def unordered_levels(layout: Layout) -> dict[int, int]:
    """Return how many levels each column has, of those that the user has not put in order."""
    columns = () if layout.is_plain else layout.columns
    return {at: len(own.levels) for at, own in enumerate(columns) if own.levels and not own.ordered}


def groups_of(layout: Layout, viewed: Sequence[int], n_classes: int, are_all: bool) -> list[Group]:
    """Return the groups to add up: the viewed columns and, for `category_views`, their pairs."""
    sizes = unordered_levels(layout) if are_all else {}
    paired = sorted(sorted(sizes, key=lambda at: -sizes[at])[:MOST_PAIRED])
    pairs = [
        pair
        for pair in itertools.combinations(paired, 2)
        if set(pair).intersection(viewed)
        and math.prod(sizes[at] + 1 for at in pair) * BLOCKS * n_classes < 2**63
    ]
    return [*((at,) for at in viewed), *pairs]


def choose(engine: Binner, tallying: Tallying, tallies: Tallies, asked: Views) -> Chosen:
    """Make the views that `asked`, which has none yet, calls for."""
    layout, own, thin = tallying.layout, [], set()
    added: list[Made] = []

    def binner_of(group: Group) -> ViewBinner | None:
        if (tally := tallies.by_group[group]) is None:
            return None
        sums = Sums(tally, tallying.targets)
        slots = sums.keys if len(group) == 1 else np.arange(len(sums.keys))
        size = n_slots(layout, group[0]) if len(group) == 1 else len(slots)
        return ViewBinner(engine, asked.n_bins, group, sums, slots, size)

    columns = (group for group in tallying.groups if len(group) == 1)
    for binner in filter(None, map(binner_of, columns)):
        if _is_well_filled(binner):
            own.append(_one_code(binner))
            continue
        thin.add(binner.group[0])
        own.append(_own_view(binner))
        added += _added_views(binner, own[-1]) if asked.are_all else []

    pairs = (group for group in tallying.groups if len(group) == 2 and thin.intersection(group))
    kept: list[tuple[float, ViewBinner]] = []
    for binner in filter(None, map(binner_of, pairs)):
        if (worth := _worth_of_pair(binner, layout)) >= LEAST_BY_PAIR:
            kept = sorted([*kept, (worth, binner)], key=lambda own: -own[0])[:MOST_KEPT_PAIRS]
    for _, binner in kept:
        added += map(binner.of_values, (_of_target(binner.sums), values.counts(binner.sums)))
    keys = {binner.group: binner.sums.keys for _, binner in kept}

    views = (tuple(made.view for made in some) for some in (own, added))
    by_feature = {made.view.group[0]: made for made in own}
    by_feature |= enumerate(added, len(layout.columns))
    return Chosen(
        Views(next(views), next(views), keys, asked.n_bins, asked.are_all),
        {at: made.n_bins for at, made in by_feature.items()},
        {at: made.growing for at, made in by_feature.items() if made.growing is not None},
        {at: made.out_of_bag for at, made in by_feature.items() if made.out_of_bag is not None},
    )


def _is_well_filled(binner: ViewBinner) -> bool:
    """The fewer the levels, the fewer rows each needs."""
    sums, n_levels = binner.sums, binner.n_slots - 1
    if n_levels > MAX_BINS:
        return False
    needed = FILLING_ROWS_OF_CLASSES if _needs_likeliest(sums) else FILLING_ROWS
    return bool(sums.slot_rows.sum() >= n_levels * min(needed, n_levels))


def _one_code(binner: ViewBinner) -> Made:
    sums, n_levels = binner.sums, binner.n_slots - 1
    if (order := order_of_levels(sums, n_levels)) is None:
        return binner.in_order("name", np.arange(n_levels))
    return binner.by_means(order, values.means(sums, sums.first, ORDER_PRIOR))


def _own_view(binner: ViewBinner) -> Made:
    if binner.sums.evidence > MEAN_EVIDENCE:
        return binner.of_values(_of_target(binner.sums), is_own=True)
    # New rows seldom have a level that only one row had, so trees should not lean on its name.
    rows = binner.level_rows()
    return binner.in_order("name", np.flatnonzero((rows > 1) | (len(rows) <= MANY_NAMES)))


def _needs_likeliest(sums: Sums) -> bool:
    """Whether slots differ in their classes along more than one direction."""
    if sums.is_scalar or not sums.are_classes:
        return False
    second = sums.agreement(sums.along(sums.component(1)))[0]
    return second > SECOND_SHARE * sums.agreement(sums.first)[0]


def _of_target(sums: Sums) -> values.Values:
    """Return the one view that says most of the target."""
    if _needs_likeliest(sums):
        return values.likeliest(sums)
    return values.means(sums, sums.first, sums.fit(sums.first).prior)


def _added_views(binner: ViewBinner, own: Made) -> Iterator[Made]:
    sums = binner.sums
    alone = np.count_nonzero(sums.slot_rows == 1) / sums.slot_rows.sum()
    if own.view.kind != "name" or alone >= LEAST_ALONE:
        yield binner.in_order("name", np.arange(binner.n_slots - 1))
    yield binner.of_values(values.counts(sums))
    if own.view.kind == "name":
        return
    n_components = 1 if sums.is_scalar else min(MOST_COMPONENTS, sums.n_planes - sums.are_classes)
    for number in range(n_components):
        scores = sums.along(sums.component(number))
        if (fit := sums.fit(scores)).explained >= LEAST_EXPLAINED:
            yield binner.of_values(values.means(sums, scores, fit.prior, SECOND_STRIDE))


def _worth_of_pair(binner: ViewBinner, layout: Layout) -> float:
    sums, most = binner.sums, max(n_slots(layout, at) for at in binner.group)
    if binner.n_slots < NEW_SLOTS * most or sums.evidence <= MEAN_EVIDENCE:
        return 0.0
    return sums.fit(sums.first).explained
