"""Where a fit's partitions come from."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

from distrf.engines.stop import Stop
from distrf.table.adapters import Features, Partition

Result = TypeVar("Result")
Reader: TypeAlias = Callable[[], Partition]


class Source(Protocol):
    @property
    def template(self) -> Features:
        """Features that have the table's columns, with or without rows."""

    @property
    def n_outputs(self) -> int: ...

    @property
    def target_names(self) -> tuple[str, ...] | None: ...

    @property
    def is_lazy(self) -> bool:
        """Whether each pass computes the partitions afresh, so that they could differ."""

    def count(self, stop: Stop) -> list[int]:
        """Return each partition's rows. This comes before any `map`."""

    def map(
        self, step: Callable[..., Result], common: Any, specifics: Sequence[Any]
    ) -> list[Result]:
        """Call `step(partition, common, specific)` for each partition, in this thread."""


class MemorySource:
    is_lazy = False

    def __init__(self, partition: Partition, target_names: tuple[str, ...] | None = None) -> None:
        self.partition, self.target_names = partition, target_names
        self.template = partition.features
        self.n_outputs = len(partition.targets)

    def count(self, stop: Stop) -> list[int]:
        return [self.partition.n_rows]

    def map(
        self, step: Callable[..., Result], common: Any, specifics: Sequence[Any]
    ) -> list[Result]:
        return [step(self.partition, common, specifics[0])]


@dataclass(frozen=True, eq=False)
class ReaderSource:
    """Partitions of known lengths, each of which any process can read by itself."""

    readers: Sequence[Reader]
    lengths: list[int]
    template: Features
    target_names: tuple[str, ...]

    is_lazy: ClassVar[bool] = True

    @property
    def n_outputs(self) -> int:
        return len(self.target_names)

    def count(self, stop: Stop) -> list[int]:
        return self.lengths

    def map(
        self, step: Callable[..., Result], common: Any, specifics: Sequence[Any]
    ) -> list[Result]:
        pairs = zip(self.readers, specifics, strict=True)
        return [step(read(), common, specific) for read, specific in pairs]


def spans_of(counts: Sequence[int]) -> list[range]:
    """Return the global rows of each partition."""
    return [range(*pair) for pair in itertools.pairwise(itertools.accumulate(counts, initial=0))]
