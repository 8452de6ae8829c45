"""Deal work on a table to the workers, from the client.

Each worker gets one table task and a few claims at a time, all pinned to it. Left to Dask, few
tasks all land on one worker, and a late worker gets none. Pinned tasks would wait for ever for a
worker that is gone, so the dispatcher watches who is there and deals a lost worker's items again.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Protocol

from distributed import Future

from distrf.cluster import tasks
from distrf.cluster.plugin import TableLostError
from distrf.cluster.session import Call, LostError, Session
from distrf.cluster.tasks import Action, Order
from distrf.cluster.worker_state import Claim, Member
from distrf.engines import devices
from distrf.engines.devices import NoGpuError
from distrf.errors import ClusterError, DeviceError, FitCancelledError, MemoryLimitError
from distrf.training.settings import Resources

STRAGGLER_SECONDS = 10.0  # a claim that is this late may be given to another worker as well
MOST_ATTEMPTS = 10  # at one item, before it is taken to be what kills the workers


class Pieces(Protocol):
    def of(self, group: int, worker: str) -> list[Future]:
        """Return the pieces that `worker` needs. Raises LostError if it is worth trying again."""


class Backlog:
    """The items of one run that are not yet done, and those of them that nobody has claimed."""

    def __init__(self, items: Mapping[int, Sequence[Any]], seconds_left: float) -> None:
        # Under a time limit, one late tree would cost all those after it.
        self.patience = min(STRAGGLER_SECONDS, seconds_left / 4)
        self.unclaimed = {group: sorted(own) for group, own in items.items() if own}
        self.open = {item for own in items.values() for item in own}
        self._attempts: collections.Counter[Any] = collections.Counter()

    def claim(self, group: int, n_items: int) -> Claim:
        waiting = self.unclaimed.pop(group)
        if waiting[n_items:]:
            self.unclaimed[group] = waiting[n_items:]
        return Claim(group, waiting[:n_items])

    def give_back(self, claim: Claim, cause: object) -> None:
        if not (items := self.open.intersection(claim.items)):
            return
        self.unclaimed[claim.group] = sorted(items.union(self.unclaimed.get(claim.group, ())))
        if cause is not None and claim.call is not None:
            self._attempts.update(items)
        if max(self._attempts[item] for item in items) >= MOST_ATTEMPTS:
            raise ClusterError(f"The same work was lost {MOST_ATTEMPTS} times. Last, {cause}.")


class Dispatcher:
    def __init__(
        self, session: Session, resources: Resources, plan: Future, pieces: Pieces
    ) -> None:
        self._session, self._resources, self._plan, self._pieces = session, resources, plan, pieces
        self.members: dict[str, Member] = {}
        self.departed: list[Member] = []
        self.checksums: dict[int, int] = {}  # by group

    def run(
        self, action: Action, common: Future, items: Mapping[int, Sequence[Any]]
    ) -> Generator[tuple[Member, dict[Any, Any]], None, None]:
        """Have `action` done to each group's items, and yield each item's result once."""
        backlog = Backlog(items, self._session.stop.seconds_left)
        self._session.note_progress()
        try:
            while backlog.open:
                self._call_roll(backlog)
                for member in self._able():
                    self._claim(member, backlog)
                    with self._coping(member, backlog):
                        self._submit(member, action, common)
                self._session.wait([call for member in self._able() for call in member.calls])
                for member in self._able():
                    results: dict[Any, Any] = {}
                    with self._coping(member, backlog):
                        self._collect(member, results)
                    if fresh := {item: results[item] for item in results if item in backlog.open}:
                        backlog.open -= fresh.keys()
                        yield member, fresh
        finally:
            for member in self.members.values():
                self._drop_claims(member)

    def start_again(self, plan: Future) -> None:
        """Turn to another fit on the same pieces. Workers keep their tables, and nothing else."""
        for address, old in self.members.items():
            new = self.members[address] = Member(address, old.n_threads)
            if old.kept is None and old.loading and old.group in self.checksums:
                new.kept, old.loading = old.loading.future, None
            elif old.receipt or old.loading is None:  # else a task may still be changing its rates
                new.kept, old.kept = old.kept, None
            if new.kept is not None:
                new.group, new.probe, new.is_probed = old.group, old.probe, True
                new.probing, old.probing = old.probing, None
            self._let_go(old)
        self._plan, self.departed, self.checksums = plan, [], {}

    def close(self) -> None:
        for member in self.members.values():
            self._let_go(member)

    def warn(self) -> None:
        """Say which workers did not train as they might have been expected to."""
        for member in (*self.departed, *self.members.values()):
            if member.probe and member.probe.unused_gpu:
                devices.warn_of_unused_gpu(member.probe.unused_gpu, f"Worker {member.address}")
            lacks_gpu = member.probe is None and isinstance(member.fault, NoGpuError)
            if member.fault and not lacks_gpu:
                warnings.warn(f"Worker {member.address} was left out: {member.fault}", stacklevel=2)

    def _able(self) -> list[Member]:
        return [member for member in self.members.values() if member.fault is None]

    def _call_roll(self, backlog: Backlog) -> None:
        present = self._session.threads()
        for address in self.members.keys() - present.keys():
            self.departed.append(self.members.pop(address))
            self._reset(self.departed[-1], backlog, f"worker {address} left")
        for address in sorted(present.keys() - self.members.keys()):
            self.members[address] = Member(address, present[address])
        faults = [member.fault for member in self.members.values() if member.fault]
        if faults and len(faults) == len(self.members):
            raise min(faults, key=lambda fault: isinstance(fault, NoGpuError))

    def _claim(self, member: Member, backlog: Backlog) -> None:
        """Give a worker items of the group that it has or, once it is idle, of the neediest."""
        knows_its_pace_or_is_idle = member.claim_size or not (member.claims or backlog.unclaimed)
        if member.probe and knows_its_pace_or_is_idle and len(member.claims) < member.capacity:
            self._overtake(member, backlog.patience)
        while len(member.claims) < member.capacity and backlog.unclaimed:
            group = member.claims[0].group if member.claims else member.group
            if group not in backlog.unclaimed:
                if member.claims:
                    return
                group = max(
                    backlog.unclaimed, key=lambda g: len(backlog.unclaimed[g]) / self._hands(g)
                )
            fair_share = -(-len(backlog.unclaimed[group]) // self._hands(group))
            member.claims.append(backlog.claim(group, member.size_for(fair_share)))

    def _overtake(self, member: Member, patience: float) -> None:
        """Have a worker also do a claim that a slow, busy or frozen one is holding up."""
        groups = {claim.group for claim in member.claims}
        for claim in (
            claim for other in self._able() if other is not member for claim in other.claims
        ):
            if (
                not claim.is_doubled
                and groups <= {claim.group}
                and member.would_overtake(claim, patience)
            ):
                claim.is_doubled = True
                member.claims.append(Claim(claim.group, claim.items))
                return

    def _hands(self, group: int) -> int:
        """One, and the claims in hand or to come on workers that are at this group."""
        at_group = [
            m for m in self._able() if (m.claims[0].group if m.claims else m.group) == group
        ]
        return 1 + sum(member.capacity for member in at_group)

    def _submit(self, member: Member, action: Action, common: Future) -> None:
        session, address, resources = self._session, member.address, self._resources
        if member.probing is None:
            member.probing = Call(
                session.submit("probe", address, tasks.probe, resources, self._plan)
            )
        for claim in member.claims if member.is_probed else ():
            if claim.call is not None:
                continue
            if member.loading is None and member.kept is not None and member.group == claim.group:
                member.loading = Call(
                    session.submit(
                        "reuse", address, tasks.reuse_table, resources, self._plan, member.kept
                    )
                )
            if member.loading is None or member.group != claim.group:
                self._drop_table(member)
                arguments = resources, self._plan, *self._pieces.of(claim.group, address)
                member.loading = Call(
                    session.submit("table", address, tasks.load_table, *arguments)
                )
                member.group = claim.group
            if common.key not in member.common:
                session.release(member.common.values())
                member.common = {common.key: session.submit("keep", address, tasks.keep, common)}
            order = Order(action, tuple(claim.items), resources, session.stop.seconds_left)
            work = functools.partial(tasks.work, order)
            name = action.__name__.replace("_", "-")
            inputs = member.loading.future, member.common[common.key]
            claim.call = Call(session.submit(name, address, work, *inputs))

    def _collect(self, member: Member, results: dict[Any, Any]) -> None:
        if not member.is_probed and member.probing and member.probing.done():
            member.probe, member.is_probed = member.probing.result(), True
            self._session.note_progress()
        if member.receipt is None and member.loading and member.loading.done():
            self._accept_table(member, member.loading.result())
        for claim in list(member.claims) if member.receipt else ():
            if claim.call and claim.call.done():
                outcome = claim.call.result()
                results |= outcome.results
                member.learn(outcome)
                member.claims.remove(claim)
                self._session.release([claim.call.future])
                self._session.note_progress()

    def _accept_table(self, member: Member, receipt: tasks.Receipt) -> None:
        assert member.group is not None
        if self.checksums.setdefault(member.group, receipt.checksum) != receipt.checksum:
            raise ClusterError(
                f"Worker {member.address} has built another table than the others from the same "
                "pieces. Check that all run the same version of distrf."
            )
        member.receipt = receipt
        member.peak_bytes = max(member.peak_bytes, receipt.peak_bytes)
        self._session.note_progress()

    @contextlib.contextmanager
    def _coping(self, member: Member, backlog: Backlog) -> Iterator[None]:
        """Deal a worker's items again if they are lost, and leave it out if it cannot train."""
        try:
            yield
        except (LostError, TableLostError, FitCancelledError) as error:
            self._reset(member, backlog, f"a task was lost ({error})")
        except (DeviceError, MemoryLimitError) as error:
            member.fault = error
            self._reset(member, backlog, None)

    def _reset(self, member: Member, backlog: Backlog, cause: object) -> None:
        for claim in member.claims:
            backlog.give_back(claim, cause)
        self._let_go(member)

    def _let_go(self, member: Member) -> None:
        self._drop_claims(member)
        self._drop_table(member)
        # A worker that has come back at its old address is a new process, and must be probed again.
        self._session.release([member.probing.future] if member.probing else [])
        self._session.release(member.common.values())
        member.probing, member.is_probed, member.common = None, False, {}

    def _drop_claims(self, member: Member) -> None:
        self._session.release(claim.call.future for claim in member.claims if claim.call)
        member.claims.clear()

    def _drop_table(self, member: Member) -> None:
        self._session.release([member.loading.future] if member.loading else [])
        self._session.release([] if member.kept is None else [member.kept])
        member.group = member.loading = member.receipt = member.kept = None
