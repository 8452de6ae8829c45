"""The two passes over a bundle's rows. A worker and a fit in one process call the same ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distrf.engines.engine import Engine
from distrf.engines.extremes import host_extremes
from distrf.table.adapters import Features, row_blocks
from distrf.table.arrays import Array, Each, HostArray, in_turn, on_device, to_host
from distrf.table.binned import Table
from distrf.table.level_pool import LevelPool
from distrf.table.partition import Partition
from distrf.table.rows import group_of_rows
from distrf.table.schema import Schema
from distrf.table.survey import Questions, Survey, Surveyor, survey
from distrf.table.tiles import Tile, encoded, tiles_of
from distrf.training.bundle import Bundle
from distrf.training.plan import Plan
from distrf.training.source import spans_of
from distrf.training.threads import Threads

BIN_CELLS = 1 << 26  # of a partition, binned at once
JOINED_BYTES = 8 * BIN_CELLS  # of small partitions as float64, binned at once


class Expected(NamedTuple):
    """What an earlier pass saw of a partition."""

    span: range
    checksum: int | None = None


class Asked(NamedTuple):
    questions: Questions
    n_rows: int


def survey_bundle(
    engine: Engine,
    bundle: Bundle,
    threads: Threads,
    asked: Asked,
    spans: Mapping[int, range],
    cache_bytes: int,
) -> list[Survey]:
    """Return the surveys in the bundle's order. Rows on a GPU are surveyed in this thread."""

    def take(index: int, partition: Partition, surveyor: Surveyor) -> Survey:
        _require_unchanged(partition, Expected(spans[index]))
        found = survey(surveyor, partition, spans[index], asked.n_rows, asked.questions)
        return replace(found, checksum=partition.checksum) if bundle.is_lazy else found

    def prepare(index: int, partition: Partition, each: Each) -> Survey | Partition:
        if partition.is_on_device:
            return partition
        return take(index, partition, Surveyor(functools.partial(host_extremes, each=each), each))

    def finish(index: int, found: Survey | Partition) -> None:
        if isinstance(found, Partition):
            found = take(index, found, Surveyor(engine.extremes, engine.each))
        pool.add(index, found)

    pool = LevelPool()
    bundle.visit(prepare, finish, threads, engine.each, cache_bytes)
    return pool.surveys()


class _Prepared(NamedTuple):
    """A partition that is checked and ready for the engine."""

    span: range
    features: Features
    targets: Array
    weights: HostArray | None


