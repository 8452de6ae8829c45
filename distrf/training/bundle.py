"""A bundle: the partitions that one process reads together, and keeps while there is room."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from distrf.engines.arena import free_host_bytes, kept_rows
from distrf.table.arrays import Each, in_turn
from distrf.table.partition import Partition
from distrf.training.source import Reader, Source
from distrf.training.threads import Threads

MOST_CACHE_BYTES = 4 << 30

# Takes a partition's index, the partition, and the threads that it may use.
Step: TypeAlias = Callable[[int, Partition, Each], Any]


def cache_bytes(max_memory: int | None) -> int:
    """How much of the rows that it has read this process may keep, for all its fits together."""
    return min(MOST_CACHE_BYTES, free_host_bytes() // 4, max_memory or MOST_CACHE_BYTES)


@dataclass(eq=False)
class Bundle:
    """Partitions are numbered as in their source."""

    readers: Mapping[int, Reader]
    is_lazy: bool = True
    # Computes what some readers need, and calls back with each one's index and inputs.
    supply: Callable[..., None] | None = None
    inputs: Mapping[Any, Any] = field(default_factory=dict)  # or those inputs, if they are at hand
    kept: dict[int, Partition] = field(default_factory=dict)
    reads: collections.Counter[int] = field(default_factory=collections.Counter)

    @classmethod
    def of(cls, source: Source) -> Bundle:
        return cls(dict(enumerate(source.readers())), source.is_lazy, source.supply)

    def count(self, threads: Threads, cache_bytes: int) -> dict[int, tuple[int, ...]]:
        """Return the lengths of each reader's X, y and weights, and keep what there is room for."""
        lengths: dict[int, tuple[int, ...]] = {}

        def count(index: int, inputs: Mapping[Any, Any], each: Each) -> tuple[int, Any]:
            self.reads[index] += 1
            own, assemble = self.readers[index].measure(inputs)  # type: ignore[attr-defined]
            if assemble is None or kept_rows.n_bytes >= cache_bytes:
                return 0, own
            try:
                partition = assemble().converted(each)
            except (TypeError, ValueError):  # the survey raises it, if the rows do belong together
                return 0, own
            self._keep(index, partition, cache_bytes)
            return partition.nbytes, own

        self._run(count, lengths.__setitem__, threads, in_turn)
        return lengths

    def visit(
        self,
        prepare: Step,
        finish: Callable[[int, Any], None],
        threads: Threads,
        each: Each = in_turn,
        cache_bytes: int = 0,
    ) -> None:
        """Call `prepare` for each partition on some thread, and `finish` with its result on this.

        They may come in any order. With no `cache_bytes`, a kept partition is let go once visited.
        `each` lends its threads to a partition that is read by itself.
        """

        def read(index: int, inputs: Mapping[Any, Any], each: Each) -> tuple[int, Any]:
            partition = self.kept.get(index) if cache_bytes else self.kept.pop(index, None)
            if partition is None:
                self.reads[index] += 1
                partition = self.readers[index](inputs).converted(each)
                self._keep(index, partition, cache_bytes)
            return partition.nbytes, prepare(index, partition, each)

        self._run(read, finish, threads, each)

    def _keep(self, index: int, partition: Partition, cache_bytes: int) -> None:
        if not self.is_lazy:  # its rows are in memory anyway
            is_kept = cache_bytes > 0
        else:
            is_own = not self.inputs  # else it may be a view of a result that Dask holds
            is_kept = not partition.is_on_device and kept_rows.admit(
                partition, partition.nbytes, is_own, cache_bytes
            )
        if is_kept:
            self.kept[index] = partition

    def _run(
        self,
        work: Callable[[int, Mapping[Any, Any], Each], tuple[int, Any]],
        finish: Callable[[int, Any], None],
        threads: Threads,
        each: Each,
    ) -> None:
        """`work` returns the bytes that it held, and a result for `finish`."""
        supplied = [at for at in self.readers if self.supply and at not in self.kept]
        own = [at for at in self.readers if not self.supply or at in self.kept]
        inner = each if len(own) == 1 or threads.count == 1 else in_turn
        results = threads.ahead(
            lambda at: work(at, self.inputs, inner), own, lambda found: found[0]
        )
        with contextlib.closing(results):
            for index in own:
                finish(index, next(results)[1])

        def use(index: int, inputs: Mapping[Any, Any]) -> None:
            finish(index, work(index, inputs, each)[1])

        if self.supply and supplied:
            self.supply({at: self.readers[at] for at in supplied}, use, threads.check)
