"""`monotonic_cst`: clip a tree's leaves, so that a constrained split's sides cannot cross.

The builder leaves each leaf at its mean. So pruning sees true sums, and this comes after it.
"""

from __future__ import annotations

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import i64, kernel, reads, writes
from distrf.engines.cpu.subtrees import Statistic, TreeSummer
from distrf.forest.trees import FEATURE_SHIFT, LEAF, Tree, describe_leaves
from distrf.table.arrays import HostArray
from distrf.table.bins import MISSING_BIN

NODE, LEAST, MOST = range(3)  # the columns of the stack


def clip(tree: Tree, directions: HostArray, statistic: Statistic) -> Tree:
    """The tree's payloads must be its values: one output, of at most two classes."""
    sums = TreeSummer(tree, statistic).add_up(np.arange(len(tree.nodes))).sums
    means = np.ascontiguousarray(describe_leaves(sums, statistic.n_classes, 1)[0])
    nodes = tree.nodes.copy()
    _clip(nodes, means, directions, np.empty((len(nodes), 3), np.int64))
    return tree._replace(nodes=nodes)


@kernel((writes(types.uint32, 2), reads(types.int64), reads(types.int8), writes(types.int64, 2)))
def _clip(nodes: HostArray, means: HostArray, directions: HostArray, stack: HostArray) -> None:
    """A constrained split's sides may not cross the point midway between their means."""
    stack[0, NODE], stack[0, LEAST], stack[0, MOST] = 0, 0, LEAF - 1
    height = 1
    while height:
        height -= 1
        node, least, most = stack[height, NODE], stack[height, LEAST], stack[height, MOST]
        test, left = i64(nodes[node, 0]), i64(nodes[node, 1])
        if left >= LEAF:
            nodes[node, 1] = LEAF + min(max(left - LEAF, least), most)
            continue
        parts_values = test & 0xFF != MISSING_BIN - 1  # or it parts them all from the missing ones
        direction = directions[test >> FEATURE_SHIFT] * parts_values
        middle = min(max((means[left] + means[left + 1]) // 2, least), most)
        for side in range(2):
            rise = direction if side else -direction
            stack[height, NODE] = left + side
            stack[height, LEAST] = middle if rise > 0 else least
            stack[height, MOST] = middle if rise < 0 else most
            height += 1
