"""Run one partition's Dask tasks, and put its rows of X, y and the weights side by side."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distrf.cluster.dask_internals.subgraphs import Subgraph
from distrf.table.adapters import in_order_of, other_index, rows_of, shape_of
from distrf.table.arrays import namespace
from distrf.table.partition import Partition, as_partition

NAMES = ("X", "y", "sample_weight")


@dataclass(frozen=True, eq=False)
class Rows:
    """Where one partition's rows of X, y or the weights are: in some tasks' results, or `given`."""

    keys: tuple[Hashable, ...]
    select: Any = None  # the column, or columns, to take from each result
    columns: list[Any] | None = None  # that each result should have
    run: slice | None = None  # of the results, laid end to end
    given: Any = None
    by_position: bool = False  # their index is not to be compared with X's

    def take(self, results: Mapping[Any, Any], name: str) -> tuple[Any, Any]:
        """Return the rows, and their index if it is to be compared."""
        blocks = [results[key] for key in self.keys] or [self.given]
        if self.select is not None:
            blocks = [block[self.select] for block in blocks]
        containers = [in_order_of(self.columns, block, name) for block in blocks]
        if self.run is None:
            return containers[0], None if self.by_position else index_of(blocks[0])
        containers = [own for own in containers if shape_of(own)[0]] or containers[:1]
        rows = rows_of(_joined(containers), self.run)
        return rows, None if all(map(only_counts_rows, containers)) else index_of(rows)


@dataclass(frozen=True, eq=False)
class GraphReader:
    subgraph: Subgraph
    parts: tuple[Rows, ...]
    is_whole: bool  # else it has a block of only one of them, to be counted

    @property
    def needs(self) -> tuple[Hashable, ...]:
        """The keys of the results that it is called with."""
        return self.subgraph.needs

    def __call__(self, inputs: Mapping[Any, Any]) -> Partition:
        return self._assemble(self.subgraph.run(inputs))

    def measure(
        self, inputs: Mapping[Any, Any]
    ) -> tuple[tuple[int, ...], Callable[[], Partition] | None]:
        """Return each part's length and, if they make a partition, a way to assemble it."""
        results = self.subgraph.run(inputs)
        lengths = tuple(int(results[part.keys[0]].shape[0]) for part in self.parts)
        is_paired = self.is_whole and len(set(lengths)) == 1
        return lengths, functools.partial(self._assemble, results) if is_paired else None

    def _assemble(self, results: Mapping[Any, Any]) -> Partition:
        taken = [part.take(results, name) for part, name in zip(self.parts, NAMES, strict=False)]
        own = taken[0][1]
        for (_, index), name in zip(taken[1:], NAMES[1:], strict=False):
            are_alike = own is not None and index is not None and len(own) == len(index)
            if are_alike and not own.equals(index):
                raise other_index(name)
        return as_partition(*(rows for rows, _ in taken))


def index_of(block: Any) -> pd.Index | None:
    """Return a pandas or a cuDF object's index, as pandas has it."""
    index: Any = getattr(block, "index", None)
    index = index.to_pandas() if hasattr(index, "to_pandas") else index
    return index if isinstance(index, pd.Index) else None


def only_counts_rows(data: Any) -> bool:
    """Whether an index is a run of numbers, and so says no more than the rows' positions do."""
    index = index_of(data)
    return index is not None and index.dtype.kind in "iu" and bool((np.diff(index) == 1).all())


def _joined(containers: list[Any]) -> Any:
    first = containers[0]
    if len(containers) == 1:
        return first
    if isinstance(first, pa.Table):
        return pa.concat_tables(containers, promote_options="permissive")
    if isinstance(first, pa.ChunkedArray):
        return _joined([pa.table({"values": own}) for own in containers])["values"]
    if isinstance(first, pd.DataFrame | pd.Series):
        return pd.concat(containers)
    return namespace(first).concatenate(containers)
