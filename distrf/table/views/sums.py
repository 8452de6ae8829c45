"""A tally as floats, and what it says of the target.

Every sum runs from first to last, through `bincount` or `cumsum`, so that all hosts round alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.rows import BLOCKS, PLANE_KEY, mix
from distrf.table.targets import TargetCodec
from distrf.table.views.adding import Tally
from distrf.table.views.tally import WEIGHT_BITS

PRIORS = (0.25, 1.0, 4.0, 16.0, 64.0)  # rows at the table's mean, that a level's are joined by
POWER_STEPS = 16
TEST_DIRECTIONS = 4


def total(values: HostArray) -> float:
    return float(np.cumsum(values)[-1])


class Scores(NamedTuple):
    """The target along one direction, less its mean."""

    by_cell: HostArray  # weighted sums
    by_slot: HostArray


class Fit(NamedTuple):
    prior: float
    explained: float  # the share of the scores' variance that the other blocks' means explain


class Sums:
    """Cells are in order of slot, and then of block. The mean row weighs 1.

    A *plane* is a class or an output, and an *entry* is one cell's sum in one plane. Only the slots
    that have rows are here; `keys` gives each one's number in its group.
    """

    def __init__(self, tally: Tally, targets: TargetCodec) -> None:
        n_classes, n_outputs = sum(targets.n_classes), targets.n_outputs
        self.n_planes, self.are_classes = n_classes or n_outputs, n_classes > 0
        self.is_scalar = n_outputs == 1 and self.n_planes <= 2
        keys, (rows, *values) = tally.used()
        is_weighted = len(values) > (0 if n_classes else n_outputs)
        weights = values.pop(0) if is_weighted else rows << WEIGHT_BITS
        unit = total(weights.astype(np.float64)) / int(rows.sum())
        if n_classes:
            cells = keys // n_classes  # several times as quick as `divmod`
            self.plane = keys - cells * n_classes
            cells, self.cell = _numbered(cells)
            self.amount = weights / unit
            self.rows = np.bincount(self.cell, rows) / n_outputs
            self.weight = np.bincount(self.cell, self.amount) / n_outputs
        else:
            cells, self.rows, self.weight = keys, rows.astype(np.float64), weights / unit
            self.cell, self.plane = np.divmod(np.arange(len(cells) * n_outputs), n_outputs)
            self.amount = np.column_stack(values).ravel() * 2.0**WEIGHT_BITS / unit
        self.keys, self.slot = _numbered(cells // BLOCKS)
        self.block = cells.astype(np.uint8) % BLOCKS
        self.slot_rows, self.slot_weight = self.by_slot(self.rows), self.by_slot(self.weight)
        self.overall = np.bincount(self.plane, self.amount, self.n_planes) / total(self.slot_weight)
        self._components: list[HostArray] = []

    @cached_property
    def in_blocks(self) -> list[HostArray]:
        """Each block's cells."""
        return by_block(self.block)

    def by_slot(self, by_cell: HostArray) -> HostArray:
        return np.bincount(self.slot, by_cell)

    def along(self, direction: HostArray) -> Scores:
        by_cell: HostArray = np.bincount(self.cell, self.amount * direction[self.plane])
        by_cell -= self.weight * total(self.overall * direction)
        return Scores(by_cell, self.by_slot(by_cell))

    @cached_property
    def first(self) -> Scores:
        return self.along(self.component(0))

    def component(self, number: int) -> HostArray:
        """Return the direction in which the slots differ most, apart from the earlier ones."""
        if self.is_scalar:
            return np.eye(self.n_planes)[-1]
        while len(self._components) <= number:
            direction = _hashed_direction(len(self._components), self.n_planes)
            for _ in range(POWER_STEPS):
                direction = self._turned(direction)
            self._components.append(direction)
        return self._components[number]

    def _turned(self, direction: HostArray) -> HostArray:
        means = self.along(direction).by_slot / (self.slot_weight + 1)
        amounts = self.amount * means[self.slot][self.cell]
        found: HostArray = np.bincount(self.plane, amounts, self.n_planes)
        found -= self.overall * total(self.slot_weight * means)
        for earlier in self._components:
            found -= earlier * total(found * earlier)
        return found / (math.sqrt(total(found * found)) or 1.0)

    def agreement(self, scores: Scores) -> tuple[float, float]:
        """Return how far a slot's blocks agree, over all slots, and that sum's deviation by chance.

        It adds the products of different blocks, so a slot of one row counts for nothing.
        """
        squares = scores.by_cell * scores.by_cell
        second, fourth = self.by_slot(squares), self.by_slot(squares * squares)
        products = (scores.by_slot * scores.by_slot - second) / self.slot_weight
        variances = (second * second - fourth) / (self.slot_weight * self.slot_weight)
        return total(products), math.sqrt(max(2 * total(variances), 0.0))

    @cached_property
    def evidence(self) -> float:
        """By how many deviations the blocks agree, in directions that were not fitted to them."""
        found = np.array([self.agreement(scores) for scores in self._unfitted()])
        return total(found[:, 0]) / deviation if (deviation := total(found[:, 1])) else 0.0

    def _unfitted(self) -> Iterator[Scores]:
        if self.is_scalar:
            yield self.first
            return
        for number in range(TEST_DIRECTIONS):
            yield self.along(_hashed_direction(number, self.n_planes))

    def fit(self, scores: Scores) -> Fit:
        """Choose the prior under which the other blocks predict each cell best."""
        others = scores.by_slot[self.slot] - scores.by_cell
        weight = self.slot_weight[self.slot] - self.weight
        gains, twice = [], 2 * scores.by_cell
        for prior in PRIORS:
            means = others / (weight + prior)
            gains.append(total(means * (twice - self.weight * means)))
        prior = PRIORS[int(np.argmax(gains))]
        # A prior of k rows says that the levels' variance is a k-th of that within a level.
        # Each cell gives an estimate, so that a few large ones do not decide it.
        spread = self.weight + self.weight * self.weight / prior
        variance = total(scores.by_cell * scores.by_cell / spread) / len(spread) * (1 + 1 / prior)
        return Fit(prior, max(gains) / (variance * total(self.slot_weight)) if variance else 0.0)


def by_block(blocks: HostArray) -> list[HostArray]:
    stops = np.cumsum(np.bincount(blocks, minlength=BLOCKS))
    return np.split(np.argsort(blocks, kind="stable"), stops[:-1])


def _numbered(ascending: HostArray) -> tuple[HostArray, HostArray]:
    """Return the distinct values, and each value's place among them."""
    is_new = np.append(True, ascending[1:] != ascending[:-1])
    places = is_new.astype(np.int64)
    places[0] = 0
    return ascending.take(np.flatnonzero(is_new)), np.cumsum(places, out=places)


def _hashed_direction(number: int, n_planes: int) -> HostArray:
    return (mix(mix(PLANE_KEY, number), np.arange(n_planes)) >> np.uint64(11)) / 2.0**52 - 1
