"""The top of an unfinished tree, and the grafting of its subtrees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distrf.engines.counting import NO_SLOT, Root, Route, Totals
from distrf.engines.rules import Rules
from distrf.forest.trees import LEAF, MIXED, Tree, describe_leaves
from distrf.table.rates import Balance
from distrf.table.rows import mix


@dataclass(eq=False)
class OpenNode:
    crown: Crown
    index: int
    key: int
    depth: int
    n_rows: int  # 0 for a root that has not been counted
    n_tried: int = 0  # candidates that had no valid split

    @property
    def root(self) -> Root:
        return Root(self.key, self.depth, self.crown.weight)


class Crown:
    """Its nodes are a tree's, in the order grown. Each leaf is open, or stands for a subtree."""

    def __init__(self, number: int, rules: Rules) -> None:
        self.number, self._rules = number, rules
        self.redraws = 0
        self.weight = 0  # of its draw, once the root has been counted
        self.balance: Balance | None = None
        self.open = {0: OpenNode(self, 0, int(rules.root_keys(number)[0]), 0, 0)}  # by index
        self._nodes = [(0, LEAF | NO_SLOT)]
        self._parents = [0]
        self._subtrees: dict[int, Tree] = {}

    @property
    def draw_key(self) -> int:
        return int(self._rules.draw_keys(self.number, self.redraws)[0])

    def route(self, wanted: Sequence[OpenNode]) -> Route:
        """Return the route whose slots are these nodes. It has only the splits above them."""
        slots, above = {node.index: slot for slot, node in enumerate(wanted)}, set()
        for leaf in slots:
            index = leaf
            while index and (index := self._parents[index]) not in above:
                above.add(index)
        kept, nodes = [0], []
        for index in kept:
            test, link = self._nodes[index]
            nodes.append((test, len(kept) if index in above else LEAF | slots.get(index, NO_SLOT)))
            kept += [link, link + 1] * (index in above)
        return Route(np.array(nodes, np.uint32), len(wanted), self.draw_key, self.balance)

    def split(self, node: OpenNode, test: int, sides: Sequence[Totals]) -> list[OpenNode]:
        """Return the two children, which are open."""
        first = len(self._nodes)
        self._nodes[self.open.pop(node.index).index] = test, first
        self._nodes += [(0, LEAF | NO_SLOT)] * 2
        self._parents += [node.index] * 2
        for side, key in enumerate(mix(node.key, [0, 1]).tolist()):
            child = OpenNode(self, first + side, key, node.depth + 1, sides[side].n_rows)
            self.open[child.index] = child
        return [self.open[first], self.open[first + 1]]

    def make_leaf(self, node: OpenNode, totals: Totals) -> None:
        rules = self._rules
        (payload,), values = describe_leaves(totals.sums[None], rules.n_classes, rules.n_outputs)
        self.graft(node, Tree(np.array([[totals.weight, LEAF + payload]], np.uint32), values))

    def graft(self, node: OpenNode, subtree: Tree) -> None:
        self._subtrees[self.open.pop(node.index).index] = subtree

    def tree(self) -> Tree:
        """Return the finished tree, numbered as if it had been grown in one go.

        Splits are ranked from the left, so a subtree's are a run, and its links move by one amount.
        """
        n_nodes = len(self._nodes) + sum(len(own.nodes) - 1 for own in self._subtrees.values())
        nodes, tops = np.empty((n_nodes, 2), np.uint32), np.array(self._nodes, np.uint32)
        values, n_splits, n_mixed = [], 0, 0
        for index in self._from_the_left():
            if (subtree := self._subtrees.get(index)) is None:
                tops[index, 1], n_splits = 2 * n_splits + 1, n_splits + 1
                continue
            moved, links = subtree.nodes.copy(), subtree.nodes[:, 1]
            moved[:, 1] += (links < LEAF) * np.uint32(2 * n_splits)
            if self._rules.width:
                moved[:, 1] += (links >= LEAF | MIXED) * np.uint32(n_mixed)
            tops[index], nodes[2 * n_splits + 1 : 2 * n_splits + len(moved)] = moved[0], moved[1:]
            values.append(subtree.values)
            n_splits, n_mixed = n_splits + len(moved) // 2, n_mixed + len(subtree.values)
        nodes[0] = tops[0]
        for index, (_, link) in enumerate(self._nodes):
            if link < LEAF:
                nodes[tops[index, 1] : tops[index, 1] + 2] = tops[link : link + 2]
        return Tree(nodes, np.concatenate(values), self.redraws)

    def _from_the_left(self) -> Iterator[int]:
        waiting, index = [], 0
        while True:
            while (link := self._nodes[index][1]) < LEAF:
                waiting.append(index)
                index = link
            yield index
            if not waiting:
                return
            yield waiting[-1]
            index = self._nodes[waiting.pop()][1] + 1


def routes_to(nodes: Sequence[OpenNode]) -> list[Route]:
    """Return routes whose slots, end to end, are these nodes. A crown's must come together."""
    by_crown: dict[Crown, list[OpenNode]] = {}
    for node in nodes:
        by_crown.setdefault(node.crown, []).append(node)
    return [crown.route(own) for crown, own in by_crown.items()]