def bin_bundle(
    engine: Engine, bundle: Bundle, threads: Threads, plan: Plan, expected: Mapping[int, Expected]
) -> list[list[Table]]:
    """Return each row group's pieces, on the host.

    The engine holds only a block of rows at a time, so a partition may be larger than its memory.
    """
    by_group: list[list[Table]] = [[] for _ in range(plan.n_groups)]
    schema = plan.schema

    def to_host_bins(parts: list[Features]) -> HostArray:
        spans = spans_of([own.shape[0] for own in parts])
        bins = engine.new_bins(spans[-1].stop, len(schema.bins.counts))
        _assign_parts(engine, schema, parts, spans, bins)
        return engine.export(bins)

    def use(ready: list[_Prepared]) -> None:
        if len(ready) > 1:
            bins = to_host_bins([own.features for own in ready])
        else:
            blocks = row_blocks(ready[0].features, max(1, BIN_CELLS // len(schema.bins.counts)))
            parts = [to_host_bins([block]) for block in blocks]
            bins = parts[0] if len(parts) == 1 else np.concatenate(parts)
        for own, rows in zip(ready, spans_of([len(own.span) for own in ready]), strict=True):
            piece = Table(
                bins[rows.start : rows.stop], to_host(own.targets), own.weights, own.span.start
            )
            groups = group_of_rows(own.span, plan.n_groups) if plan.n_groups > 1 else None
            for group, pieces in enumerate(by_group):
                pieces.append(
                    piece if groups is None else piece.take(np.flatnonzero(groups == group))
                )

    _prepare_all(engine, bundle, threads, schema, expected, use)
    return by_group


def bin_whole_table(
    engine: Engine, bundle: Bundle, threads: Threads, plan: Plan, expected: Mapping[int, Expected]
) -> Table:
    """Bin every partition of a table with one row group, in place in the engine's own memory."""
    schema, is_lone = plan.schema, len(expected) == 1
    bins = engine.new_bins(plan.n_rows, len(schema.bins.counts))
    targets = np.empty((0 if is_lone else plan.n_rows, plan.rules.n_outputs), np.int32)
    weights = {}

    def use(ready: list[_Prepared]) -> None:
        nonlocal targets
        _assign_parts(
            engine, schema, [own.features for own in ready], [own.span for own in ready], bins
        )
        for own in ready:
            if is_lone:  # they may be on the GPU, and stay there
                targets = own.targets
            else:
                targets[own.span.start : own.span.stop] = to_host(own.targets)
            if own.weights is not None:
                weights[own.span.start] = own.weights

    _prepare_all(engine, bundle, threads, schema, expected, use)
    parts = [weights[start] for start in sorted(weights)]
    return Table(
        bins, targets, np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)
    )


def _prepare_all(
    engine: Engine,
    bundle: Bundle,
    threads: Threads,
    schema: Schema,
    expected: Mapping[int, Expected],
    use: Callable[[list[_Prepared]], None],
) -> None:
    """Hand `use` the partitions that have rows, several at a time while they are small."""
    ready: list[_Prepared] = []
    most_bytes, n_bytes = min(JOINED_BYTES, threads.room() // 4), 0

    def check(index: int, rows: Partition, features: Features) -> _Prepared:
        _require_unchanged(rows, expected[index])
        targets = schema.targets.encode(rows.targets) if rows.n_rows else None
        return _Prepared(expected[index].span, features, targets, rows.weights)

    def prepare(index: int, rows: Partition, each: Each) -> _Prepared | Partition:
        if rows.is_on_device or each is not in_turn:  # it is left to the engine's threads
            return rows
        return check(index, rows, encoded(schema.layout, rows.features))

    def finish(index: int, found: _Prepared | Partition) -> None:
        nonlocal n_bytes
        own = check(index, found, found.features) if isinstance(found, Partition) else found
        own_bytes = 8 * math.prod(own.features.shape)
        if n_bytes + own_bytes > most_bytes:
            flush()
        ready.extend([own] if own.span else [])
        n_bytes += own_bytes
        if n_bytes > most_bytes or on_device(own.features):
            flush()

    def flush() -> None:
        nonlocal n_bytes
        if ready:
            use(ready)
        ready.clear()
        n_bytes = 0

    bundle.visit(prepare, finish, threads, engine.each)
    flush()


def _assign_parts(
    engine: Engine, schema: Schema, parts: list[Features], spans: list[range], bins: Array
) -> None:
    """Bin each part into its span of `bins`."""
    tiles: Iterable[Tile] = (
        tile._replace(rows=slice(span.start + tile.rows.start, span.start + tile.rows.stop))
        for features, span in zip(parts, spans, strict=True)
        for tile in tiles_of(schema.layout, features, engine.each, may_list=True)
    )
    engine.assign_bins(list(tiles) if len(parts) > 1 else tiles, schema.bins.edges, bins)


def assign_bins(engine: Engine, features: Features, schema: Schema) -> Array:
    """Return (n_rows, n_features) bins in the engine's memory, for features of any form."""
    tiles = tiles_of(schema.layout, features, engine.each, may_list=True)
    bins = engine.new_bins(*features.shape)
    engine.assign_bins(tiles, schema.bins.edges, bins)
    return bins


def _require_unchanged(partition: Partition, expected: Expected) -> None:
    span, checksum = expected
    if partition.n_rows != len(span):
        difference = f"has {partition.n_rows} rows where it had {len(span)}"
    elif checksum is not None and partition.checksum != checksum:
        difference = "has other values, or another order"
    else:
        return
    raise ValueError(
        f"The input differs each time it is read: the partition at row {span.start} {difference}. "
        "Seed or remove what is random in it, or persist it before the fit."
    )
