"""Which workers hold a spread table, and waiting for their tasks while they come and go."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from distributed import Future

from distrf.cluster import dispatch
from distrf.cluster.bundles import most_on_a_host
from distrf.cluster.plugin import TableLostError
from distrf.cluster.session import Call, LostError, Session
from distrf.cluster.sharing import Shared
from distrf.cluster.spreading import share_tasks
from distrf.cluster.spreading.share_tasks import Access, HolderError, Opened
from distrf.engines.devices import NoGpuError
from distrf.errors import FitCancelledError
from distrf.training.plan import Plan
from distrf.training.settings import Resources
from distrf.training.streaming.sizes import Sizes


@dataclass(eq=False)
class Holder:
    address: str
    opening: Future | None = None  # whose key keeps the share
    opened: Opened | None = None  # the last answer
    is_ready: bool = False  # for this fit
    lots: dict[int, int] = field(default_factory=dict)  # their rows
    placement: str = "host"
    rows_per_second: float = 0.0  # at which it finishes subtrees; 0 until that has been timed
    peak_bytes: int = 0
    fault: BaseException | None = None  # why it is left out

    @property
    def sizes(self) -> Sizes:
        assert self.opened is not None
        return self.opened.sizes

    @property
    def n_rows(self) -> int:
        return sum(self.lots.values())


class Roster:
    """Tasks are pinned to holders, and would wait for ever for one that is gone.

    So every wait here watches who is there, and raises LostError once it has dropped a holder.
    """

    def __init__(self, session: Session, resources: Resources) -> None:
        self.session, self._resources = session, resources
        self.present: dict[str, Holder] = {}
        self.departed: list[Holder] = []
        self._frozen: set[str] = set()

    @property
    def ready(self) -> list[Holder]:
        return [holder for holder in self.present.values() if holder.is_ready]

    def start(self) -> None:
        """Begin a fit. The shares stay, and each worker is asked again whether it can take part."""
        self.departed = []
        for holder in self.present.values():
            holder.is_ready, holder.fault, holder.peak_bytes = False, None, 0

    def update(self, plan: Shared[Plan], table_bytes: int) -> None:
        """Prepare the workers that have joined. Wait for one if none is ready, or raise why not."""
        while True:
            self._drop_absent(self._frozen and self.session.frozen())
            for address in sorted(self.session.threads().keys() - self._frozen):
                self.present.setdefault(address, Holder(address))
            usable = [holder for holder in self.present.values() if not holder.fault]
            if fresh := [holder for holder in usable if not holder.is_ready]:
                self._prepare(fresh, plan, table_bytes // len(usable))
            if self.ready:
                return
            faults = [holder.fault for holder in self.present.values() if holder.fault]
            fault = min(faults, key=lambda own: isinstance(own, NoGpuError), default=None)
            if fault and not any(holder.opened and not holder.fault for holder in self.departed):
                raise fault
            self.session.wait([], fault)

    def access(self, holder: Holder) -> Access:
        assert holder.opening is not None
        seconds_left = self.session.stop.seconds_left
        return Access(holder.opening.key, self._resources, tuple(holder.lots), seconds_left)

    def submit(
        self, name: str, holder: Holder, call: Callable[..., Any], *inputs: Future
    ) -> Future:
        return self.session.submit(name, holder.address, call, *inputs)

    def copy_on(self, holder: Holder, value: Shared[Any]) -> Future:
        started = time.monotonic()
        while (copy := value.copy_on(holder.address, dispatch.STRAGGLER_SECONDS)) is None:
            self._wait([], started)
        return copy

    def results(self, futures: Mapping[Holder, Future]) -> dict[Holder, Any]:
        """Wait for tasks, and release them."""
        calls, started = {holder: Call(own) for holder, own in futures.items()}, time.monotonic()
        found: dict[Holder, Any] = {}
        try:
            while waiting := {holder: calls[holder] for holder in calls.keys() - found.keys()}:
                self._wait(waiting.values(), started)
                found |= {holder: own.result() for holder, own in waiting.items() if own.done()}
        except HolderError as error:
            self.blame(error)
            raise LostError(str(error.args[1]) or "a share was lost") from None
        except FitCancelledError:
            self.session.stop.check()
            raise LostError("a task was cancelled") from None
        finally:
            self.session.release(futures.values())
        self.session.note_progress()
        return {holder: found[holder] for holder in futures}

    def blame(self, error: HolderError) -> None:
        """Forget a worker's share, and leave the worker out unless it only lost that."""
        address, cause = error.args
        if holder := self.present.get(address):
            self.close(holder)
            holder.fault = None if isinstance(cause, TableLostError) else cause

    def close(self, holder: Holder) -> None:
        self.session.release([holder.opening] if holder.opening else [])
        holder.opening, holder.is_ready, holder.lots, holder.placement = None, False, {}, "host"

    def _prepare(self, fresh: list[Holder], plan: Shared[Plan], n_bytes: int) -> None:
        futures, n_neighbours = {}, most_on_a_host(self.present)
        try:
            for holder in fresh:
                if holder.opening is None:
                    added = self.submit("plugin", holder, share_tasks.add_plugin)
                    opening = functools.partial(share_tasks.open_share, self._resources)
                    holder.opening = self.submit("share", holder, opening, added)
                    self.session.release([added])
                expected = 0 if holder.lots else n_bytes, n_neighbours
                call = functools.partial(share_tasks.prepare, self.access(holder), *expected)
                inputs = self.copy_on(holder, plan), holder.opening
                futures[holder] = self.submit("prepare", holder, call, *inputs)
            for holder in fresh:
                try:
                    holder.opened = self.results({holder: futures[holder]})[holder]
                    holder.is_ready = True
                except LostError:
                    if holder.fault is None:
                        raise
        finally:
            self.session.release(futures.values())

    def _wait(self, calls: Iterable[Call], started: float) -> None:
        self.session.wait(list(calls))
        is_late = time.monotonic() - started > dispatch.STRAGGLER_SECONDS
        if is_late or self._frozen:
            self.session.avoid_frozen()
        if gone := self._drop_absent((is_late or self._frozen) and self.session.frozen()):
            raise LostError(f"worker {gone[0]} left")

    def _drop_absent(self, frozen: Any) -> list[str]:
        """Take the frozen workers for gone too, until they thaw."""
        self._frozen = set(frozen or ())
        gone = sorted(self.present.keys() - (self.session.threads().keys() - self._frozen))
        for holder in map(self.present.pop, gone):
            self.session.release([holder.opening] if holder.opening else [])
            self.departed.append(holder)
        return gone
