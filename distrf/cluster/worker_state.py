"""What the client knows of each worker in a fit, and how much work it hands one at a time."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from distributed import Future

from distrf.cluster.session import Call
from distrf.cluster.tasks import Outcome, Probe, Receipt

CLAIM_SECONDS = 1.0  # long enough to hide a task's cost, short enough to lose or to stop
LEAST_CLAIM_SECONDS = 0.25  # an even finish is not worth shorter ones
CLAIM_BYTES = 128 << 20  # of results
CLAIM_GROWTH = 32  # a claim is at most this many times its worker's last


@dataclass(eq=False)
class Claim:
    """Items of one row group that are dealt to a worker, to be done in one task."""

    group: int
    items: list[Any]
    call: Call | None = None  # None until the task is submitted
    claimed_at: float = field(default_factory=time.monotonic)
    is_doubled: bool = False  # whether another worker has been given the same items


@dataclass(eq=False)
class FitWorker:
    """A worker is probed, then loads a row group's table, and then works on claims."""

    address: str
    n_threads: int
    probing: Call | None = None
    is_probed: bool = False
    probe: Probe | None = None  # the last answer
    group: int | None = None  # whose table it has, or is loading
    loading: Call | None = None
    loading_since: float = 0.0
    receipt: Receipt | None = None
    earlier_table: Future | None = None  # the task that loaded its table, if for an earlier fit
    claims: list[Claim] = field(default_factory=list)
    claim_size: int = 0  # 0 until a claim has been timed
    seconds_per_item: float = 0.0
    fault: BaseException | None = None  # why it is left out
    peak_bytes: int = 0
    n_rows: int = 0  # of the last table that it loaded

    @property
    def calls(self) -> list[Call]:
        """The tasks whose results are still to be read."""
        preparing = [
            None if self.is_probed else self.probing,
            None if self.receipt else self.loading,
        ]
        return [call for call in (*preparing, *(claim.call for claim in self.claims)) if call]

    @property
    def current_group(self) -> int | None:
        """The row group of its claims or, if it has none, of its table."""
        return self.claims[0].group if self.claims else self.group

    @property
    def capacity(self) -> int:
        """How many claims it should hold. With all threads busy, one more waits in Dask."""
        if self.receipt is None:
            return 1
        at_once = self.receipt.tasks_at_once
        return self.n_threads + 1 if at_once >= self.n_threads else at_once

    @property
    def next_size(self) -> int:
        return self.claim_size or (self.probe.width if self.probe else 1)

    @property
    def seconds_loading(self) -> float:
        """How long it has waited for its table; 0 if it has one, or has not asked for one."""
        return time.monotonic() - self.loading_since if self.loading and not self.receipt else 0.0

    @property
    def pace(self) -> float:
        """Its seconds for an item or, until a claim has been timed, the least that they can be."""
        if self.claim_size or not (self.receipt and self.claims):
            return self.seconds_per_item
        return (time.monotonic() - self.claims[0].claimed_at) / len(self.claims[0].items)

    def size_for(self, fair_share: int) -> int:
        """Return the size of its next claim. Towards the end of a run that is its `fair_share`."""
        least = int(LEAST_CLAIM_SECONDS / self.seconds_per_item) if self.claim_size else 1
        return min(self.next_size, max(fair_share, least))

    def learn(self, outcome: Outcome) -> None:
        """Size its next claims by the time and the bytes of one that it has finished."""
        n_items = len(outcome.results)
        self.seconds_per_item = outcome.seconds / n_items
        fitting = n_items * min(
            CLAIM_SECONDS / outcome.seconds, CLAIM_BYTES / max(outcome.n_bytes, 1)
        )
        width = self.probe.width if self.probe else 1
        size = int(min(fitting, max(n_items, self.next_size) * CLAIM_GROWTH))
        self.claim_size = max(width, size - size % width)
        self.peak_bytes = max(self.peak_bytes, outcome.peak_bytes)

    def forget_pace(self) -> None:
        self.claim_size, self.seconds_per_item = 0, 0.0

    def would_overtake(self, claim: Claim, patience: float) -> bool:
        """Whether another worker has held `claim` for much longer than this one would take."""
        waited = time.monotonic() - claim.claimed_at
        return waited > patience + 4 * self.seconds_per_item * len(claim.items)
