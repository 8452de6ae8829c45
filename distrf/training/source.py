"""Where a fit's partitions come from."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.host import cpu_count
from distrf.table.adapters import Features
from distrf.table.partition import Partition

RUN_ROWS = (
    1 << 18
)  # the fewest of a frame in memory that one thread converts; four times is the most

Result = TypeVar("Result")
# Returns a partition. Its argument holds the results of other Dask tasks, if it needs any.
Reader: TypeAlias = Callable[[Mapping[Any, Any]], Partition]


@dataclass(eq=False)
class Source:
    """Partitions. Any process can read a lazy source's, and each read may give other rows."""

    template: Features  # has the table's columns, with or without rows
    n_outputs: int
    target_names: tuple[str, ...] | None
    is_lazy: bool
    lengths: list[int] | None
    _readers: Sequence[Reader] = ()
    allows_threads: bool = True  # else its partitions are read one by one

    def readers(self) -> Sequence[Reader]:
        return self._readers

    @property
    def supply(self) -> Callable[..., None] | None:
        """What a `Bundle` calls to compute the readers' inputs in this process, if any."""
        return None

    def learn(self, lengths: Sequence[tuple[int, ...]]) -> bool:
        """Take what `Bundle.count` found, and say whether the readers stay as they were."""
        raise NotImplementedError


def memory_source(partition: Partition, target_names: tuple[str, ...] | None = None) -> Source:
    """A long frame that needs converting is cut into runs, which threads share."""
    bounds = [*_run_starts(partition.features), partition.n_rows]
    runs = [slice(*pair) for pair in itertools.pairwise(bounds)]
    readers = [functools.partial(_run, partition, run if len(runs) > 1 else None) for run in runs]
    lengths = [run.stop - run.start for run in runs]
    return Source(partition.features, len(partition.targets), target_names, False, lengths, readers)


def _run_starts(features: Features) -> Sequence[int]:
    n_rows = features.shape[0]
    if n_rows < 2 * RUN_ROWS or not isinstance(features, pd.DataFrame | pa.Table):
        return [0]
    if isinstance(features, pd.DataFrame):
        if all(isinstance(own, np.dtype) and own.kind in "biuf" for own in set(features.dtypes)):
            return [0]
    elif features.column(0).num_chunks * RUN_ROWS <= n_rows:  # a run within a chunk is not copied
        chunks = spans_of([len(chunk) for chunk in features.column(0).chunks])
        return [start for chunk in chunks for start in chunk[:: 4 * RUN_ROWS]]
    n_runs = min(n_rows // RUN_ROWS, cpu_count() * -(-n_rows // (4 * RUN_ROWS * cpu_count())))
    return [n_rows * at // n_runs for at in range(n_runs)]


def _run(partition: Partition, rows: slice | None, _inputs: Mapping[Any, Any]) -> Partition:
    return partition if rows is None else partition.run(rows)


def spans_of(counts: Sequence[int]) -> list[range]:
    """Return the global rows of each partition."""
    return [range(*pair) for pair in itertools.pairwise(itertools.accumulate(counts, initial=0))]
