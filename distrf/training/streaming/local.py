"""The lone holder of a fit in one process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distrf.engines.counting import GATHERED_SLOTS, Gatherer, NodeRows
from distrf.engines.engine import Engine
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.training.plan import Plan
from distrf.training.streaming import actions
from distrf.training.streaming.actions import Action, Gathered
from distrf.training.streaming.crown import OpenNode, routes_to
from distrf.training.streaming.holders import Limits
from distrf.training.streaming.share import Group, Pieces, Share
from distrf.training.streaming.sizes import MOST_RESULT_BYTES
from distrf.training.streaming.store import Fetch, Record, Shelf


class LocalHolder:
    def __init__(self, share: Share, engine: Engine, plan: Plan, stop: Stop) -> None:
        self._share, self._engine, self._stop = share, engine, stop
        self._plan = plan
        self._room: NodeRows | None = None  # kept from pass to pass, as pinning takes time

    def use(self, plan: Plan) -> None:
        self._plan = plan

    def rest(self) -> None:
        self._room = None

    def limits(self) -> Limits:
        sizes = self._share.sizes
        result_bytes = min(MOST_RESULT_BYTES, sizes.moved_bytes)
        return Limits(sizes.n_slots, sizes.node_rows, result_bytes, n_holders=1)

    def ask(self, action: Action, group: Group, *arguments: Any, large: Any = None) -> list[Any]:
        return [action(self._pieces(group), *[large] * (large is not None), *arguments)]

    def finish(self, group: Group, nodes: Sequence[OpenNode]) -> dict[OpenNode, Tree]:
        """Finish the first trees, or some of the first, in one pass."""
        pieces = self._pieces(group)
        with contextlib.closing(Shelf(self._share.store)) as shelf:
            gathered = self._gather_in_place(pieces, nodes) or _gather_tree(pieces, nodes, shelf)
            trees = actions.finish(
                self._engine, self._plan, self._share.sizes, gathered, self._stop
            )
        return dict(zip(nodes, trees, strict=False))

    def _gather_in_place(self, pieces: Pieces, nodes: Sequence[OpenNode]) -> list[Gathered]:
        """Have a GPU gather the first nodes, unless a tree would take more than a few passes."""
        if not isinstance(engine := self._engine, Gatherer):
            return []
        most_rows, tree_rows = self._share.sizes.room_rows(self._plan), _tree_rows(nodes)
        ends = np.cumsum([0, *(node.n_rows for node in nodes[:GATHERED_SLOTS])])
        n_nodes = int(np.searchsorted(ends, most_rows, "right")) - 1
        n_rows = min(most_rows, int(ends[-1])) if 2 * ends[n_nodes] >= tree_rows else 0
        if not 0 < n_rows <= (len(self._room.counts) if self._room else 0):
            self._room = None  # before another is made, or the host gathers in its memory
            shape = len(self._plan.schema.bins.counts), self._plan.rules.n_outputs
            self._room = engine.new_room(n_rows, *shape) if n_rows else None
        if self._room is None:
            return []
        nodes, sizes = nodes[:n_nodes], np.diff(ends)[:n_nodes].tolist()
        found = engine.gather_into(self._room, pieces.loaded(), routes_to(nodes), sizes, self._stop)
        return [
            Gathered(node.root, node.n_rows, [rows])
            for node, rows in zip(nodes, found, strict=True)
        ]

    def _pieces(self, group: Group) -> Pieces:
        return self._share.pieces(self._engine, self._plan, group, self._share.lots, self._stop)


def _tree_rows(nodes: Sequence[OpenNode]) -> int:
    return sum(node.n_rows for node in nodes if node.crown is nodes[0].crown)


def _gather_tree(pieces: Pieces, nodes: Sequence[OpenNode], shelf: Shelf) -> list[Gathered]:
    """Gather the first tree's nodes on the host. Their rows wait on disk if memory has no room."""
    nodes, fetches = [node for node in nodes if node.crown is nodes[0].crown], list[Fetch]()

    def parts(slot: int) -> Iterator[Record]:
        return (fetch(slot) for fetch in fetches)

    for _, by_slot in actions.gather(pieces, routes_to(nodes)):
        fetches.append(shelf.put(by_slot))
        del by_slot  # before the next run is gathered
    return [Gathered(node.root, node.n_rows, parts(slot)) for slot, node in enumerate(nodes)]
