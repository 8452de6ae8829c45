"""Dask collections as partitions whose rows of X, y and the weights belong together."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from distrf.cluster import dask_internals
from distrf.cluster.dask_internals.subgraphs import Graph, annotated_keys
from distrf.cluster.graphs import task
from distrf.cluster.pairing import NAMES, GraphReader, Rows, only_counts_rows
from distrf.table.adapters import (
    as_container,
    as_features,
    is_lazy,
    rows_of,
    shape_of,
    target_names,
)
from distrf.training.source import Source, spans_of

ONE_THREAD = "sync", "synchronous", "single-threaded"  # Dask's names for that scheduler


def by_rows(array: da.Array) -> da.Array:
    """Give an array one chunk across its columns."""
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def template_of(X: Any) -> Any:
    """Return features with no rows and the columns of a Dask collection."""
    if not isinstance(X, da.Array):
        return as_features(dask_internals.empty_like(X))
    if X.ndim == 2 and np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns; call X.compute_chunk_sizes().")
    return as_features(np.empty((0, *X.shape[1:]), X.dtype))


def declared_columns(data: Any) -> list[Any] | None:
    return list(data.columns) if isinstance(data, dd.DataFrame) else None


def is_on_host(data: Any) -> bool:
    library = type(dask_internals.empty_like(data)).__module__.partition(".")[0]
    return library not in ("cudf", "cupy")


@dataclass
class _Blocks:
    """One of X, y and the weights, in Dask's own blocks or whole in memory."""

    delayed: list[Delayed]
    lengths: list[int] | None
    whole: Any = None
    select: Any = None  # the column, or columns, to take from each block
    columns: list[Any] | None = None  # that each block should have


