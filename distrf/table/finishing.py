"""Finish a drafted schema with what a pass over the whole table adds up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from distrf.table import layout as layouts
from distrf.table.arrays import Each
from distrf.table.binner import Binner
from distrf.table.bins import BIN_SLOTS, Bins
from distrf.table.distinct import Distinct, find_distinct, with_missed_values
from distrf.table.drafting import Draft
from distrf.table.partition import Partition
from distrf.table.pile import Pile
from distrf.table.schema import Schema
from distrf.table.tiles import TILE_CELLS, runs
from distrf.table.views.choosing import choose
from distrf.table.views.tally import Tallies
from distrf.table.views.view import RowBins

TALLIED_ROWS = 1 << 20  # by one thread at a time; each run matches its dictionary's levels anew
RUNS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Totals:
    """What some rows add to a draft."""

    tallies: Tallies
    distinct: Distinct

    def __len__(self) -> int:
        return len(self.tallies) + len(self.distinct)


@dataclass(frozen=True, eq=False)
class Finished:
    """A schema, and the bins that its own table's rows take in place of new rows'."""

    schema: Schema
    growing: RowBins = field(default_factory=dict)
    out_of_bag: RowBins = field(default_factory=dict)

    @property
    def differs_out_of_bag(self) -> bool:
        """Whether some view holds targets."""
        return any(table.shape[1] > 1 for table in self.out_of_bag.values())


def pile_for(draft: Draft) -> Pile[Totals]:
    def merge(parts: Sequence[Totals]) -> Totals:
        tallies = draft.tallying.merge([own.tallies for own in parts])
        return Totals(tallies, Distinct.merge([own.distinct for own in parts]))

    return Pile(merge)


def add_up(draft: Draft, rows: Partition, span: range, each: Each) -> Totals:
    """Take converted rows, and their numbers in the table."""
    tallying, pile = draft.tallying, draft.tallying.pile()
    n_columns = len(set().union(*tallying.groups))
    parts = runs(rows.n_rows, min(TALLIED_ROWS, TILE_CELLS // n_columns)) if n_columns else []
    if len(parts) == 1:
        pile.add([tallying.of(rows, span, each)])
        parts = []

    def tally(run: slice) -> Tallies:
        return tallying.of(rows.run(run), span[run])

    for some in runs(len(parts), RUNS_AT_ONCE):
        pile.add([tallying.merge(each(tally, parts[some]))])
    return Totals(pile.merged(), find_distinct(rows.features, draft.unlisted, each, may_skip=False))


def finish_schema(binner: Binner, draft: Draft, totals: Totals) -> Finished:
    schema = draft.schema
    if len(draft.unlisted):
        bins = with_missed_values(schema.bins, totals.distinct, schema.views.n_bins, binner.each)
        schema = replace(schema, layout=layouts.with_booleans(schema.layout, bins), bins=bins)
    if not draft.tallying.groups:
        return Finished(schema)
    chosen = choose(binner, draft.tallying, totals.tallies, schema.views)
    bins = _with_views(schema.bins, chosen.bin_counts)
    return Finished(
        replace(schema, bins=bins, views=chosen.views), chosen.growing, chosen.out_of_bag
    )


def _with_views(bins: Bins, by_feature: Mapping[int, int]) -> Bins:
    """A view's values are the numbers of its bins."""
    n_added = max(0, max(by_feature) + 1 - len(bins.counts))
    lows, highs = (np.pad(own, ((0, n_added), (0, 0))) for own in (bins.lows, bins.highs))
    counts, numbers = np.pad(bins.counts, (0, n_added)), np.arange(BIN_SLOTS)
    for at, count in by_feature.items():
        lows[at] = highs[at] = np.where(numbers < count, numbers, np.inf)
        counts[at] = count
    return Bins(lows, highs, counts)
