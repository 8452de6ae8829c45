"""What the algorithm needs of the processes that hold a table's pieces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from distrf.forest.trees import Tree
from distrf.training.plan import Plan
from distrf.training.streaming.actions import Action
from distrf.training.streaming.crown import OpenNode
from distrf.training.streaming.share import Group


class Limits(NamedTuple):
    """What the holders can take on at present."""

    n_slots: int
    node_rows: int
    result_bytes: int  # of one pass
    n_holders: int


class Holders(Protocol):
    """They make up for a holder that is lost."""

    def use(self, plan: Plan) -> None:
        """Take the fit's plan with another seed, or with rules that stop trees sooner."""

    def rest(self) -> None:
        """Give back what only growing needs."""

    def limits(self) -> Limits: ...

    def ask(self, action: Action, group: Group, *arguments: Any, large: Any = None) -> list[Any]:
        """Return each holder's `action(pieces, *arguments)`. A `large` value goes before those."""

    def finish(self, group: Group, nodes: Sequence[OpenNode]) -> dict[OpenNode, Tree]:
        """Grow the subtrees of the first few nodes, or of none if the limits have changed."""
