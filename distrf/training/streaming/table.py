"""Grow trees on a table whose pieces stay with their holders."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from distrf.engines.counting import Chooser, Histograms, Totals
from distrf.engines.engine import Engine, Shard
from distrf.engines.stop import LONGEST_WAIT, Stop
from distrf.forest.trees import MISSING_LEFT, ExactSums
from distrf.table.arrays import HostArray
from distrf.table.bins import BIN_SLOTS, MISSING_BIN
from distrf.table.tiles import runs
from distrf.training import floors, steps
from distrf.training.blocks import Block, Work
from distrf.training.leaf_sums import rounded_leaves
from distrf.training.leaf_targets import with_leaf_targets
from distrf.training.plan import Plan
from distrf.training.streaming import actions, weighing
from distrf.training.streaming.crown import Crown, OpenNode, routes_to
from distrf.training.streaming.holders import Holders, Limits
from distrf.training.streaming.share import Group
from distrf.training.streaming.sizes import node_row_bytes

BATCH_TREES = 128  # that share their passes; more would only put off the first tree
# What counting costs, in bytes of gathered rows.
ROUTED_ROW_COST = 8  # for each level
HISTOGRAM_BYTE_COST = 8  # which is cleared, sent, added and scanned


class StreamedTable:
    """Serves one fit. `engine` is this process's, and only splits counted nodes and prunes."""

    def __init__(self, holders: Holders, engine: Engine, plan: Plan, stop: Stop) -> None:
        self._holders, self._engine, self._plan, self._stop = holders, engine, plan, stop
        self._groups: dict[int, Group] = {}
        self._checksums: list[int] = []

    def checksums(self) -> list[int]:
        for number in range(len(self._checksums), self._plan.n_groups):
            found = self._holders.ask(actions.checksum, self._group(number))
            self._checksums.append(sum(found) % 2**64)
        return self._checksums

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        try:
            yield from floors.grow_in_rounds(self._grow, self._engine, plan, trees, self._stop)
        finally:
            self._holders.rest()

    def _grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        self._plan = plan
        self._holders.use(plan)
        chooser = self._engine.chooser(plan.schema.bins, plan.rules)
        for number, own in plan.by_group(trees).items():
            for batch in _batches(own, may_be_cut_short=self._stop.seconds_left < LONGEST_WAIT):
                yield from self._grow_batch(self._group(number), batch, chooser)

    def out_of_bag(self, work: Work) -> Iterator[tuple[Block, Any]]:
        for number, blocks in work.blocks().items():
            n_bytes = len(blocks) * work.result_bytes
            n_turns = min(len(blocks), -(-n_bytes // self._holders.limits().result_bytes))
            for turn in range(n_turns):  # spaced blocks, so that every holder has some
                asked = actions.out_of_bag, self._group(number), blocks[turn::n_turns]
                for found in self._holders.ask(*asked, large=work):
                    yield from found.items()

    def _grow_batch(self, group: Group, trees: Sequence[int], chooser: Chooser) -> Iterator[Shard]:
        crowns = [Crown(number, self._plan.rules) for number in trees]
        if self._plan.rules.balance_draws:
            weighing.balance(self._holders, self._plan, group, crowns)
        while crowns:
            self._stop.check()
            limits = self._holders.limits()
            nodes = [node for crown in crowns for node in crown.open.values()]
            if counted := [node for node in nodes if is_counted(node, self._plan, limits)]:
                for own in runs(len(counted), limits.n_slots):
                    self._count(group, counted[own], chooser)
            else:
                for node, subtree in self._holders.finish(group, nodes).items():
                    node.crown.graft(node, subtree)
            if whole := [crown for crown in crowns if not crown.open]:
                crowns = [crown for crown in crowns if crown.open]
                yield self._complete(group, whole)

    def _count(self, group: Group, nodes: Sequence[OpenNode], chooser: Chooser) -> None:
        features = np.array([chooser.candidates(node.key, node.n_tried) for node in nodes])
        found, *others = self._holders.ask(actions.count, group, routes_to(nodes), features)
        if others:
            found = Histograms(*map(np.copy, found))  # what came from a worker may be read-only
        while others:
            found.add(others.pop())
        for slot, node in enumerate(nodes):
            self._decide(node, features[slot], found.cells[slot], found.is_pure(slot), chooser)

    def _decide(
        self, node: OpenNode, features: HostArray, cells: HostArray, is_pure: bool, chooser: Chooser
    ) -> None:
        """Split a counted node, make it a leaf, or leave it to be counted again."""
        crown, rules = node.crown, self._plan.rules
        totals = Totals.of(cells[0], rules)
        if totals.n_rows == 0:
            crown.redraws += 1
            return
        crown.weight, node.n_rows = crown.weight or totals.weight, totals.n_rows
        may_split = not is_pure and chooser.may_split(node.root, totals)
        choice = chooser.choose(node.root, features, cells) if may_split else None
        node.n_tried += rules.max_features
        if choice and choice.is_worth_making:
            goes_left = np.arange(BIN_SLOTS) <= choice.test & 0xFF
            goes_left[MISSING_BIN] = choice.test & MISSING_LEFT
            sides = [Totals.of(cells[choice.member, own], rules) for own in (goes_left, ~goes_left)]
            for child, own in zip(crown.split(node, choice.test, sides), sides, strict=True):
                if not chooser.may_split(child.root, own):
                    crown.make_leaf(child, own)
        elif choice or not may_split or node.n_tried >= len(self._plan.schema.bins.counts):
            crown.make_leaf(node, totals)

    def _complete(self, group: Group, crowns: Sequence[Crown]) -> Shard:
        """Prune and clip whole trees, and give their leaves their targets."""
        plan, engine = self._plan, self._engine
        trees = {crown.number: crown.tree() for crown in crowns}
        exact = self._sum_leaves(group, trees, crowns) if plan.pruning else {}
        trees = steps.cut_back(trees, engine, plan, exact, self._stop)
        if plan.quantiles and trees:
            found = self._holders.ask(actions.count_leaf_targets, group, large=dict(trees))
            for number, tree in trees.items():
                parts = [piece[number] for own in found for piece in own]
                keys, counts = map(np.concatenate, zip(*parts, strict=True))
                trees[number] = with_leaf_targets({number: tree}, keys, counts, engine)[number]
        return trees

    def _sum_leaves(
        self, group: Group, trees: Shard, crowns: Sequence[Crown]
    ) -> dict[int, ExactSums]:
        leaves = {number: rounded_leaves(tree, self._plan) for number, tree in trees.items()}
        if not (rounded := {number: trees[number] for number in trees if len(leaves[number])}):
            return {}
        balances = {crown.number: crown.balance for crown in crowns}
        found = self._holders.ask(actions.sum_leaves, group, balances, large=rounded)
        sums: dict[int, Any] = {at: sum(own[at] for own in found) for at in rounded}
        return {at: ExactSums(leaves[at], own) for at, own in sums.items()}

    def _group(self, number: int) -> Group:
        if number not in self._groups:
            self._groups[number] = weighing.settle_group(self._holders, self._plan, number)
        return self._groups[number]


def is_counted(node: OpenNode, plan: Plan, limits: Limits) -> bool:
    """Whether a node must be counted, or costs less if it is counted down to its leaves."""
    if not 0 < node.n_rows <= limits.node_rows:
        return True
    levels = min(plan.rules.max_depth - node.depth, 32)
    histogram_bytes = (2**levels - 1) * Histograms.slot_bytes(plan.rules) * limits.n_holders
    cost = ROUTED_ROW_COST * levels * node.n_rows + HISTOGRAM_BYTE_COST * histogram_bytes
    return cost < node.n_rows * node_row_bytes(plan)


def _batches(trees: list[int], may_be_cut_short: bool) -> Iterator[list[int]]:
    """Under a time limit they begin with one tree and double, so that there soon is a forest."""
    size = 1 if may_be_cut_short else -(-len(trees) // -(-len(trees) // BATCH_TREES))
    while trees:
        yield trees[:size]
        trees, size = trees[size:], min(BATCH_TREES, size * (1 + may_be_cut_short))
