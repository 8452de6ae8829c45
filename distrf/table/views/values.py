"""The values of each kind of view, before they are binned."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distrf.table.arrays import HostArray
from distrf.table.rows import BLOCKS
from distrf.table.views.sums import Scores, Sums, by_block
from distrf.table.views.view import Kind

SHARE_PRIOR = 2  # rows of other classes, that a likeliest class's share allows for


class Values(NamedTuple):
    kind: Kind
    of_slots: HostArray  # for new rows: from all blocks
    of_none: float  # for a slot with no rows
    earlier: HostArray  # by cell, for growing: from the blocks before its own
    others: HostArray  # by cell, for scoring out of bag: from all blocks but its own


def means(sums: Sums, scores: Scores, prior: float, stride: int = 1) -> Values:
    """Blocks are taken in steps of `stride`, which is odd."""
    earlier, (running, weight) = np.empty(len(sums.slot)), np.zeros((2, len(sums.keys)))
    for turn in range(BLOCKS):
        cells = sums.in_blocks[(turn * stride + stride // 2) % BLOCKS]
        slots = sums.slot[cells]
        earlier[cells] = running[slots] / (weight[slots] + prior)
        running[slots] += scores.by_cell[cells]
        weight[slots] += sums.weight[cells]
    others = scores.by_slot[sums.slot] - scores.by_cell
    others /= sums.slot_weight[sums.slot] - sums.weight + prior
    return Values("mean", scores.by_slot / (sums.slot_weight + prior), 0.0, earlier, others)


def counts(sums: Sums) -> Values:
    others = sums.slot_rows[sums.slot] - 1
    return Values("count", sums.slot_rows, 0.0, others, others)


def likeliest(sums: Sums) -> Values:
    """The rank of the class that a slot has most beyond chance, plus half of its share there.

    A *pairing* is a slot and a class that it has.
    """
    keys = sums.slot[sums.cell] * sums.n_planes + sums.plane
    keys, pairing = np.unique(keys, return_inverse=True)
    slot, plane = np.divmod(keys, sums.n_planes)
    ranks = np.argsort(np.argsort(sums.component(0), kind="stable"))

    def best(chosen: HostArray, amounts: HostArray, weights: HostArray) -> HostArray:
        """Take whole slots' pairings, the amounts of those, and the weights of all slots."""
        slots, chance = slot[chosen], sums.overall[plane[chosen]]
        weights = weights[slots]
        excess = np.where(amounts > 0, (amounts - weights * chance) / np.sqrt(chance), -np.inf)
        starts = np.flatnonzero(np.append(True, slots[1:] != slots[:-1]))
        most = np.repeat(np.maximum.reduceat(excess, starts), np.diff(starts, append=len(slots)))
        at = np.minimum.reduceat(
            np.where(excess == most, np.arange(len(slots)), len(slots)), starts
        )
        values = ranks[plane[chosen[at]]] + amounts[at] / (weights[at] + SHARE_PRIOR) / 2
        return np.where(amounts[at] > 0, values, -1.0)

    whole, (earlier, others) = np.bincount(pairing, sums.amount), np.empty((2, len(sums.slot)))
    running, weight = np.zeros(len(keys)), np.zeros(len(sums.keys))
    for cells, entries in zip(sums.in_blocks, by_block(sums.block[sums.cell]), strict=True):
        if not len(cells):
            continue
        own, own_weight = np.zeros(len(keys)), np.zeros(len(sums.keys))
        own[pairing[entries]] = sums.amount[entries]
        own_weight[sums.slot[cells]] = sums.weight[cells]
        chosen = np.flatnonzero((own_weight > 0)[slot])
        earlier[cells] = best(chosen, running[chosen], weight)
        others[cells] = best(chosen, whole[chosen] - own[chosen], sums.slot_weight - own_weight)
        running += own
        weight += own_weight
    of_slots = best(np.arange(len(keys)), whole, sums.slot_weight)
    return Values("likeliest", of_slots, -1.0, earlier, others)
