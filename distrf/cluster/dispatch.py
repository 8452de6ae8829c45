"""Deal work on a table to the workers, from the client.

Each worker gets one table task and a few claims at a time, all pinned to it. Left to Dask, few
tasks all land on one worker, and a late worker gets none. Pinned tasks would wait for ever for a
worker that is gone, so the dispatcher watches who is there and deals a lost worker's items again.
"""

from __future__ import annotations

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Protocol

from distributed import Future

from distrf.cluster import tasks
from distrf.cluster.backlog import Backlog
from distrf.cluster.demand import Demand
from distrf.cluster.plugin import TableLostError
from distrf.cluster.session import Call, LostError, Session
from distrf.cluster.sharing import Shared
from distrf.cluster.tasks import Action, Order
from distrf.cluster.worker_state import FitWorker
from distrf.engines import devices
from distrf.engines.devices import NoGpuError
from distrf.errors import ClusterError, DeviceError, FitCancelledError, MemoryLimitError
from distrf.training.plan import Plan
from distrf.training.settings import Resources

STRAGGLER_SECONDS = 10.0  # after which a claim, a table or a shared value is late


class Pieces(Protocol):
    def of(self, group: int, worker: str) -> list[Future]:
        """Return the pieces that `worker` needs. Raises LostError if it is worth trying again."""


def warn_of(
    address: str, unused_gpu: str | None, fault: BaseException | None, was_usable: bool
) -> None:
    if unused_gpu:
        devices.warn_of_unused_gpu(unused_gpu, f"Worker {address}")
    if fault and (was_usable or not isinstance(fault, NoGpuError)):
        warnings.warn(f"Worker {address} was left out: {fault}", stacklevel=3)


