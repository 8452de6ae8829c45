"""Take a block of rows through one tree, or one row through a block of trees, all in step.

A node is its two words as one int64, which is negative for a leaf. `bins` is column-major. When
missing values go left, a split adds a *turn* of 1 to both bin and cut, so that 255 wraps to 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.cpu.records import LOW_HALF
from distrf.engines.cpu.vectors import LANES, lane, load, store, where
from distrf.forest.trees import FEATURE_SHIFT
from distrf.table.arrays import HostArray

WALKERS = 256  # rows in a block; a few cache lines of each column
BYTE_LANES = 8 * LANES
ROWS_PER_TOP_NODE = 4  # a level with more nodes than this allows is faster to walk than to sweep
DROP_ONE_IN = 4  # rows wait at their leaves until this share of the walkers has arrived


class Walk(NamedTuple):
    """Scratch. Rows are numbered within their block."""

    lists: HostArray  # see `descend`
    spots: HostArray  # by row: where it is in the top of the tree, whose spot s has 2s + 1, 2s + 2
    tops: HostArray  # by spot: its node
    rows: HostArray  # those to walk
    leaves: HostArray  # by row: its leaf


def new_walk() -> Walk:
    lists = np.empty((9, WALKERS + 8), np.int64)  # padded, so that its rows share no cache sets
    return Walk(lists[3:], np.empty(WALKERS, np.uint8), lists[0], lists[1], lists[2])


WALK = numba.typeof(new_walk())


@helper
def descend(bins: HostArray, nodes: HostArray, n_rows: int, walk: Walk) -> None:
    """Find the leaves of `walk.rows[:n_rows]`, which lie in the first block of `bins`.

    They advance a level at a time, in loops that either only fetch, and so have many loads in
    flight, or only compute, in lanes.
    """
    walking, places, next_places = walk.lists[0], walk.lists[1], walk.lists[2]
    held, offsets, fetched = walk.lists[3], walk.lists[4], walk.lists[5]
    _sweep_top(bins, nodes, n_rows // ROWS_PER_TOP_NODE - 1, walk)
    for index in range(n_rows):
        row = walk.rows[index]
        walking[index], places[index] = row, walk.tops[walk.spots[at(row)]]
    n_walking = n_rows
    while n_walking:
        for index in range(n_walking):
            held[index] = nodes[at(places[index])]
        n_arrived = 0
        for index in range(n_walking):
            node = held[index]
            feature = 0 if node < 0 else (node & LOW_HALF) >> FEATURE_SHIFT
            offsets[index] = feature * bins.strides[1] + walking[index]
            n_arrived += node < 0
        if n_arrived * DROP_ONE_IN >= n_walking:
            kept = 0
            for index in range(n_walking):
                row, node = walking[index], held[index]
                walk.leaves[at(row)] = places[index]
                walking[at(kept)], held[at(kept)], offsets[at(kept)] = row, node, offsets[index]
                kept += node >= 0
            n_walking = kept
        for index in range(n_walking):
            fetched[index] = lane(load(bins, offsets[index], 1), 0)
        for start in range(0, n_walking, LANES):
            own = load(held, start, LANES)
            turn = own >> 8 & 1
            margin = (own & 0xFF) + turn - (load(fetched, start, LANES) + turn & 0xFF)
            child = (own >> 32) + (margin >> 63)
            store(next_places, start, where(own < 0, load(places, start, LANES), child))
        places, next_places = next_places, places  # in place, it would be a slow masked store


@inline
def descend_trees(bins: HostArray, nodes: HostArray, roots: HostArray, walk: Walk) -> None:
    """Take one row's bins through up to WALKERS trees, in step so that their loads overlap.

    Its leaves, as indexes of `nodes`, go to `walk.leaves` by tree.
    """
    walking, places, n_walking = walk.rows, walk.leaves, len(roots)
    for tree in range(n_walking):
        walking[tree], places[tree] = tree, roots[tree]
    while n_walking:
        kept = 0
        for index in range(n_walking):
            tree = walking[index]
            node = nodes[at(places[at(tree)])]
            if node >= 0:
                child = (node >> 32) + side_of(node, bins[at((node & LOW_HALF) >> FEATURE_SHIFT)])
                places[at(tree)], walking[at(kept)] = roots[at(tree)] + child, tree
                kept += 1
        n_walking = kept


@inline
def side_of(node: int, bin_: int) -> int:
    """Return 1 if the bin goes right at a split, and 0 if left. Only its first word is read."""
    turn = node >> 8 & 1
    return i64((i64(bin_) + turn) & 0xFF > (node & 0xFF) + turn)


@inline
def _sweep_top(bins: HostArray, nodes: HostArray, n_spots: int, walk: Walk) -> None:
    """Apply the splits of the first spots to the whole block, a vector of bins at a time."""
    n_rows = min(len(bins), WALKERS)
    for row in range(n_rows):
        walk.spots[row] = 0
    walk.tops[0] = 0
    for spot in range(n_spots):
        place = walk.tops[spot]
        node = nodes[at(place)]
        if node < 0:
            walk.tops[2 * spot + 1] = walk.tops[2 * spot + 2] = place
            continue
        walk.tops[2 * spot + 1], walk.tops[2 * spot + 2] = node >> 32, (node >> 32) + 1
        column, turn = ((node & LOW_HALF) >> FEATURE_SHIFT) * bins.strides[1], node >> 8 & 1
        for start in range(0, n_rows - BYTE_LANES + 1, BYTE_LANES):  # the rest stay at the root
            spots = load(walk.spots, start, BYTE_LANES)
            goes_right = load(bins, column + start, BYTE_LANES) + turn > (node & 0xFF) + turn
            left = spots + (spot + 1)
            store(walk.spots, start, where(spots == spot, where(goes_right, left + 1, left), spots))
