"""Keep arrays in the host's memory up to an allowance, and on its disk beyond that."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distrf.engines.arena import Arena
from distrf.forest.trees import starts_of
from distrf.table.arrays import HostArray
from distrf.training.streaming import scratch

Record: TypeAlias = Sequence[HostArray]  # each of them contiguous, by rows or by columns
Fetch: TypeAlias = Callable[[int], Record]  # by its index among those that were put together
Hold: TypeAlias = Callable[[HostArray], HostArray]  # gives what stays in memory in an array's place


class _Layout(NamedTuple):
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Any


class Store:
    """One fit's, in one process. Closing it removes its folder, which it makes on first need."""

    def __init__(self, allowance: int, arena: Arena, root: Path) -> None:
        self.root = root
        self._left, self._arena = allowance, arena
        self._folder: Path | None = None
        self._lock, self._exits = threading.Lock(), contextlib.ExitStack()
        scratch.remove_abandoned(root)

    def admit(self, n_bytes: int) -> bool:
        """Take memory from the allowance, if that much is left."""
        with self._lock:
            if is_admitted := n_bytes <= self._left:
                self._left -= n_bytes
                self._arena.take(n_bytes)
        return is_admitted

    def give_back(self, n_bytes: int) -> None:
        with self._lock:
            self._left += n_bytes
        self._arena.give_back(n_bytes)

    def new_path(self) -> Path:
        with self._lock:
            self._folder = self._folder or self._exits.enter_context(scratch.new_folder(self.root))
        return self._folder / uuid.uuid4().hex

    def close(self) -> None:
        self._exits.close()


class Shelf:
    """Records of a store that are dropped together. Those on disk share one file."""

    def __init__(self, store: Store) -> None:
        self.path: Path | None = None
        self._store, self._lock = store, threading.Lock()
        self._held: list[Sequence[Record]] = []
        self._n_bytes = 0  # in memory

    def put(self, records: Sequence[Record], hold: Hold | None = None) -> Fetch:
        """Keep records that differ only in their rows, and may be views of one array."""
        n_bytes = sum(array.nbytes for record in records for array in record)
        with self._lock:
            if self._store.admit(n_bytes):
                held, place = self._held, len(self._held)
                held.append([[*map(hold, own)] for own in records] if hold else records)
                self._n_bytes += n_bytes
                return lambda index: held[place][index]
            with scratch.writing_under(self._store.root):
                self.path = self.path or self._store.new_path()
                return _append(self.path, records)

    def close(self) -> None:
        self._held.clear()
        self._store.give_back(self._n_bytes)
        self._n_bytes = 0
        if self.path:
            self.path.unlink(missing_ok=True)


def _append(path: Path, records: Sequence[Record]) -> Fetch:
    """Keep in memory only one number for each record, as they can be runs times nodes."""
    layouts = [
        _Layout(own[0].shape[1:], own[0].dtype, "CF"[not all(a.flags.c_contiguous for a in own)])
        for own in zip(*records, strict=True)
    ]
    starts = starts_of([record[0] for record in records])
    with path.open("ab") as file:
        fetch = functools.partial(_read, path, file.tell(), layouts, starts)
        file.writelines(array.ravel("K").data for record in records for array in record)
    return fetch


def _read(path: Path, offset: int, layouts: list[_Layout], starts: HostArray, index: int) -> Record:
    (first, end), arrays = starts[index : index + 2].tolist(), []
    row_bytes = sum(math.prod(own.row_shape) * own.dtype.itemsize for own in layouts)
    with path.open("rb") as file:
        file.seek(offset + first * row_bytes)
        for row_shape, dtype, order in layouts:
            array = np.empty((end - first, *row_shape), dtype, order)
            if file.readinto(array.ravel("K").data) != array.nbytes:
                raise OSError(f"{path}, which holds pieces of the table, was cut short.")
            arrays.append(array)
    return arrays
