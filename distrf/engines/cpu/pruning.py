"""Cut a grown tree back, for `max_leaf_nodes` and `ccp_alpha`."""

from __future__ import annotations

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import mix
from distrf.engines.cpu.subtrees import Statistic, sum_subtrees
from distrf.engines.rules import Pruning
from distrf.forest.trees import LEAF, ExactSums, Tree, describe_leaves
from distrf.table.arrays import HostArray


def prune(
    tree: Tree, pruning: Pruning, root_key: int, statistic: Statistic, exact: ExactSums | None
) -> Tree:
    n_nodes, max_leaves = len(tree.nodes), pruning.max_leaves
    if not pruning.may_cut(n_nodes):
        return tree
    decreases, (root,) = sum_subtrees(tree, statistic, np.zeros(1, np.int64), exact)
    kept = np.flatnonzero(tree.nodes[:, 1] < LEAF)
    if max_leaves and len(kept) >= max_leaves:
        kept = _best_splits(tree, decreases, root_key, max_leaves)
    if pruning.leaf_cost:
        profits, listed = np.full(n_nodes, -np.inf), np.empty(n_nodes, np.int64)
        profits[kept] = decreases[kept] - pruning.leaf_cost * float(root[0])
        kept = listed[: _list_paying(tree.nodes, profits, listed)]
    return _with_splits(tree, kept, statistic, exact)


def weakest_split(
    tree: Tree, max_leaves: int, statistic: Statistic, exact: ExactSums | None
) -> float:
    if len(tree.nodes) < 2 * max_leaves:
        return 0.0
    decreases, (root,) = sum_subtrees(tree, statistic, np.zeros(1, np.int64), exact)
    kept = _best_splits(tree, decreases, 0, max_leaves)  # no order of ties changes the least
    return float(decreases[kept].min() / root[0])


def _best_splits(tree: Tree, decreases: HostArray, root_key: int, max_leaves: int) -> HostArray:
    keys, kept = np.full(len(tree.nodes), root_key, np.uint64), np.empty(max_leaves - 1, np.int64)
    _best_first(tree.nodes, decreases, keys, np.empty(max_leaves + 1, np.int64), kept)
    return kept


def _with_splits(
    tree: Tree, kept: HostArray, statistic: Statistic, exact: ExactSums | None
) -> Tree:
    # A split's link already orders it from the left, so the kept pairs only close ranks.
    links = np.sort(tree.nodes[kept, 1]).astype(np.int64)
    survivors = np.concatenate([[0], np.column_stack([links, links + 1]).ravel()])
    is_kept = np.zeros(len(tree.nodes), bool)
    is_kept[kept] = True
    nodes, splits = tree.nodes[survivors], is_kept[survivors]
    nodes[splits, 1] = 2 * np.searchsorted(links, nodes[splits, 1]) + 1
    leaves = np.flatnonzero(~splits)  # in order of index, which is from left to right
    sums = sum_subtrees(tree, statistic, survivors[leaves], exact).sums
    payloads, values = describe_leaves(sums, statistic.n_classes, statistic.n_outputs)
    nodes[leaves] = np.column_stack([sums[:, 0], LEAF + payloads])
    return Tree(nodes, values, tree.redraws)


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
