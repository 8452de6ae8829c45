"""From a view's values to its bins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.binner import Binner
from distrf.table.bins import MISSING_BIN
from distrf.table.rows import BLOCKS
from distrf.table.views.sums import Sums
from distrf.table.views.values import Values
from distrf.table.views.view import Group, Kind, View

SAMPLED_ROWS = 1 << 15  # whose values place a view's bins


class Made(NamedTuple):
    view: View
    n_bins: int
    # As in `RowBins`, if the table's own rows do not take the view's.
    growing: HostArray | None = None
    out_of_bag: HostArray | None = None


@dataclass(frozen=True, eq=False)
class ViewBinner:
    """Makes one group's views."""

    engine: Binner
    n_bins: int
    group: Group
    sums: Sums
    slots: HostArray  # of the group, that `sums` has
    n_slots: int

    def of_values(self, values: Values, is_own: bool = False) -> Made:
        """In its column's own view, a level that no other row has is missing."""
        sums, edges = self.sums, self._edges(values.earlier, self.sums.rows, self.n_bins)

        def binned(found: HostArray | float) -> HostArray:
            return np.searchsorted(edges, found).astype(np.uint8)

        bins = np.full(self.n_slots + 1, binned(values.of_none))
        bins[self.slots] = binned(values.of_slots)
        view = View(values.kind, self.group, bins)
        if values.kind == "count":
            return Made(view, len(edges) + 1, *[self._table(bins, binned(values.earlier), 1)] * 2)
        earlier, others = self.engine.each(binned, [values.earlier, values.others])
        if is_own:
            bins[-1] = bins[-2]
            is_alone = (sums.slot_rows == 1) & (self.slots < self.n_slots - 1)
            others[is_alone[sums.slot]] = bins[-1]
        tables = self._table(bins, earlier), self._table(bins, others)
        return Made(view, len(edges) + 1, *tables)

    def level_rows(self) -> HostArray:
        rows = np.zeros(self.n_slots)
        rows[self.slots] = self.sums.slot_rows
        return rows[:-1]

    def in_order(self, kind: Kind, order: HostArray) -> Made:
        """Put a column's levels in this order. If that leaves some out, they join the missing."""
        n_apart = int(len(order) < self.n_slots - 1)
        bins = np.full(self.n_slots + 1, 0 if n_apart else MISSING_BIN, np.uint8)
        places: HostArray = np.arange(len(order), dtype=np.float64)
        rows = self.level_rows()[order]
        if len(order) > self.n_bins - n_apart:
            places = np.searchsorted(self._edges(places, rows, self.n_bins - n_apart), places)
        bins[order] = places + n_apart
        return Made(View(kind, self.group, bins), int(places.max(initial=-1)) + 1 + n_apart)

    def by_means(self, order: HostArray, means: Values) -> Made:
        """Out of bag, a row takes the place that its level would have had without its block."""
        made, slots = self.in_order("order", order), self.slots[self.sums.slot]
        bins, of_slots = made.view.bins, np.zeros(self.n_slots)
        of_slots[self.slots] = means.of_slots
        places = np.searchsorted(of_slots[order], means.others) - (of_slots[slots] < means.others)
        moved = bins[order[places.clip(0, len(order) - 1)]]
        stays = (slots == self.n_slots - 1) | (of_slots[slots] == means.others)
        return made._replace(out_of_bag=self._table(bins, np.where(stays, bins[slots], moved)))

    def _table(self, bins: HostArray, by_cell: HostArray, width: int = BLOCKS) -> HostArray:
        table = np.repeat(bins[:, None], width, axis=1)  # for rows of no weight
        table.ravel()[self.slots[self.sums.slot] * width + self.sums.block % width] = by_cell
        return table

    def _edges(self, values: HostArray, rows: HostArray, n_bins: int) -> HostArray:
        """Bin the values of evenly spaced rows, with the least and the greatest."""
        if n_bins == 1:
            return np.empty(0)
        stops = np.cumsum(rows).astype(np.int64)
        n_sampled = min(int(stops[-1]), SAMPLED_ROWS)
        sampled = np.searchsorted(
            stops, np.arange(n_sampled) * stops[-1] // (n_sampled or 1), "right"
        )
        sample = np.append(values[sampled], [values.min(), values.max()])
        bins = self.engine.find_bins(sample[None], n_bins)
        return bins.edges[0, : bins.counts[0] - 1]
