"""Exact sums of the targets, by group and cell. They merge to one result for any partitioning."""

from __future__ import annotations

import math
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
from distrf.table.views.adding import Tally, add_up, merged
from distrf.table.views.view import Group, column_slots, n_slots

WEIGHT_BITS = 31  # the table's greatest weight is 2**WEIGHT_BITS
MOST_PAIR_KEYS = 1 << 21  # two columns that have more get no view together


@dataclass(frozen=True, eq=False)
class Tallies:
    """Each group's rows, under the keys `(slot * BLOCKS + block) * n_classes + class`.

    With several outputs, a row is there once for each, and their classes follow one another. For a
    pair, `slot` is the pair's key. The amounts are the rows, their weight if they have weights, and
    each output's weighted sum if it is a number.
    """

    by_group: dict[Group, Tally | None]  # None for a pair that has too many keys

    def __len__(self) -> int:
        return sum(len(own) for own in self.by_group.values() if own is not None)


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
        targets = self._targets(rows, kept)
        amounts = self._amounts(targets, rows.weights, kept)
        classes = targets if self.targets.n_classes else None
        if classes is not None and len(classes) > 1:
            amounts = [np.tile(own, len(classes)) for own in amounts]
        each = each if rows.n_rows >= LONG_ROWS else in_turn

        def slots_of(at: int) -> HostArray:
            return column_slots(self.layout, at, cells[at], unseen_is_missing=True)[kept]

        def tally(group: Group) -> Tally | None:
            size = math.prod(n_slots(self.layout, at) for at in group) * BLOCKS * self.n_classes
            keys = slots[group[0]].astype(np.int32 if size < 2**31 else np.int64)
            for at in group[1:]:
                keys *= n_slots(self.layout, at)
                keys += slots[at]
            keys *= BLOCKS
            keys += block_of_rows(span, group)[kept]
            if classes is not None:
                keys *= self.n_classes
                keys = np.add(keys, classes, out=keys[None] if len(classes) == 1 else None).ravel()
            return _within_limit(group, add_up(size, keys, amounts))

        cells = {at: column_cells(rows.features, at) for at in set().union(*self.groups)}
        slots = dict(zip(cells, each(slots_of, cells), strict=True))
        return Tallies(dict(zip(self.groups, each(tally, self.groups), strict=True)))

    def pile(self) -> Pile[Tallies]:
        return Pile(self.merge)

    def merge(self, parts: Sequence[Tallies]) -> Tallies:
        by_group: dict[Group, Tally | None] = dict.fromkeys(self.groups)
        parts = [part for part in parts if part.by_group]
        for group in self.groups:
            found = [own for part in parts if (own := part.by_group[group]) is not None]
            if len(found) == len(parts) > 0:
                by_group[group] = _within_limit(group, merged(found))
        return Tallies(by_group if parts else {})

    def _targets(self, rows: Partition, kept: slice | HostArray) -> HostArray:
        """Return (n_outputs, n_kept): values as int64, or classes in a narrow dtype."""
        encoded = to_host(self.targets.encode(rows.targets))[kept].T
        if not (n_classes := self.targets.n_classes):
            return encoded.astype(np.int64, order="C")
        classes = encoded.astype(np.min_scalar_type(-self.n_classes), order="C")
        classes[1:] += np.cumsum(n_classes[:-1], dtype=classes.dtype)[:, None]
        return classes

    def _amounts(
        self, targets: HostArray, weights: HostArray | None, kept: slice | HostArray
    ) -> list[HostArray]:
        """Return each row's amounts, as `Tallies` lists them."""
        values = targets[:0] if self.targets.n_classes else targets
        is_narrow = weights is None and not len(values)  # fresh pages cost more than the sums do
        ones = np.ones(targets.shape[1], np.int32 if is_narrow else np.int64)
        if weights is None:
            return [ones, *values]
        units = np.rint(weights[kept] / self.greatest_weight * 2**WEIGHT_BITS).astype(np.int64)
        units = np.maximum(units, 1)
        return [ones, units, *(units * values + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS)]


def _within_limit(group: Group, tally: Tally) -> Tally | None:
    is_past = len(group) > 1 and len(tally) > MOST_PAIR_KEYS and tally.n_used() > MOST_PAIR_KEYS
    return None if is_past else tally
