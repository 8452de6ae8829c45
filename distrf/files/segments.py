"""What each format gives a dataset: segments of rows, and a reader for runs of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from distrf.files.column_requests import ColumnRequest
from distrf.files.listing import File

FEWEST_RUNS = 32  # that joining leaves, so that every core of a host still has work

Item = TypeVar("Item")


class Segment(Protocol):
    @property
    def file(self) -> File: ...

    @property
    def n_rows(self) -> int: ...


class Reader(Protocol):
    def read(
        self, segments: Sequence[Any], requests: Sequence[ColumnRequest]
    ) -> list[pa.ChunkedArray]:
        """Return the segments' rows in order, as a column of its `read_type` for each request."""


@dataclass(frozen=True)
class Segmented:
    """Some files, ready to be read. Each run of segments becomes a partition."""

    reader: Reader
    runs: Sequence[tuple[Segment, ...]]
    types: dict[ColumnRequest, pa.DataType]  # of the values, before any text is coded


def join_small(items: Sequence[Item], fullness: Callable[[Item], float]) -> list[tuple[Item, ...]]:
    """Group neighbours into runs whose `fullness` adds up to at most 1, or that have one item."""
    shares = [fullness(item) for item in items]
    most = min(1.0, sum(shares) / FEWEST_RUNS)
    runs: list[list[Item]] = []
    filled = 0.0
    for item, share in zip(items, shares, strict=True):
        if not runs or filled + share > most:
            runs.append([])
            filled = 0.0
        runs[-1].append(item)
        filled += share
    return [tuple(run) for run in runs]


def require_in_file(file: File, names: Collection[str], requests: Sequence[ColumnRequest]) -> None:
    present = set(names)
    if lacking := [request.name for request in requests if request.name not in present]:
        raise ValueError(
            f"{file} has no column {lacking[0]!r}, which other files have. Give all files the same "
            "columns, or leave it out of training with --drop."
        )


def changed(file: File) -> ValueError:
    return ValueError(f"{file} changed while it was being read.")
