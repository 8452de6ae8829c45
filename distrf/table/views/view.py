"""Views as a model keeps them, and the slots of some rows."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.bins import MAX_BINS, MISSING_BIN
from distrf.table.cells import Cells, Level
from distrf.table.layout import Layout

Group: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Literal["mean", "likeliest", "count", "name", "order"]
# By feature, the bins that the table's own rows take: as `View.bins`, with a column for each
# block or one for all.
RowBins: TypeAlias = Mapping[int, HostArray]

TAKEN_AT_ONCE = 1 << 17  # rows: in cache, yet enough that threads seldom wait for the GIL
BIN_VALUES = np.where(np.arange(256) == MISSING_BIN, np.nan, np.arange(256)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class View:
    """A feature whose value is a bin, looked up by a row's slot."""

    kind: Kind
    group: Group
    bins: HostArray  # uint8: for each slot, and last for what `fit` never saw


@dataclass(frozen=True, eq=False)
class Views:
    own: tuple[View, ...] = ()  # each stands in its column's place
    added: tuple[View, ...] = ()  # after the columns
    pairs: Mapping[Group, HostArray] = field(default_factory=dict)  # the keys of their slots
    # As they were asked for, so that a warm start can make them again.
    n_bins: int = MAX_BINS
    are_all: bool = False  # `category_views`

    def __bool__(self) -> bool:
        return bool(self.own or self.added)

    @cached_property
    def groups(self) -> list[Group]:
        return sorted({view.group for view in (*self.own, *self.added)})

    def by_feature(self, n_columns: int) -> dict[int, View]:
        return {view.group[0]: view for view in self.own} | dict(enumerate(self.added, n_columns))

    def arrays(self) -> list[HostArray]:
        """Return each view's bins, and then each pair's keys."""
        return [*(view.bins for view in (*self.own, *self.added)), *self.pairs.values()]

    def outline(self) -> dict[str, list[list[object]]]:
        """Return what `arrays` leaves out, for JSON."""
        return {
            "own": [[view.kind, [*view.group]] for view in self.own],
            "added": [[view.kind, [*view.group]] for view in self.added],
            "pairs": [[[*group], len(keys)] for group, keys in self.pairs.items()],
        }

    def equals(self, other: Views) -> bool:
        is_alike = self.outline() == other.outline()
        return is_alike and all(map(np.array_equal, self.arrays(), other.arrays()))

    def by_column(self, amounts: HostArray) -> HostArray:
        """Add the features' amounts to their columns'. A pair's two columns get half each."""
        n_columns = len(amounts) - len(self.added)
        totals = amounts[:n_columns].copy()
        for view, amount in zip(self.added, amounts[n_columns:], strict=True):
            totals[list(view.group)] += amount / len(view.group)
        return totals

    def readers(self, n_columns: int) -> HostArray:
        """Return (n_features, 2): each feature's first and last column."""
        own = np.repeat(np.arange(n_columns, dtype=np.int32)[:, None], 2, axis=1)
        added = [(view.group[0], view.group[-1]) for view in self.added]
        return np.vstack([own, np.array(added, np.int32).reshape(-1, 2)])

    def added_names(self, layout: Layout) -> list[str]:
        """Return names that no column has, such as `shop:count:8`. The number is the feature's."""
        columns = layout.names or [*map(str, range(len(layout.columns)))]
        names, taken = [], set(columns)
        for feature, view in enumerate(self.added, len(columns)):
            name = f"{'+'.join(columns[at] for at in view.group)}:{view.kind}:{feature}"
            while name in taken:
                name += "_"
            names.append(name)
        return names


def n_slots(layout: Layout, at: int) -> int:
    """A column's slots are its levels, and then missing."""
    return len(layout.columns[at].levels or ()) + 1


def column_slots(
    layout: Layout, at: int, cells: Cells, unseen_is_missing: bool = False
) -> HostArray:
    """Return each cell's slot, which is one past the last for a level that `fit` never saw.

    Their dtype is the narrowest signed one that holds them.
    """
    n_levels = len(cells.dictionary or ())
    if cells.kind == layout.columns[at].kind == "text" and len(cells) > n_levels + 1:
        one_of_each = replace(cells, values=np.append(np.arange(n_levels), -1))
        return looked_up(column_slots(layout, at, one_of_each, unseen_is_missing), cells.values)
    codes, last = layout.columns[at].encode(cells, layout.label(at)), n_slots(layout, at) - 1
    slots = np.fmin(codes, last).astype(np.min_scalar_type(-2 - last))
    if not unseen_is_missing and np.count_nonzero(slots == last) > cells.count_missing():
        slots += (slots == last) & ~cells.is_missing()
    return slots


def looked_up(table: HostArray, places: HostArray) -> HostArray:
    """Return `table[places]`. `take` is quicker, but first copies all its places to int64."""
    found = np.empty(len(places), table.dtype)
    for start in range(0, len(places), TAKEN_AT_ONCE):
        run = slice(start, start + TAKEN_AT_ONCE)
        table.take(places[run], out=found[run], mode="wrap")
    return found


def pair_keys(layout: Layout, group: Group, slots: Mapping[int, HostArray]) -> HostArray:
    """Return a number for each row's pair of slots, or -1 if either level is unseen."""
    (first, n_first), (second, n_second) = ((slots[at], n_slots(layout, at)) for at in group)
    keys = first.astype(np.int64) * n_second + second
    return np.where((first < n_first) & (second < n_second), keys, -1)


def pair_slots(known: HostArray, keys: HostArray) -> HostArray:
    places = np.searchsorted(known, keys)
    return np.where(known.take(places, mode="clip") == keys, places, len(known))


def name_order(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def slots_by_name(layout: Layout, at: int, cells: Cells) -> HostArray:
    """Give cells that are not missing the last level that sorts before theirs, or the first."""
    levels, coded = layout.columns[at].levels or (), cells.as_coded()
    places = [bisect.bisect(levels, name_order(own), key=name_order) for own in coded.levels()]
    return np.maximum(np.array(places, np.int64) - 1, 0)[coded.values]
