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
from distrf.table.arrays import HostArray
from distrf.training.streaming import scratch

Record: TypeAlias = Sequence[HostArray]  # each of them contiguous, by rows or by columns
Fetch: TypeAlias = Callable[[], Record]


class _Layout(NamedTuple):
    shape: tuple[int, ...]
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
        self._held: list[Record] = []
        self._n_bytes = 0  # in memory

    def put(self, records: Sequence[Record]) -> list[Fetch]:
        """Keep records, which may be views of one array, and return a way to get each back."""
        n_bytes = sum(array.nbytes for record in records for array in record)
        with self._lock:
            if self._store.admit(n_bytes):
                first = len(self._held)
                self._held += records
                self._n_bytes += n_bytes
                places = range(first, len(self._held))
                return [functools.partial(self._held.__getitem__, at) for at in places]
            with scratch.writing_under(self._store.root):
                self.path = self.path or self._store.new_path()
                return _append(self.path, records)

    def close(self) -> None:
        self._held.clear()
        self._store.give_back(self._n_bytes)
        self._n_bytes = 0
        if self.path:
            self.path.unlink(missing_ok=True)


def _append(path: Path, records: Sequence[Record]) -> list[Fetch]:
    fetches: list[Fetch] = []
    with path.open("ab") as file:
        for record in records:
            layouts = [
                _Layout(a.shape, a.dtype, "C" if a.flags.c_contiguous else "F") for a in record
            ]
            fetches.append(functools.partial(_read, path, file.tell(), layouts))
            for array in record:
                file.write(array.ravel("K").data)
    return fetches


def _read(path: Path, offset: int, layouts: list[_Layout]) -> Record:
    arrays = []
    with path.open("rb") as file:
        file.seek(offset)
        for shape, dtype, order in layouts:
            flat = np.empty(math.prod(shape), dtype)
            if file.readinto(flat.data) != flat.nbytes:
                raise OSError(f"{path}, which holds pieces of the table, was cut short.")
            arrays.append(flat.reshape(shape, order=order))
    return arrays
