"""Exact sums of the targets, by group and cell. They merge to one result for any partitioning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distrf.table.arrays import Each, HostArray, in_turn, to_host
from distrf.table.frame import LONG_ROWS
from distrf.table.layout import Layout, column_cells
from distrf.table.partition import Partition
from distrf.table.pile import Pile
from distrf.table.rows import BLOCKS, block_of_rows
from distrf.table.targets import TargetCodec
from distrf.table.views.view import Group, column_slots, n_slots, pair_keys

WEIGHT_BITS = 31  # the table's greatest weight is 2**WEIGHT_BITS
MOST_PAIR_KEYS = 1 << 21  # two columns that have more get no view together
DENSE_KEYS = 4  # times the rows, up to which keys are added in place and not sorted


@dataclass(frozen=True, eq=False)
class Tally:
    """One group's rows, under the keys `(slot * BLOCKS + block) * n_classes + class`, ascending.

    With several outputs, a row is there once for each, and their classes follow one another. For a
    pair, `slot` is the pair's key.
    """

    keys: HostArray
    sums: HostArray  # (2 + n_values, n_keys) int64: rows, weight, and each output's weighted sum


@dataclass(frozen=True, eq=False)
class Tallies:
    by_group: dict[Group, Tally | None]  # None for a pair that has too many keys

    def __len__(self) -> int:
        return sum(len(own.keys) for own in self.by_group.values() if own)


@dataclass(frozen=True, eq=False)
class Tallying:
    """What to add up."""

    layout: Layout
    targets: TargetCodec
    greatest_weight: float
    groups: tuple[Group, ...]

    @property
    def n_classes(self) -> int:
        return sum(self.targets.n_classes) or 1

    def of(self, rows: Partition, span: range, each: Each = in_turn) -> Tallies:
        """Add up converted rows that have these numbers. A level that is unseen is missing."""
        kept = slice(None) if rows.weights is None else np.flatnonzero(rows.weights)
        targets = to_host(self.targets.encode(rows.targets))[kept].T.astype(np.int64)
        amounts, classes = self._amounts(targets, rows.weights, kept), None
        if n_classes := self.targets.n_classes:
            classes = targets + np.cumsum([0, *n_classes[:-1]])[:, None]
            amounts = [np.tile(own, len(classes)) for own in amounts]
        each = each if rows.n_rows >= LONG_ROWS else in_turn

        def slots_of(at: int) -> HostArray:
            found = column_slots(self.layout, at, cells[at])
            return np.minimum(found[kept], n_slots(self.layout, at) - 1)

        def tally(group: Group) -> Tally | None:
            own = slots[group[0]] if len(group) == 1 else pair_keys(self.layout, group, slots)
            keys = own * BLOCKS
            keys += block_of_rows(span, group)[kept]
            if classes is not None:
                keys *= self.n_classes
                keys = (keys + classes).ravel()
            found = _add_up(keys, [None, *amounts])
            if rows.weights is None:
                sums = np.insert(found.sums, 1, found.sums[0] << WEIGHT_BITS, axis=0)
                found = Tally(found.keys, sums)
            return _within_limit(group, found)

        cells = {at: column_cells(rows.features, at) for at in set().union(*self.groups)}
        slots = dict(zip(cells, each(slots_of, cells), strict=True))
        return Tallies(dict(zip(self.groups, each(tally, self.groups), strict=True)))

    def pile(self) -> Pile[Tallies]:
        return Pile(self.merge)

    def merge(self, parts: Sequence[Tallies]) -> Tallies:
        by_group: dict[Group, Tally | None] = dict.fromkeys(self.groups)
        parts = [part for part in parts if part.by_group]
        for group in self.groups:
            found = [own for part in parts if (own := part.by_group[group])]
            if len(found) == len(parts) == 1:
                by_group[group] = found[0]
            elif len(found) == len(parts) > 1:
                keys = np.concatenate([own.keys for own in found])
                sums = np.concatenate([own.sums for own in found], axis=1)
                by_group[group] = _within_limit(group, _add_up(keys, list(sums)))
        return Tallies(by_group if parts else {})

    def _amounts(
        self, targets: HostArray, weights: HostArray | None, kept: slice | HostArray
    ) -> list[HostArray]:
        """Return each row's weight, if they differ, and its weighted values."""
        values = targets[:0] if self.targets.n_classes else targets
        if weights is None:
            return list(values)
        units = np.rint(weights[kept] / self.greatest_weight * 2**WEIGHT_BITS).astype(np.int64)
        units = np.maximum(units, 1)
        return [units, *(units * values + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS)]


def _within_limit(group: Group, tally: Tally) -> Tally | None:
    return tally if len(group) == 1 or len(tally.keys) <= MOST_PAIR_KEYS else None


def _add_up(keys: HostArray, amounts: Sequence[HostArray | None]) -> Tally:
    """None stands for an amount of 1 in every row."""
    places, distinct = keys, None
    if (size := int(keys.max(initial=0)) + 1) > DENSE_KEYS * len(keys):
        distinct, places = np.unique(keys, return_inverse=True)
        size = len(distinct)
    counts = np.bincount(places, minlength=size)
    used = np.flatnonzero(counts > 0)
    sums = np.empty((len(amounts), len(used)), np.int64)
    for at, own in enumerate(amounts):
        totals = counts
        if own is not None:
            np.add.at(totals := np.zeros(size, np.int64), places, own)
        totals.take(used, out=sums[at])
    return Tally(used if distinct is None else distinct, sums)
