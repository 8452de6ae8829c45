"""A driver's tracker: it reports under a lease, and asks the queue for its job's memory."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from distributed import Client, Status, Worker

from distrf.cluster import dask_internals, tasks, worker_memory
from distrf.cluster.job_state import JobState
from distrf.cluster.session import Errand, Session
from distrf.cluster.tracking import Tracker
from distrf.engines.engine import Shard
from distrf.errors import ClusterError, DeviceError, MemoryLimitError
from distrf.training import budget
from distrf.training.plan import Plan
from distrf.training.settings import Resources
from distrf.workflows.plain import plain

ANSWER_SECONDS = 120.0
LEAF_BYTES = 16  # of a leaf and a split; quantiles take as much again for each row
MARGIN = 1.25  # over the forest that the first trees point to


class Assignment(NamedTuple):
    """What the scheduler gives a driver."""

    job_id: str
    lease: str
    spec: str
    room: float  # the most memory that any worker has for fits
    forest_bytes: int  # what an earlier driver of the job asked for


class MustWaitError(Exception):
    """The job's memory does not fit beside the others', so it goes back to the queue."""


class Lease(Tracker):
    _last_report_seconds = ANSWER_SECONDS  # a job whose end is not heard of runs again

    def __init__(self, client: Client, worker: Worker, assignment: Assignment) -> None:
        self.token, self._room, self._worker = assignment.lease, assignment.room, worker
        self._need = {"table": 0, "forest": assignment.forest_bytes}
        self._least_table = 0
        self._n_fits = self._n_trees = self._tree_bytes = 0
        self._has_a_limit = self._is_too_large = self._is_cut_off = False
        super().__init__(client, assignment.job_id)

    def holding(self, leases: Sequence[str]) -> set[str]:
        """Return those of the leases that hold. Raises ClusterError unless this one does."""
        held = set(self._ask("distrf_leases", leases=[self.token, *leases]) or ())
        if self.token not in held:
            raise ClusterError(f"Job {self._id} has been taken from this driver.")
        return held

    @contextlib.contextmanager
    def admitting(self, session: Session, resources: Resources, plan: Plan) -> Iterator[None]:
        """A table that seems too large for any worker takes all that each has, so it runs alone.

        It is checked before it waits, so as to fail at once if it cannot even be spread.
        """
        self._n_fits, self._n_trees, self._tree_bytes = self._n_fits + 1, 0, 0
        if self._n_fits > 1:  # a search keeps its table
            yield
            return
        estimating = session.submit("size", self._worker.address, _estimate, resources, plan)
        on_host, on_device, per_thread, device_room = session.gather([estimating])[0]
        self._least_table, self._has_a_limit = on_host, resources.max_memory is not None
        self._is_too_large = on_host > self._room or on_device > device_room
        table = on_host + per_thread * (max(session.threads().values(), default=1) - 1)
        table = max(on_host, int(min(table, self._room)))
        forest = budget.MODEL_COPIES * plan.n_trees * _largest_tree_bytes(plan)
        if table + forest > self._room:  # it is seldom that large, so let its first trees tell
            forest = forest * min(budget.FIRST_TREES, plan.n_trees) // plan.n_trees
        forest = max(forest, self._need["forest"])
        need = {"table": table, "forest": forest, "device": on_device, "device_room": device_room}
        if self._is_too_large:
            yield
            self._reserve(**need, alone=True)
        else:
            self._reserve(**need)
            yield

    def count_trees(self, plan: Plan, shard: Shard) -> None:
        n_before, self._n_trees = self._n_trees, self._n_trees + len(shard)
        self._tree_bytes += sum(tree.nbytes for tree in shard.values())
        has_time_limit = self.stop.seconds_left < math.inf
        n_expected = min(plan.n_trees, 2 * self._n_trees) if has_time_limit else plan.n_trees
        forest = budget.MODEL_COPIES * self._tree_bytes * n_expected // self._n_trees
        was_too_large = self._is_too_large
        self._is_too_large = self._least_table + forest > self._room
        if self._is_too_large and not was_too_large:
            return  # the fit is about to refuse it, and should not wait for that
        is_judged = n_before < budget.FIRST_TREES <= self._n_trees
        may_shrink = is_judged and not has_time_limit and self._news.get("kind") != "tune"
        if forest > self._need["forest"] or (may_shrink and MARGIN * forest < self._need["forest"]):
            self._reserve(forest=int(MARGIN * forest))

    def count_model(self, n_bytes: int) -> None:
        self._reserve(table=budget.MODEL_COPIES * n_bytes, forest=budget.MODEL_COPIES * n_bytes)

    def end(self, error: BaseException | None) -> None:
        """A driver that is closing or cut off says nothing, and the scheduler starts another."""
        is_closing = self._worker.status in (Status.closing, Status.closed)
        if error is not None and (is_closing or self._is_cut_off):
            self._has_ended = True
        else:
            super().end(error)

    def _outcome(self, error: BaseException | None) -> dict[str, Any]:
        if isinstance(error, MustWaitError):
            return {"state": str(JobState.QUEUED)}
        is_own_doing = self._is_too_large or self._has_a_limit
        may_fit_alone = isinstance(error, MemoryLimitError | MemoryError) and not is_own_doing
        return super()._outcome(error) | {"may_fit_alone": may_fit_alone}

    def _reserve(self, **need: int) -> None:
        self._need |= need
        if not self._ask("distrf_reserve", lease=self.token, need=self._need):
            raise MustWaitError

    async def _tell(self, news: dict[str, Any]) -> None:
        await self._call("distrf_report", lease=self.token, news=json.dumps(plain(news)))

    async def _is_cancelled(self) -> bool:
        """A driver whose lease has gone stops too."""
        held = await self._call("distrf_leases", leases=[self.token])
        return bool((held or {}).get(self.token, True))

    async def _call(self, operation: str, **arguments: Any) -> Any:
        if self._client.status != "running":
            raise ConnectionError("This driver has lost its scheduler.")
        return await dask_internals.call_handler(self._client, operation, **arguments)

    def _ask(self, operation: str, **arguments: Any) -> Any:
        async def ask() -> Any:
            await self._tell_what_is_new()  # so that the scheduler knows how far the job has come
            return await self._call(operation, **arguments)

        question = Errand(self._client, ask)
        try:
            question.outcome.exception(ANSWER_SECONDS)
            self._is_cut_off = False
            return question.result()
        except OSError as error:
            self._is_cut_off = True
            raise ClusterError(f"The scheduler does not answer. {error}") from error


def _estimate(resources: Resources, plan: Plan) -> tuple[int, int, int, int]:
    """On a worker: return `worker_memory.estimate`, and the size of the GPU if it uses one."""
    try:
        with tasks.worker_engine(resources) as engine:
            on_host, on_device, per_thread = worker_memory.estimate(plan, engine)
    except DeviceError:  # other workers may have a GPU
        return budget.table_bytes(plan, plan.n_groups), 0, 0, 0
    if not on_device:
        return on_host, 0, per_thread, 0
    import cupy

    return on_host, on_device, per_thread, int(cupy.cuda.Device().mem_info[1])


def _largest_tree_bytes(plan: Plan) -> int:
    rules, n_rows = plan.rules, plan.shape(plan.n_groups).most_rows
    by_rows, by_depth = n_rows // rules.min_leaf_rows + 1, 1 << min(rules.max_depth, 32)
    n_leaves = min(by_rows, by_depth, plan.pruning.max_leaves or by_rows)
    return n_leaves * (LEAF_BYTES + 4 * rules.width) + LEAF_BYTES * n_rows * plan.quantiles
