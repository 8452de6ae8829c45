"""What a schema needs of an engine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from distrf.table.arrays import Array, Each, HostArray
from distrf.table.bins import Bins
from distrf.table.tiles import Tile


class Binner(Protocol):
    """The part of an engine that finds bins."""

    @property
    def each(self) -> Each: ...

    def features_at_once(self, n_values: int) -> int: ...

    def lay_out(self, tiles: Iterable[Tile], shape: tuple[int, int]) -> tuple[Array, HostArray]: ...

    def find_bins(self, sample: Array, n_bins: int) -> Bins: ...
