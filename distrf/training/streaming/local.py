"""The lone holder of a fit in one process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from distrf.engines.engine import Engine
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.training.plan import Plan
from distrf.training.streaming import actions
from distrf.training.streaming.actions import Action, Gathered
from distrf.training.streaming.crown import OpenNode
from distrf.training.streaming.holders import Limits
from distrf.training.streaming.share import Group, Pieces, Share
from distrf.training.streaming.sizes import MOST_RESULT_BYTES
from distrf.training.streaming.store import Fetch, Record, Shelf


class LocalHolder:
    def __init__(self, share: Share, engine: Engine, plan: Plan, stop: Stop) -> None:
        self._share, self._engine, self._stop = share, engine, stop
        self._plan = plan

    def use(self, plan: Plan) -> None:
        self._plan = plan

    def limits(self) -> Limits:
        sizes = self._share.sizes
        result_bytes = min(MOST_RESULT_BYTES, sizes.moved_bytes)
        return Limits(sizes.n_slots, sizes.node_rows, result_bytes, n_holders=1)

    def ask(self, action: Action, group: Group, *arguments: Any, large: Any = None) -> list[Any]:
        return [action(self._pieces(group), *[large] * (large is not None), *arguments)]

    def finish(self, group: Group, nodes: Sequence[OpenNode]) -> dict[OpenNode, Tree]:
        """Finish the first tree, in one pass. Its rows wait on disk if memory has no room."""
        nodes = [node for node in nodes if node.crown is nodes[0].crown]
        fetches: list[Fetch] = []

        def parts(slot: int) -> Iterator[Record]:
            return (fetch(slot) for fetch in fetches)

        with contextlib.closing(Shelf(self._share.store)) as shelf:
            for _, by_slot in actions.gather(self._pieces(group), [nodes[0].crown.route(nodes)]):
                fetches.append(shelf.put(by_slot))
                del by_slot  # before the next run is gathered
            gathered = [Gathered(own.root, own.n_rows, parts(at)) for at, own in enumerate(nodes)]
            trees = actions.finish(
                self._engine, self._plan, self._share.sizes, gathered, self._stop
            )
        return dict(zip(nodes, trees, strict=True))

    def _pieces(self, group: Group) -> Pieces:
        return self._share.pieces(self._engine, self._plan, group, self._share.lots, self._stop)
