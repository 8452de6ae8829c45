"""The items of one run, such as trees or blocks of rows, and which worker takes which."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from distrf.cluster.worker_state import Claim, FitWorker
from distrf.errors import ClusterError

MOST_ATTEMPTS = 10  # at one item, before it is taken to be what kills the workers


class Backlog:
    """`items` are by row group. A claim that is `patience` seconds late may be dealt twice."""

    def __init__(self, items: Mapping[int, Sequence[Any]], patience: float) -> None:
        self.patience = patience
        self.unclaimed = {group: sorted(own) for group, own in items.items() if own}
        self.unfinished = {item: group for group, own in items.items() for item in own}
        self._attempts: collections.Counter[Any] = collections.Counter()

    @property
    def n_unclaimed(self) -> int:
        return sum(map(len, self.unclaimed.values()))

    def deal(self, worker: FitWorker, workers: Sequence[FitWorker]) -> None:
        """Add to the claims of one of `workers`, until it has as many as it should hold.

        It gets items of its own group or, once it is idle, of the group with the most per worker.
        """
        is_timed_or_idle = worker.claim_size or not (worker.claims or self.unclaimed)
        if worker.probe and is_timed_or_idle and len(worker.claims) < worker.capacity:
            self._double_a_late_claim(worker, workers)
        while len(worker.claims) < worker.capacity and self.unclaimed:
            group = worker.current_group
            if group not in self.unclaimed:
                if worker.claims:
                    return
                group = max(
                    self.unclaimed, key=lambda g: len(self.unclaimed[g]) / _n_shares(g, workers)
                )
            fair_share = -(-len(self.unclaimed[group]) // _n_shares(group, workers))
            worker.claims.append(self._claim(group, worker.size_for(fair_share)))

    def finish(self, results: dict[Any, Any]) -> dict[Any, Any]:
        """Mark these items as done, and return the results of those that were not done before."""
        fresh = {item: result for item, result in results.items() if item in self.unfinished}
        for item in fresh:
            del self.unfinished[item]
        return fresh

    def give_back(self, claim: Claim, cause: str | None) -> None:
        """Have a claim's unfinished items dealt again. With a `cause`, it counts as an attempt."""
        if not (items := self.unfinished.keys() & claim.items):
            return
        self.unclaimed[claim.group] = sorted(items.union(self.unclaimed.get(claim.group, ())))
        if cause is not None and claim.call is not None:
            self._attempts.update(items)
        if max(self._attempts[item] for item in items) >= MOST_ATTEMPTS:
            raise ClusterError(f"The same work was lost {MOST_ATTEMPTS} times. Last, {cause}.")

    def _claim(self, group: int, n_items: int) -> Claim:
        waiting = self.unclaimed.pop(group)
        if waiting[n_items:]:
            self.unclaimed[group] = waiting[n_items:]
        return Claim(group, waiting[:n_items])

    def _double_a_late_claim(self, worker: FitWorker, workers: Sequence[FitWorker]) -> None:
        """Give `worker` a copy of a claim that a slow, busy or frozen worker is holding up."""
        late = [
            claim
            for other in workers
            if other is not worker
            for claim in other.claims
            if not claim.is_doubled
            and (claim.group == worker.current_group or not worker.claims)
            and worker.would_overtake(claim, self.patience)
            and not self.unfinished.keys().isdisjoint(claim.items)
        ]
        if late:
            claim = min(late, key=lambda claim: claim.group != worker.current_group)
            claim.is_doubled = True
            worker.claims.append(Claim(claim.group, claim.items))


def _n_shares(group: int, workers: Sequence[FitWorker]) -> int:
    """Return into how many claims to divide a group: one more than its workers can hold."""
    return 1 + sum(worker.capacity for worker in workers if worker.current_group == group)