class Dispatcher:
    """Serves one fit after another: `start` begins each, and `run` does each of its steps."""

    def __init__(self, session: Session, resources: Resources, pieces: Pieces) -> None:
        self._session, self._resources, self._pieces = session, resources, pieces
        self.workers: dict[str, FitWorker] = {}  # by address
        self.departed: list[FitWorker] = []
        self.checksums: dict[int, int] = {}  # by group
        self._gone_before: set[str] = set()  # the addresses that left before this fit began
        self._kind: tuple[Action, type] | None = None  # of the last run's work

    def start(self, plan: Shared[Plan], bin_rows: Callable[[], None], keep_tables: bool) -> None:
        """Begin a fit. `bin_rows` makes its pieces anew; with `keep_tables` they are as before."""
        for address, old in self.workers.items():
            new = self.workers[address] = FitWorker(address, old.n_threads)
            if keep_tables:
                self._hand_on_table(old, new)
            self._release_tasks(old)
        self._gone_before.update(worker.address for worker in self.departed)
        self._plan, self._bin_rows, self.departed, self.checksums = plan, bin_rows, [], {}
        self._common: Shared[Any] = plan

    def require_a_worker(self) -> None:
        """Wait until some worker says that it can train on the table. If none can, raise why."""
        with self._dealing({}) as (backlog, _):
            while not any(worker.is_probed for worker in self._usable()):
                self._update_workers(backlog)
                for worker in self._usable():
                    self._submit_probe(worker, backlog.patience)
                self._wait()
                for worker in self._usable():
                    with self._recovering(worker, backlog):
                        self._collect(worker, {})

    def run(
        self, action: Action, common: Shared[Any], items: Mapping[int, Sequence[Any]]
    ) -> Generator[tuple[FitWorker, dict[Any, Any]], None, None]:
        """Have `action` done to each group's items, and yield each item's result once."""
        if items and (kind := (action, type(common.value))) != self._kind:
            self._kind = kind
            for worker in self.workers.values():
                worker.forget_pace()
        self._common, pace = common, 0.0
        with self._dealing(items) as (backlog, demand):
            while backlog.unfinished:
                self._update_workers(backlog)
                self._replace_frozen_pieces(backlog)
                for worker in (usable := self._usable()):
                    backlog.deal(worker, usable)
                    with self._recovering(worker, backlog):
                        self._submit(worker, action, backlog.patience)
                pace = min(filter(None, (worker.pace for worker in usable)), default=pace)
                demand.update(backlog.n_unclaimed, pace)
                self._wait()
                for worker in self._usable():
                    results: dict[Any, Any] = {}
                    with self._recovering(worker, backlog):
                        self._collect(worker, results)
                    if fresh := backlog.finish(results):
                        yield worker, fresh

    def warn(self) -> None:
        """Warn of each worker that was left out, or that did not use its GPU."""
        for worker in (*self.departed, *self.workers.values()):
            probe = worker.probe
            warn_of(worker.address, probe and probe.unused_gpu, worker.fault, probe is not None)

    @contextlib.contextmanager
    def _dealing(self, items: Mapping[int, Sequence[Any]]) -> Iterator[tuple[Backlog, Demand]]:
        # Under a time limit, one late tree would cost all those after it.
        patience = min(STRAGGLER_SECONDS, self._session.stop.seconds_left / 4)
        demand = Demand(self._session)
        self._session.note_progress()
        try:
            yield Backlog(items, patience), demand
        finally:
            demand.withdraw()
            for worker in self.workers.values():
                self._release_claims(worker)

    def _usable(self) -> list[FitWorker]:
        return [worker for worker in self.workers.values() if worker.fault is None]

    def _update_workers(self, backlog: Backlog) -> None:
        """Take back the items of workers that have left, and add those that have joined."""
        present = self._session.threads()
        for address in self.workers.keys() - present.keys():
            self.departed.append(self.workers.pop(address))
            self._reset(self.departed[-1], backlog, f"worker {address} left")
        for address in sorted(present.keys() - self.workers.keys()):
            self.workers[address] = FitWorker(address, present[address])

    def _wait(self) -> None:
        """Wait a moment. If all workers are left out, raise why, unless a better one may return."""
        faults = [worker.fault for worker in self.workers.values() if worker.fault]
        fault = None
        if faults and not self._usable():
            fault = min(faults, key=lambda fault: isinstance(fault, NoGpuError))
            if not self._has_lost_a_better_worker(fault):
                raise fault
        self._session.wait([call for worker in self._usable() for call in worker.calls], fault)

    def _has_lost_a_better_worker(self, fault: BaseException) -> bool:
        """Whether a worker has left that is not known to share the others' `fault`."""
        if isinstance(fault, MemoryLimitError):  # likely of all alike, unless one showed otherwise
            return any(worker.probe and not worker.fault for worker in self.departed)
        faulty = {worker.address for worker in self.departed if worker.fault}
        return bool(self._session.workers_seen - self._gone_before - self.workers.keys() - faulty)

    def _replace_frozen_pieces(self, backlog: Backlog) -> None:
        """Bin the rows again, if every worker that could go on is waiting for a frozen one."""
        late = [worker for worker in self._usable() if worker.seconds_loading > backlog.patience]
        frozen = self._session.frozen() if late else set()
        if not frozen or all(worker.address in frozen for worker in late):
            return
        loaded = {w.group for w in self._usable() if w.receipt and w.address not in frozen}
        if loaded.isdisjoint(backlog.unfinished.values()) and self._session.avoid_frozen():
            for worker in self._usable():
                self._reset(worker, backlog, None)
            self._bin_rows()

    def _submit_probe(self, worker: FitWorker, patience: float) -> None:
        if worker.probing is None and (plan := self._plan.copy_on(worker.address, patience)):
            worker.probing = self._call(worker, "probe", tasks.probe, self._resources, plan)

    def _submit(self, worker: FitWorker, action: Action, patience: float) -> None:
        """Submit the worker's next tasks: its probe, or else its table and its new claims."""
        self._submit_probe(worker, patience)
        for claim in worker.claims if worker.is_probed else ():
            if claim.call is not None:
                continue
            if worker.loading is None or worker.group != claim.group:
                self._submit_table(worker, claim.group, patience)
            common = self._common.copy_on(worker.address, patience)
            if common is None or worker.loading is None or worker.group != claim.group:
                return
            order = Order(
                action, tuple(claim.items), self._resources, self._session.stop.seconds_left
            )
            work, name = functools.partial(tasks.work, order), action.__name__.replace("_", "-")
            claim.call = self._call(worker, name, work, worker.loading.future, common)

    def _submit_table(self, worker: FitWorker, group: int, patience: float) -> None:
        if (plan := self._plan.copy_on(worker.address, patience)) is None:
            return
        if worker.earlier_table is not None and worker.group == group:
            arguments = [self._resources, plan, worker.earlier_table]
            worker.loading = self._call(worker, "reuse", tasks.reuse_table, *arguments)
        else:
            self._release_table(worker)
            arguments = [self._resources, plan, *self._pieces.of(group, worker.address)]
            worker.loading = self._call(worker, "table", tasks.load_table, *arguments)
        worker.group, worker.loading_since = group, time.monotonic()

    def _call(
        self, worker: FitWorker, name: str, function: Callable[..., Any], *arguments: Any
    ) -> Call:
        return Call(self._session.submit(name, worker.address, function, *arguments))

    def _collect(self, worker: FitWorker, results: dict[Any, Any]) -> None:
        """Read the worker's finished tasks, and add its items' results to `results`."""
        if not worker.is_probed and worker.probing and worker.probing.done():
            if isinstance(answer := worker.probing.result(), MemoryLimitError):
                raise answer
            worker.probe, worker.is_probed = answer, True
            self._session.note_progress()
        if worker.receipt is None and worker.loading and worker.loading.done():
            self._accept_table(worker, worker.loading.result())
        for claim in list(worker.claims) if worker.receipt else ():
            if claim.call and claim.call.done():
                outcome = claim.call.result()
                results |= outcome.results
                worker.learn(outcome)
                worker.claims.remove(claim)
                self._session.release([claim.call.future])
                self._session.note_progress()

    def _accept_table(self, worker: FitWorker, receipt: tasks.Receipt) -> None:
        assert worker.group is not None
        if self.checksums.setdefault(worker.group, receipt.checksum) != receipt.checksum:
            raise ClusterError(
                f"Worker {worker.address} has built another table than the others from the same "
                "pieces. Check that all run the same version of distrf."
            )
        worker.receipt, worker.n_rows = receipt, receipt.n_rows
        worker.peak_bytes = max(worker.peak_bytes, receipt.peak_bytes)
        self._session.note_progress()

    def _hand_on_table(self, old: FitWorker, new: FitWorker) -> None:
        """Move a worker's table and probe from its record of the last fit to that of the next."""
        if old.earlier_table is None and old.loading and old.group in self.checksums:
            new.earlier_table, old.loading = old.loading.future, None
        elif old.receipt or old.loading is None:  # else a task may still be changing its rates
            new.earlier_table, old.earlier_table = old.earlier_table, None
        if new.earlier_table is not None:
            new.group, new.probe, new.is_probed = old.group, old.probe, True
            new.probing, old.probing = old.probing, None

    @contextlib.contextmanager
    def _recovering(self, worker: FitWorker, backlog: Backlog) -> Iterator[None]:
        """Deal a worker's items again if they are lost, and leave it out if it cannot train."""
        try:
            yield
        except (LostError, TableLostError, FitCancelledError) as error:
            self._reset(worker, backlog, f"a task was lost ({error})")
        except (DeviceError, MemoryLimitError) as error:
            worker.fault = error
            self._reset(worker, backlog, None)

    def _reset(self, worker: FitWorker, backlog: Backlog, cause: str | None) -> None:
        for claim in worker.claims:
            backlog.give_back(claim, cause)
        self._release_tasks(worker)

    def _release_tasks(self, worker: FitWorker) -> None:
        self._release_claims(worker)
        self._release_table(worker)
        # A worker that has come back at its old address is a new process, and must be probed again.
        self._session.release([worker.probing.future] if worker.probing else [])
        worker.probing, worker.is_probed = None, False
        self._plan.release_copy(worker.address)
        self._common.release_copy(worker.address)

    def _release_claims(self, worker: FitWorker) -> None:
        self._session.release(claim.call.future for claim in worker.claims if claim.call)
        worker.claims.clear()

    def _release_table(self, worker: FitWorker) -> None:
        self._session.release([worker.loading.future] if worker.loading else [])
        self._session.release([] if worker.earlier_table is None else [worker.earlier_table])
        worker.group = worker.loading = worker.receipt = worker.earlier_table = None
