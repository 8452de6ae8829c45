"""Dask collections as partitions whose rows of X, y and the weights belong together."""

from __future__ import annotations

import bisect
import functools
import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from distributed import Future

from distrf.cluster import dask_internals
from distrf.engines.stop import Stop
from distrf.table.adapters import (
    Features,
    as_container,
    as_features,
    as_partition,
    is_lazy,
    other_index,
    target_names,
)
from distrf.table.arrays import namespace
from distrf.training.source import Reader, ReaderSource, Result, Source, spans_of

Compute = Callable[[list[Delayed]], list[Any]]

_NAMES = ("X", "y", "sample_weight")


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


def shared(value: object, name: str) -> Delayed:
    """Wrap a value as a task of its own, so that each worker fetches and unpickles it once."""
    return dask.delayed(value, name=f"distrf-{name}-{uuid.uuid4().hex}", traverse=False)


def compute_here(tasks: list[Delayed], stop: Stop | None = None) -> list[Any]:
    """Compute in this thread, which holds one partition at a time where the graph allows."""
    before_each = (None, None, lambda *_: stop.check() if stop else None, None, None)
    return list(dask.compute(*tasks, scheduler="synchronous", callbacks=[before_each]))


@dataclass
class _Parts:
    """One of X, y and the weights, in pieces."""

    pieces: list[Any]  # delayed, or a lone container in memory
    lengths: list[int] | None


@dataclass(eq=False)
class DaskSource:
    """Partitions that Dask tasks compute."""

    template: Features
    n_outputs: int
    target_names: tuple[str, ...] | None
    _parts: list[_Parts]
    partitions: list[Any] = field(default_factory=list)

    is_lazy: ClassVar[bool] = True

    @classmethod
    def of_collections(cls, X: Any, y: Any, sample_weight: Any) -> DaskSource:
        """X is a Dask collection; y and the weights may be too, and may be cut differently."""
        template = template_of(X)
        given = [X, y] if sample_weight is None else [X, y, sample_weight]
        given = [data if is_lazy(data) else as_container(data) for data in given]
        if given[1].ndim not in (1, 2):
            raise ValueError(f"y must have one or two dimensions, not {given[1].ndim}.")
        n_outputs = 1 if given[1].ndim == 1 else int(given[1].shape[1])
        _require_one_order(given)
        parts = _select_together(given) or [*map(_parts_of, _optimize_arrays(given))]
        names = target_names(dask_internals.empty_like(y) if is_lazy(y) else given[1])
        return cls(template, n_outputs, names, parts)

    def count(self, stop: Stop) -> list[int]:
        return self.count_with(functools.partial(compute_here, stop=stop))

    def count_with(self, compute: Compute) -> list[int]:
        unknown = [parts for parts in self._parts if parts.lengths is None]
        tasks = [task(_length, "count", piece) for parts in unknown for piece in parts.pieces]
        lengths = iter(compute(tasks) if tasks else [])
        for parts in unknown:
            parts.lengths = [next(lengths) for _ in parts.pieces]
        counts = self._parts[0].lengths or []
        aligned = [
            _cut_like(parts, counts, name) for parts, name in zip(self._parts, _NAMES, strict=False)
        ]
        self.partitions = [list(pieces) for pieces in zip(*aligned, strict=True)]
        return counts

    def map(
        self, step: Callable[..., Result], common: Any, specifics: Sequence[Any]
    ) -> list[Result]:
        return compute_here(partition_tasks(self, step, "step", common, specifics))


def partition_tasks(
    source: Source, step: Callable[..., Any], name: str, common: Any, specifics: Sequence[Any]
) -> list[Delayed]:
    """Return tasks that each read one partition of a lazy source, and take the step on it."""
    argument = common if isinstance(common, Future) else shared(common, f"{name}-settings")
    if isinstance(source, ReaderSource):
        return [
            task(functools.partial(_call_reader, step, specific, reader), name, argument)
            for specific, reader in zip(specifics, source.readers, strict=True)
        ]
    assert isinstance(source, DaskSource)
    return [
        task(functools.partial(_read, step, specific), name, argument, *parts)
        for specific, parts in zip(specifics, source.partitions, strict=True)
    ]


def _call_reader(step: Callable[..., Result], specific: Any, reader: Reader, common: Any) -> Result:
    return step(reader(), common, specific)


