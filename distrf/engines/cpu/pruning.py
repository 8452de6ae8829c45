"""Cut a grown tree back, for `max_leaf_nodes` and `ccp_alpha`."""

from __future__ import annotations

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import mix
from distrf.engines.cpu.subtrees import Statistic, Subtrees, TreeSummer
from distrf.engines.rules import CLEARANCE, Pruning
from distrf.forest.trees import LEAF, ExactSums, Tree, describe_leaves
from distrf.table.arrays import HostArray

ROOT = np.zeros(1, np.int64)


def prune(
    tree: Tree, pruning: Pruning, root_key: int, statistic: Statistic, exact: ExactSums | None
) -> Tree | None:
    n_nodes, max_leaves = len(tree.nodes), pruning.max_leaves
    is_full = max_leaves is not None and n_nodes >= 2 * max_leaves
    if pruning.floor and not is_full:
        return None
    if not pruning.may_cut(n_nodes):
        return tree
    summer = TreeSummer(tree, statistic, exact)
    decreases, sums = whole = summer.add_up(ROOT)
    if max_leaves and is_full:
        kept = _best_splits(tree, decreases, root_key, max_leaves)
        if pruning.floor and _weakest(whole, kept) <= CLEARANCE * pruning.floor:
            return None
    else:
        kept = np.flatnonzero(tree.nodes[:, 1] < LEAF)
    if pruning.leaf_cost:
        profits, listed = np.full(n_nodes, -np.inf), np.empty(n_nodes, np.int64)
        profits[kept] = decreases[kept] - pruning.leaf_cost * float(sums[0, 0])
        kept = listed[: _list_paying(tree.nodes, profits, listed)]
    return _with_splits(tree, kept, statistic, summer)


def weakest_split(tree: Tree, max_leaves: int, statistic: Statistic) -> float:
    if len(tree.nodes) < 2 * max_leaves:
        return 0.0
    whole = TreeSummer(tree, statistic).add_up(ROOT)
    kept = _best_splits(tree, whole.decreases, 0, max_leaves)  # no order of ties changes the least
    return _weakest(whole, kept)


def _weakest(whole: Subtrees, kept: HostArray) -> float:
    """Return the least fall in impurity of the `kept` splits, for a unit of the root's weight."""
    return float(whole.decreases[kept].min() / whole.sums[0, 0])


def _best_splits(tree: Tree, decreases: HostArray, root_key: int, max_leaves: int) -> HostArray:
    keys, kept = np.empty(len(tree.nodes), np.uint64), np.empty(max_leaves - 1, np.int64)
    keys[0] = root_key
    _best_first(tree.nodes, decreases, keys, np.empty(max_leaves + 1, np.int64), kept)
    return kept


def _with_splits(tree: Tree, kept: HostArray, statistic: Statistic, summer: TreeSummer) -> Tree:
    nodes = np.empty((2 * len(kept) + 1, 2), np.uint32)
    leaves, sources = np.empty(len(kept) + 1, np.int64), np.empty(len(kept) + 1, np.int64)
    _close_ranks(tree.nodes, kept, np.zeros(len(tree.nodes), np.uint32), nodes, leaves, sources)
    sums = summer.add_up(sources).sums
    payloads, values = describe_leaves(sums, statistic.n_classes, statistic.n_outputs)
    nodes[:, 0][leaves], nodes[:, 1][leaves] = sums[:, 0], LEAF + payloads
    return Tree(nodes, values, tree.redraws)


@kernel(
    (
        reads(types.uint32, 2),
        reads(types.int64),
        writes(types.uint32),
        writes(types.uint32, 2),
        writes(types.int64),
        writes(types.int64),
    )
)
def _close_ranks(
    whole: HostArray,
    kept: HostArray,
    numbers: HostArray,
    nodes: HostArray,
    leaves: HostArray,
    sources: HostArray,
) -> None:
    """Copy the `kept` splits to `nodes`, and list its other nodes with their indexes in `whole`.

    A split's link already orders it from the left, so the kept splits' children keep their order.
    `numbers` starts as zeros, and gets their new indexes.
    """
    for split in kept:
        numbers[whole[split, 1]] = numbers[whole[split, 1] + 1] = 1
    n_numbered = 0
    for node in range(len(whole)):
        n_numbered += numbers[node]
        numbers[node] *= n_numbered
    n_leaves = 0
    for node in range(len(whole)):
        if node and not numbers[node]:
            continue
        own, link = numbers[node], whole[node, 1]
        if link < LEAF and numbers[link]:
            nodes[own, 0], nodes[own, 1] = whole[node, 0], numbers[link]
        else:
            leaves[n_leaves], sources[n_leaves] = own, node
            n_leaves += 1


@kernel((reads(types.uint32, 2), writes(types.float64), writes(types.int64)))
def _list_paying(nodes: HostArray, profits: HostArray, listed: HostArray) -> int:
    """List the splits whose subtrees, at their best, gain more than their leaves cost.

    `profits` has each split's own gain less a leaf's cost, and -inf for the other nodes.
    """
    for index in range(_list_above(nodes, profits, -np.inf, listed) - 1, -1, -1):
        left = nodes[listed[index], 1]
        profits[listed[index]] += max(profits[left], 0.0) + max(profits[left + 1], 0.0)
    return _list_above(nodes, profits, 0.0, listed)


@inline
def _list_above(nodes: HostArray, profits: HostArray, least: float, listed: HostArray) -> int:
    """List, parents first, the splits whose profits exceed `least` all the way from the root."""
    listed[0], n_listed, index = 0, i64(profits[0] > least), 0
    while index < n_listed:
        for side in range(2):
            listed[n_listed] = nodes[listed[index], 1] + side
            n_listed += profits[listed[n_listed]] > least
        index += 1
    return n_listed


@kernel(
    (
        reads(types.uint32, 2),
        reads(types.float64),
        writes(types.uint64),
        writes(types.int64),
        writes(types.int64),
    )
)
def _best_first(
    nodes: HostArray, decreases: HostArray, keys: HostArray, heap: HostArray, kept: HostArray
) -> None:
    """Fill `kept` best first, ties by key. `heap` holds the splits whose parents are kept."""
    heap[0], size = 0, 1
    for index in range(len(kept)):
        node = kept[index] = heap[0]
        size -= 1
        _sink(heap, size, heap[size], decreases, keys)
        for side in range(2):
            child = nodes[node, 1] + side
            if nodes[child, 1] < LEAF:
                keys[child] = mix(keys[node], side)
                _rise(heap, size, child, decreases, keys)
                size += 1


@inline
def _precedes(first: int, second: int, decreases: HostArray, keys: HostArray) -> bool:
    if decreases[first] != decreases[second]:
        return decreases[first] > decreases[second]
    return keys[first] < keys[second]


@inline
def _rise(heap: HostArray, hole: int, node: int, decreases: HostArray, keys: HostArray) -> None:
    while hole and _precedes(node, heap[(hole - 1) // 2], decreases, keys):
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    heap[hole] = node


@inline
def _sink(heap: HostArray, size: int, node: int, decreases: HostArray, keys: HostArray) -> None:
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += child + 1 < size and _precedes(heap[child + 1], heap[child], decreases, keys)
        if not _precedes(heap[child], node, decreases, keys):
            break
        heap[hole], hole = heap[child], child
    heap[hole] = node