class DaskSource(Source):
    """X is a Dask collection; y and the weights may be too, and may be cut differently.

    Each partition's own tasks go into its reader, so that one Dask task can run several readers on
    threads. Where partitions share tasks, as in a shuffle, Dask runs them all, and the source
    `is_entangled`.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        template = template_of(X)
        given = [X, y] if sample_weight is None else [X, y, sample_weight]
        given = [data if is_lazy(data) else as_container(data) for data in given]
        ndim = given[1].ndim if is_lazy(y) else len(shape_of(given[1]))
        if ndim not in (1, 2):
            raise ValueError(f"y must have one or two dimensions, not {ndim}.")
        n_outputs = 1 if ndim == 1 else int(given[1].shape[1])
        names = target_names(dask_internals.empty_like(y) if is_lazy(y) else given[1])
        super().__init__(template, n_outputs, names, True, None)
        on_host = all(
            is_on_host(data) for data in given if is_lazy(data)
        )  # else it takes GPU memory
        self.allows_threads = on_host and dask.config.get("scheduler", None) not in ONE_THREAD
        _require_one_order(given)
        self._blocks = _select_together(given) or [*map(_blocks_of, _optimize_arrays(given))]
        self._graph = Graph([own.delayed[0].dask for own in self._blocks if own.delayed])
        # Each reader's blocks, as the places of their lengths, until all lengths are known.
        self._counted: list[list[tuple[int, int]]] = []
        if all(own.lengths is not None for own in self._blocks):
            self._align()
        else:
            self._prepare_to_count()

    def learn(self, lengths: Sequence[tuple[int, ...]]) -> bool:
        found = {
            place: length
            for places, own in zip(self._counted, lengths, strict=True)
            for place, length in zip(places, own, strict=True)
        }
        for part, blocks in enumerate(self._blocks):
            blocks.lengths = blocks.lengths or [
                found[part, at] for at in range(len(blocks.delayed))
            ]
        if self._may_pair() and all(own.lengths == self._blocks[0].lengths for own in self._blocks):
            self.lengths = self._blocks[0].lengths
            return True
        self._align()
        return False

    @property
    def supply(self) -> Callable[..., None] | None:
        return self._compute_here if any(reader.needs for reader in self.readers()) else None

    def readers(self) -> Sequence[GraphReader]:
        return self._own_readers

    def input(self, key: Hashable) -> Delayed:
        """Return one of the results that a reader needs."""
        return self._graph.delayed(key)

    def _may_pair(self) -> bool:
        return len({len(own.delayed) for own in self._blocks}) == 1

    def _prepare_to_count(self) -> None:
        """Blocks that may belong together are read together, so that they need no second read."""
        blocks, is_paired = self._blocks, self._may_pair()
        places = [
            [(part, at) for at in range(len(own.delayed))]
            for part, own in enumerate(blocks)
            if is_paired or own.lengths is None
        ]
        flat = [[place] for own in places for place in own]
        self._counted = [*map(list, zip(*places, strict=True))] if is_paired else flat
        rows = [[_whole_block(blocks[part], at) for part, at in own] for own in self._counted]
        self._make_readers(rows, is_paired)

    def _align(self) -> None:
        counts = self.lengths = self._blocks[0].lengths or []
        parts = [
            _cut_like(own, counts, name) for own, name in zip(self._blocks, NAMES, strict=False)
        ]
        self._make_readers([*map(list, zip(*parts, strict=True))], True)

    def _make_readers(self, rows: list[list[Rows]], is_whole: bool) -> None:
        outputs = [[key for part in own for key in part.keys] for own in rows]
        subgraphs, self.is_entangled = self._graph.split(outputs)
        self._own_readers = [
            GraphReader(subgraph, tuple(own), is_whole)
            for subgraph, own in zip(subgraphs, rows, strict=True)
        ]

    def _compute_here(
        self,
        readers: Mapping[int, GraphReader],
        use: Callable[..., None],
        check: Callable[[], None],
    ) -> None:
        """Compute in this thread, which holds one partition at a time where the graph allows."""

        def call(index: int, *inputs: Any) -> None:
            use(index, dict(zip(readers[index].needs, inputs, strict=True)))

        needs = {index: [*map(self.input, reader.needs)] for index, reader in readers.items()}
        tasks = [task(functools.partial(call, index), "read", *own) for index, own in needs.items()]
        before_each = (None, None, lambda *_: check(), None, None)
        dask.compute(*tasks, scheduler="synchronous", callbacks=[before_each])


def _require_one_order(given: list[Any]) -> None:
    """Refuse an array taken from a frame whose rows Dask shuffles or samples for it alone."""
    reorderings = [
        dask_internals.reordering_tasks(data) if isinstance(data, da.Array) else set()
        for data in given
    ]
    if any(own != reorderings[0] for own in reorderings):
        raise ValueError(
            "X and y come from a frame that is merged, sorted, shuffled or sampled, and Dask "
            "orders its rows differently for each array that is taken from it. Pass the frame's "
            "columns as they are, or persist() the frame first."
        )


def _optimize_arrays(given: list[Any]) -> list[Any]:
    """Optimize the arrays as one, so that what they share is still computed once."""
    arrays = [by_rows(data) for data in given if isinstance(data, da.Array)]
    is_annotated = any(annotated_keys(own.dask) for own in arrays)  # optimizing would drop them
    ready = iter(arrays if is_annotated else dask.optimize(*arrays))
    return [next(ready) if isinstance(data, da.Array) else data for data in given]


def _blocks_of(data: Any) -> _Blocks:
    """Frames stay unoptimized: optimizing X and y apart can merge their files differently."""
    if isinstance(data, da.Array):
        lengths = None if np.isnan(data.chunks[0]).any() else list(data.chunks[0])
        return _Blocks(list(data.to_delayed(optimize_graph=False).ravel()), lengths)
    if is_lazy(data):
        return _Blocks(data.to_delayed(optimize_graph=False), None, columns=declared_columns(data))
    if shape_of(data) == ():
        raise ValueError("With a Dask X, sample_weight needs a value for each row.")
    return _Blocks([], [shape_of(data)[0]], data)


def _select_together(given: list[Any]) -> list[_Blocks] | None:
    """Where all are columns of one frame, read them as one, and so only the columns in use."""
    if (frame := dask_internals.common_frame(given)) is None:
        return None
    columns = [data.name if isinstance(data, dd.Series) else list(data.columns) for data in given]
    used = pd.unique(
        pd.Series([c for part in columns for c in (part if isinstance(part, list) else [part])])
    )
    delayed = frame[list(used)].to_delayed()
    return [_Blocks(delayed, None, select=part) for part in columns]


def _whole_block(blocks: _Blocks, at: int) -> Rows:
    return Rows((blocks.delayed[at].key,), blocks.select, blocks.columns)


def _cut_like(blocks: _Blocks, counts: list[int], name: str) -> list[Rows]:
    """Return the rows that go with each partition of X."""
    lengths = blocks.lengths or []
    if sum(lengths) != sum(counts):
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {sum(counts)} and "
            f"{sum(lengths)} rows."
        )
    if not blocks.delayed:
        by_position = only_counts_rows(blocks.whole)
        runs = [rows_of(blocks.whole, slice(own.start, own.stop)) for own in spans_of(counts)]
        return [Rows((), given=run, by_position=by_position) for run in runs]
    if lengths == counts:
        return [_whole_block(blocks, at) for at in range(len(counts))]
    starts, cut = [span.start for span in spans_of(lengths)], []
    for span in spans_of(counts):
        first = bisect.bisect_right(starts, span.start) - 1
        stop = max(first + 1, bisect.bisect_left(starts, span.stop))
        keys = tuple(own.key for own in blocks.delayed[first:stop])
        run = slice(span.start - starts[first], span.stop - starts[first])
        cut.append(Rows(keys, blocks.select, blocks.columns, run))
    return cut
