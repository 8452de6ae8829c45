"""A cluster's workers as the holders of one table."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from distributed import Future

from distrf.cluster.backlog import MOST_ATTEMPTS
from distrf.cluster.demand import THREAD_SECONDS, Demand
from distrf.cluster.session import LostError, Session
from distrf.cluster.sharing import Shared
from distrf.cluster.spreading import share_tasks
from distrf.cluster.spreading.dealing import Dealer
from distrf.cluster.spreading.roster import Holder, Roster
from distrf.cluster.spreading.share_tasks import Done, TooManyRowsError
from distrf.engines.counting import Histograms
from distrf.errors import ClusterError
from distrf.forest.trees import Tree
from distrf.training import budget
from distrf.training.plan import Plan
from distrf.training.settings import Resources
from distrf.training.streaming.actions import Action
from distrf.training.streaming.crown import OpenNode, routes_to
from distrf.training.streaming.holders import Limits
from distrf.training.streaming.share import Group
from distrf.training.streaming.sizes import MOST_RESULT_BYTES, THREAD_ROWS, node_row_bytes

SENT_SHARE = 0.9  # of what a holder may send, that a round is expected to take
RECOVERY = 1.25  # by which rounds grow again, after one that was too large

Result = TypeVar("Result")


class Spread:
    """Each step is a round of tasks, one for each holder. A round that loses one is done again."""

    def __init__(self, session: Session, resources: Resources, dealer: Dealer) -> None:
        self.roster = Roster(session, resources)
        self._session, self._dealer, self._demand = session, dealer, Demand(session)
        self._plan: Shared[Plan] | None = None
        self._large: Shared[Any] | None = None
        self._round_share = 1.0

    @property
    def plan(self) -> Shared[Plan]:
        assert self._plan is not None
        return self._plan

    def start(self, plan: Plan) -> None:
        """Begin a fit. Raises MemoryLimitError if no worker has room even for a piece."""
        self.use(plan)
        self.roster.start()
        self._repeating(lambda: None, needs_lots=False)

    def use(self, plan: Plan) -> None:
        if self._plan is None or self._plan.value is not plan:
            self._release(self._plan)
            self._plan = Shared(self._session, plan, "plan")

    def rest(self) -> None:
        """Do nothing, as no round leaves anything behind."""

    def close(self) -> None:
        for holder in self.roster.present.values():
            self.roster.close(holder)
        self._release(self._plan, self._large)
        self._demand.withdraw()

    def limits(self) -> Limits:
        return self._repeating(self._limits)

    def ask(self, action: Action, group: Group, *arguments: Any, large: Any = None) -> list[Any]:
        if large is not None and (self._large is None or self._large.value is not large):
            self._release(self._large)
            self._large = Shared(self._session, large, "forest")
        values = [self.plan, *filter(None, [None if large is None else self._large])]
        roster, name = self.roster, action.__name__.replace("_", "-")

        def attempt() -> list[Any]:
            inputs = {
                holder: [roster.copy_on(holder, value) for value in values]
                for holder in self._with_lots()
            }
            futures = {}
            for holder, own in inputs.items():
                call = functools.partial(share_tasks.act, roster.access(holder), action)
                futures[holder] = roster.submit(
                    name, holder, functools.partial(call, group, arguments), *own
                )
            return [done.result for done in self._results(futures).values()]

        return self._repeating(attempt)

    def finish(self, group: Group, nodes: Sequence[OpenNode]) -> dict[OpenNode, Tree]:
        def attempt() -> dict[OpenNode, Tree]:
            try:
                found = self._finish(group, nodes)
            except TooManyRowsError:
                self._round_share /= 2
                return {}
            self._round_share = min(1.0, self._round_share * RECOVERY)
            return found

        return self._repeating(attempt)

    def _finish(self, group: Group, nodes: Sequence[OpenNode]) -> dict[OpenNode, Tree]:
        """Every holder gathers its rows of some nodes, and each node's go to one worker."""
        roster, slots_of = self.roster, self._share_out(nodes)
        if not slots_of:
            return {}
        routes = routes_to(nodes[: sum(map(len, slots_of.values()))])
        plans = {holder: roster.copy_on(holder, self.plan) for holder in roster.ready}
        gathers, futures = {}, {}
        for holder in self._with_lots():
            call = functools.partial(share_tasks.gather, roster.access(holder), group, routes)
            gathers[holder] = roster.submit("gather", holder, call, plans[holder])
        for finisher, slots in slots_of.items():
            pick = functools.partial(share_tasks.pick, slots)
            parts = [roster.submit("pick", holder, pick, own) for holder, own in gathers.items()]
            roots = [(nodes[slot].root, nodes[slot].n_rows) for slot in slots]
            finish = functools.partial(share_tasks.finish, roster.access(finisher), roots)
            futures[finisher] = roster.submit("finish", finisher, finish, plans[finisher], *parts)
            self._session.release(parts)
        self._session.release(gathers.values())
        trees: dict[OpenNode, Tree] = {}
        for finisher, done in self._results(futures).items():
            own = [nodes[slot] for slot in slots_of[finisher]]
            trees |= dict(zip(own, done.result, strict=True))
            if (n_rows := sum(node.n_rows for node in own)) >= THREAD_ROWS:
                finisher.rows_per_second = n_rows / done.seconds
        return trees

    def _share_out(self, nodes: Sequence[OpenNode]) -> dict[Holder, list[int]]:
        """Deal as many of the first nodes as a round has room for, by the workers' speeds."""
        holders, plan, most_rows = self.roster.ready, self.plan.value, self._limits().node_rows
        room = {own: own.sizes.moved_bytes // node_row_bytes(plan) for own in holders}
        sendable = min(room[own] * plan.n_rows / max(1, own.n_rows) for own in self._with_lots())
        fastest = max(own.rows_per_second for own in holders) or 1.0
        speed = {own: (own.rows_per_second or fastest) / fastest for own in holders}
        n_rows, slots_of = collections.Counter[Holder](), collections.defaultdict(list)
        left = sendable * SENT_SHARE * self._round_share
        for slot, node in enumerate(nodes):
            fitting = [
                own for own in holders if n_rows[own] + node.n_rows <= room[own] * speed[own]
            ]
            left -= node.n_rows
            if node.n_rows > most_rows or not fitting or (left < 0 and slot):
                break
            chosen = min(fitting, key=lambda own: (n_rows[own] + node.n_rows) / speed[own])
            slots_of[chosen].append(slot)
            n_rows[chosen] += node.n_rows
        return slots_of

    def _limits(self) -> Limits:
        """Subtrees are small enough for every thread to get a few of a round, and of a tree."""
        sizes, plan = [holder.sizes for holder in self.roster.ready], self.plan.value
        n_holders, n_threads = len(self._with_lots()), sum(own.at_once for own in sizes)
        moved = min(own.moved_bytes // node_row_bytes(plan) // own.at_once for own in sizes)
        of_a_tree = plan.shape(plan.n_groups).most_rows // n_threads
        even = min(moved // 2, max(THREAD_ROWS, of_a_tree // 2))
        n_slots = MOST_RESULT_BYTES // n_holders // Histograms.slot_bytes(plan.rules)
        return Limits(
            n_slots=min(max(1, n_slots), *(own.n_slots for own in sizes)),
            node_rows=min(even, *(own.node_rows for own in sizes)),
            result_bytes=min(MOST_RESULT_BYTES, n_holders * min(own.moved_bytes for own in sizes)),
            n_holders=n_holders,
        )

    def _with_lots(self) -> list[Holder]:
        return [holder for holder in self.roster.ready if holder.lots]

    def _results(self, futures: dict[Holder, Future]) -> dict[Holder, Done]:
        found = self.roster.results(futures)
        for holder, done in found.items():
            holder.peak_bytes = max(holder.peak_bytes, done.peak_bytes)
        return found

    def _repeating(self, step: Callable[[], Result], needs_lots: bool = True) -> Result:
        """Take a step once every lot has a holder, and again whenever one is lost."""
        roster, n_failures = self.roster, 0
        while True:
            try:
                roster.update(self.plan, budget.pieces_bytes(self.plan.value, 1))
                # Between two rounds a holder looks idle, and an adaptive cluster would retire it.
                self._demand.update(sum(self._session.threads().values()), THREAD_SECONDS)
                if not (needs_lots and (missing := self._missing())):
                    return step()
                self._dealer.deal(missing, roster, self.plan)
                if self._missing() >= missing:
                    raise LostError("no worker took any rows")
            except LostError as error:
                if (n_failures := n_failures + 1) >= MOST_ATTEMPTS:
                    message = f"The same work was lost {MOST_ATTEMPTS} times. Last, {error}."
                    raise ClusterError(message) from None
                # A worker that is back at its old address has lost its copies.
                self._release(self._plan, self._large)

    def _missing(self) -> set[int]:
        held = (holder.lots for holder in self.roster.ready)
        return set(self._dealer.lots(self.roster, self.plan.value)).difference(*held)

    @staticmethod
    def _release(*values: Shared[Any] | None) -> None:
        for value in filter(None, values):
            value.release()