def task(function: Callable[..., Any], name: str, *arguments: Any) -> Delayed:
    key = f"distrf-{name}-{uuid.uuid4().hex}"
    return dask.delayed(function, name=key, traverse=False)(*arguments, dask_key_name=key)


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
    arrays = iter(dask.optimize(*(by_rows(data) for data in given if isinstance(data, da.Array))))
    return [next(arrays) if isinstance(data, da.Array) else data for data in given]


def _parts_of(data: Any) -> _Parts:
    """Frames stay unoptimized: optimizing X and y apart can merge their files differently."""
    if isinstance(data, da.Array):
        lengths = None if np.isnan(data.chunks[0]).any() else list(data.chunks[0])
        return _Parts(list(data.to_delayed(optimize_graph=False).ravel()), lengths)
    if is_lazy(data):
        return _Parts(data.to_delayed(optimize_graph=False), None)
    if data.ndim == 0:
        raise ValueError("With a Dask X, sample_weight needs a value for each row.")
    return _Parts([data], [data.shape[0]])


def _select_together(given: list[Any]) -> list[_Parts] | None:
    """Where all are columns of one frame, read them as one, and so only the columns in use."""
    if (frame := dask_internals.common_frame(given)) is None:
        return None
    columns = [data.name if isinstance(data, dd.Series) else list(data.columns) for data in given]
    used = pd.unique(
        pd.Series([c for part in columns for c in (part if isinstance(part, list) else [part])])
    )
    pieces = frame[list(used)].to_delayed()
    return _selected(pieces, columns, None)


def _selected(frames: list[Delayed], columns: list[Any], lengths: list[int] | None) -> list[_Parts]:
    return [
        _Parts([task(operator.itemgetter(part), "select", frame) for frame in frames], lengths)
        for part in columns
    ]


def _cut_like(parts: _Parts, counts: list[int], name: str) -> list[Any]:
    """Return a piece for each partition of X."""
    lengths = parts.lengths or []
    if sum(lengths) != sum(counts):
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {sum(counts)} and "
            f"{sum(lengths)} rows."
        )
    if not isinstance(parts.pieces[0], Delayed):
        whole, by_position = parts.pieces[0], _only_counts_rows(parts.pieces[0])
        rows = [_rows(whole, span.start, span.stop, by_position) for span in spans_of(counts)]
        return [shared(own, "rows") for own in rows]
    if lengths == counts:
        return parts.pieces
    sources, cut = spans_of(lengths), []
    starts = [span.start for span in sources]
    for span in spans_of(counts):
        first = bisect.bisect_right(starts, span.start) - 1
        stop = max(first + 1, bisect.bisect_left(starts, span.stop))
        join = functools.partial(_join, span.start - starts[first], span.stop - starts[first])
        cut.append(task(join, "align", *parts.pieces[first:stop]))
    return cut


def _length(piece: Any) -> int:
    return int(piece.shape[0])


def _rows(data: Any, start: int, stop: int, by_position: bool) -> Any:
    if not isinstance(data, pd.DataFrame | pd.Series):
        return data[start:stop]
    return _Unindexed(data.iloc[start:stop]) if by_position else data.iloc[start:stop]


def _join(start: int, stop: int, *pieces: Any) -> Any:
    containers = [*map(as_container, [piece for piece in pieces if piece.shape[0]] or pieces[:1])]
    if isinstance(containers[0], pd.DataFrame | pd.Series):
        return _rows(pd.concat(containers), start, stop, all(map(_only_counts_rows, containers)))
    return namespace(containers[0]).concatenate(containers)[start:stop]


def _only_counts_rows(data: Any) -> bool:
    """Whether an index is a run of numbers, and so says no more than the rows' positions do."""
    index = getattr(data, "index", None)
    return isinstance(index, pd.Index) and index.dtype.kind in "iu" and (np.diff(index) == 1).all()


@dataclass(frozen=True)
class _Unindexed:
    """pandas rows that are paired with X by position, so their index is not compared."""

    rows: pd.DataFrame | pd.Series


def _read(step: Callable[..., Result], specific: Any, common: Any, X: Any, *others: Any) -> Result:
    for name, other in zip(_NAMES[1:], others, strict=False):
        indexed = isinstance(X, pd.DataFrame) and isinstance(other, pd.DataFrame | pd.Series)
        if indexed and len(X) == len(other) and not X.index.equals(other.index):
            raise other_index(name)
    rest = [other.rows if isinstance(other, _Unindexed) else other for other in others]
    return step(as_partition(X, *rest), common, specific)
