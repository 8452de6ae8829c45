"""What engines take and give when a tree is grown on a table that comes in pieces.

A node's split depends only on its key and on integer histograms of its rows, which add up over
pieces. A node whose rows fit a device is gathered there, and the usual builder grows its subtree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from distrf.engines.rules import LoadedTable, Rules, Shape
from distrf.engines.stop import Stop
from distrf.forest.trees import LEAF
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, Bins
from distrf.table.rates import Balance

NO_SLOT = LEAF - 1
MOST_TARGET = 2**31 - 1
GATHERED_SLOTS = 1024  # the most that a `Gatherer` takes in one pass
ROW_MASK = 2**32 - 1  # of a tally, which is weight << 32 | distinct rows


class Route(NamedTuple):
    """The top of an unfinished tree, which sends each of its in-bag rows to a slot or to none."""

    nodes: HostArray  # as a tree's, with parents first; a leaf's payload is its slot, or NO_SLOT
    n_slots: int
    draw_key: int
    balance: Balance | None


class Root(NamedTuple):
    """Where a node is in its tree."""

    key: int
    depth: int
    tree_weight: int


class Histograms(NamedTuple):
    """By slot, for one route after another.

    A bin of `cells` has a tally for each class of each output or, for values, one tally and then
    each output's sum of count times target.
    """

    cells: HostArray  # (n_slots, n_candidates, BIN_SLOTS, columns) int64
    reaches: HostArray  # (n_slots, n_outputs, 2) uint32: the most of y, and of MOST_TARGET - y

    @staticmethod
    def shapes(n_slots: int, rules: Rules) -> tuple[tuple[int, ...], tuple[int, ...]]:
        columns = max(2, sum(rules.n_classes)) if rules.n_classes else 1 + rules.n_outputs
        return (n_slots, rules.max_features, BIN_SLOTS, columns), (n_slots, rules.n_outputs, 2)

    @classmethod
    def slot_bytes(cls, rules: Rules) -> int:
        cells, reaches = map(np.prod, cls.shapes(1, rules))
        return int(8 * cells + 4 * reaches)

    @classmethod
    def zeros(cls, n_slots: int, rules: Rules) -> Histograms:
        cells, reaches = cls.shapes(n_slots, rules)
        return cls(np.zeros(cells, np.int64), np.zeros(reaches, np.uint32))

    def add(self, other: Histograms) -> None:
        np.add(self.cells, other.cells, out=self.cells)
        np.maximum(self.reaches, other.reaches, out=self.reaches)

    def is_pure(self, slot: int) -> bool:
        return bool((self.reaches[slot].sum(axis=1) == MOST_TARGET).all())


class Totals(NamedTuple):
    """Of a node's rows."""

    n_rows: int
    sums: HostArray  # its weight, then each class's weight or each output's weighted sum

    @classmethod
    def of(cls, bins: HostArray, rules: Rules) -> Totals:
        """Add up some (n_bins, columns) of one candidate's histogram."""
        columns = bins.sum(axis=0)
        if rules.n_classes:
            tally, sums = int(columns[: rules.n_classes[0]].sum()), columns >> 32
        else:
            tally, sums = int(columns[0]), columns[1:]
        return cls(tally & ROW_MASK, np.concatenate([[tally >> 32], sums]))

    @property
    def weight(self) -> int:
        return int(self.sums[0])


class Choice(NamedTuple):
    """The best valid split among some candidates."""

    member: int  # the candidate's place among them
    test: int  # a split's first word
    is_worth_making: bool


class Chooser(Protocol):
    """The builder's draws, stop rules and gains, for nodes that are known by their histograms."""

    def candidates(self, key: int, n_tried: int) -> HostArray:
        """Return the node's next `max_features` features. A short last round repeats its last."""

    def may_split(self, root: Root, totals: Totals) -> bool:
        """Whether a node that is not pure is shallow, large and heavy enough."""

    def choose(self, root: Root, features: HostArray, cells: HostArray) -> Choice | None:
        """Take one slot's histograms. Return None if no candidate has a valid split."""


class NodeRows(NamedTuple):
    """The in-bag rows of one node, or some of them, on the host and in any order."""

    bins: HostArray  # (n_rows, n_features) uint8: column-major, unless a `Gatherer` laid it out
    targets: HostArray  # (n_rows, n_outputs) int32
    counts: HostArray  # (n_rows,) uint32

    @staticmethod
    def row_bytes(n_features: int, n_outputs: int) -> int:
        return n_features + 4 * n_outputs + 4

    @classmethod
    def joined(cls, parts: Iterable[NodeRows], n_rows: int) -> NodeRows:
        """Join parts of `n_rows` in all, taking one at a time. A lone part is not copied."""
        whole, start = None, 0
        for part in parts:
            if len(part.counts) == n_rows:
                return part
            whole = whole or cls(
                np.empty((n_rows, part.bins.shape[1]), np.uint8, "F"),
                np.empty((n_rows, part.targets.shape[1]), np.int32),
                np.empty(n_rows, np.uint32),
            )
            for place, own in zip(whole, part, strict=True):
                place[start : start + len(own)] = own
            start += len(part.counts)
        assert whole is not None
        assert start == n_rows
        return whole


@runtime_checkable
class Gatherer(Protocol):
    """An engine that reaches the host's memory by itself, once that is pinned."""

    def pin(self, array: HostArray) -> HostArray:
        """Return a pinned copy of a contiguous array, or the array if the system refuses."""

    def new_room(self, n_rows: int, n_features: int, n_outputs: int) -> NodeRows | None:
        """Return pinned room for gathered rows, or None if the system refuses."""

    def gather_into(
        self,
        room: NodeRows,
        pieces: Iterable[LoadedTable],
        routes: Sequence[Route],
        sizes: Sequence[int],
        stop: Stop,
    ) -> list[NodeRows]:
        """Return each slot's in-bag rows, whose numbers are `sizes`, as parts of `room`."""


class Subtree(NamedTuple):
    """A subtree to grow."""

    root: Root
    fetch: Callable[[], NodeRows]


class Bench(NamedTuple):
    """The room in which subtrees are grown."""

    shape: Shape  # of the largest
    feature_bins: Bins
    at_once: int
