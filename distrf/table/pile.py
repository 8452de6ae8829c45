"""Merge results as they come, at a cost that follows their total size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Generic, TypeVar

Part = TypeVar("Part", bound=Sized)


class Pile(Generic[Part]):
    """Holds about twice the merged result at most. `merge` must not depend on the grouping."""

    def __init__(self, merge: Callable[[Sequence[Part]], Part]) -> None:
        self._merge = merge
        self._parts: list[Part] = []
        self._n_waiting = 0  # the length of all parts but the first

    def add(self, parts: Iterable[Part]) -> Pile[Part]:
        for part in parts:
            self._n_waiting += len(part) if self._parts else 0
            self._parts.append(part)
            if self._n_waiting > len(self._parts[0]):
                self.merged()
        return self

    def merged(self) -> Part:
        if len(self._parts) != 1:
            self._parts, self._n_waiting = [self._merge(self._parts)], 0
        return self._parts[0]
