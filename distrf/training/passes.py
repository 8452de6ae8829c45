"""The passes over a bundle's rows. A worker and a fit in one process call the same ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from distrf.engines.engine import Engine
from distrf.engines.extremes import host_extremes
from distrf.table.adapters import Features, rows_of
from distrf.table.arrays import Array, Each, HostArray, in_turn, on_device, to_host
from distrf.table.binned import MAX_ROWS, Table
from distrf.table.drafting import Draft
from distrf.table.finishing import Totals, add_up, pile_for
from distrf.table.level_pool import LevelPool
from distrf.table.partition import Partition
from distrf.table.rows import group_of_rows
from distrf.table.schema import Schema
from distrf.table.sparse import SparseBins
from distrf.table.survey import Questions, Survey, Surveyor, survey
from distrf.table.targets import encoded_targets
from distrf.table.tiles import Tile, runs
from distrf.table.views.reading import Place, encoded_features, feature_tiles
from distrf.training.bundle import Bundle
from distrf.training.plan import Plan, stays_sparse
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
            found = take(index, found, Surveyor(engine.extremes, engine.each, engine.sampled_rows))
        pool.add(index, found)

    pool = LevelPool(limits_levels=asked.questions.forest_version > 1)
    bundle.visit(prepare, finish, threads, engine.each, cache_bytes)
    return pool.surveys()


def add_up_bundle(
    engine: Engine,
    bundle: Bundle,
    threads: Threads,
    draft: Draft,
    expected: Mapping[int, Expected],
    cache_bytes: int,
) -> Totals:
    """Find what the draft lacks. Rows on a GPU are read in this thread."""

    def prepare(index: int, rows: Partition, each: Each) -> Totals | Partition:
        _require_unchanged(rows, expected[index])
        return rows if rows.is_on_device else add_up(draft, rows, expected[index].span, each)

    def finish(index: int, found: Totals | Partition) -> None:
        if isinstance(found, Partition):
            found = add_up(draft, found, expected[index].span, in_turn)
        pile.add([found])

    pile = pile_for(draft)
    bundle.visit(prepare, finish, threads, engine.each, cache_bytes)
    return pile.merged()


class _Prepared(NamedTuple):
    """A partition that is checked and ready for the engine."""

    span: range
    features: Features
    targets: Array
    weights: HostArray | None

    def blocks(self, most_rows: int) -> Iterator[_Prepared]:
        if len(self.span) <= most_rows:
            yield self
            return
        for rows in runs(len(self.span), most_rows):
            weights = None if self.weights is None else self.weights[rows]
            yield _Prepared(
                self.span[rows], rows_of(self.features, rows), self.targets[rows], weights
            )


class Cutting(NamedTuple):
    """How pieces are made."""

    most_rows: int
    by_column: bool  # else they keep the engine's layout


def bin_bundle(
    engine: Engine, bundle: Bundle, threads: Threads, plan: Plan, expected: Mapping[int, Expected]
) -> list[list[Table]]:
    """Return each row group's pieces, on the host."""
    by_group: list[list[Table]] = [[] for _ in range(plan.n_groups)]

    def keep(group: int, piece: Table) -> None:
        by_group[group].append(piece)

    def keep_sparse(ready: list[_Prepared]) -> None:
        for own in ready:
            bins = engine.sparse_bins(own.features, plan.schema.bins).on_host()
            piece = Table(bins, to_host(own.targets), own.weights, own.span.start)
            for group, part in _by_group(piece, plan.n_groups):
                keep(group, part)

    if plan.n_stored is not None:
        _prepare_all(engine, bundle, threads, plan, expected, keep_sparse)
    else:
        cutting = Cutting(max(1, BIN_CELLS // len(plan.schema.bins.counts)), by_column=False)
        bin_pieces(engine, bundle, threads, plan, expected, cutting, keep)
    return by_group


def bin_pieces(
    engine: Engine,
    bundle: Bundle,
    threads: Threads,
    plan: Plan,
    expected: Mapping[int, Expected],
    cutting: Cutting,
    keep: Callable[[int, Table], None],
) -> None:
    """Hand `keep` each piece that has rows, on the host, with its row group.

    The engine holds one piece at a time, so a partition may be larger than its memory.
    """

    def bin_run(run: list[_Prepared]) -> None:
        spans = spans_of([len(own.span) for own in run])
        bins = engine.new_bins(spans[-1].stop, len(plan.schema.bins.counts))
        _assign_parts(engine, plan, run, spans, bins)
        bins = engine.export(bins.T).T if cutting.by_column else engine.export(bins)
        targets = np.concatenate([to_host(own.targets) for own in run])
        weights = [own.weights for own in run if own.weights is not None]
        piece = Table(
            bins, targets, np.concatenate(weights) if weights else None, run[0].span.start
        )
        for group, own in _by_group(piece, plan.n_groups):
            keep(group, own)

    def use(ready: list[_Prepared]) -> None:
        run: list[_Prepared] = []
        for own in (block for whole in ready for block in whole.blocks(cutting.most_rows)):
            n_rows = own.span.stop - run[0].span.start if run else 0
            if run and (own.span.start != run[-1].span.stop or n_rows > cutting.most_rows):
                bin_run(run)
                run = []
            run.append(own)
        bin_run(run)

    _prepare_all(engine, bundle, threads, plan, expected, use, cutting.most_rows)


def _by_group(piece: Table, n_groups: int) -> Iterator[tuple[int, Table]]:
    if n_groups == 1:
        yield 0, piece
        return
    groups = group_of_rows(range(piece.start, piece.start + piece.n_rows), n_groups)
    for group in range(n_groups):
        if len(rows := np.flatnonzero(groups == group)):
            yield group, replace(piece.take(rows), start=(piece.start + int(rows[0])) // n_groups)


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
        _assign_parts(engine, plan, ready, [own.span for own in ready], bins)
        for own in ready:
            if is_lone:  # they may be on the GPU, and stay there
                targets = own.targets
            else:
                targets[own.span.start : own.span.stop] = to_host(own.targets)
            if own.weights is not None:
                weights[own.span.start] = own.weights

    _prepare_all(engine, bundle, threads, plan, expected, use)
    parts = [weights[start] for start in sorted(weights)]
    return Table(
        bins, targets, np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)
    )


def _prepare_all(
    engine: Engine,
    bundle: Bundle,
    threads: Threads,
    plan: Plan,
    expected: Mapping[int, Expected],
    use: Callable[[list[_Prepared]], None],
    most_rows: int = MAX_ROWS,
) -> None:
    """Hand `use` the partitions that have rows, several at a time while they are small.

    One that is read by itself is handed over in runs of `most_rows`, so that its targets are too.
    """
    schema = plan.schema
    ready: list[_Prepared] = []
    # A lone partition has nothing to be joined to, and asking for the room takes time.
    most_bytes = min(JOINED_BYTES, threads.room() // 4) if len(expected) > 1 else 0
    n_bytes = 0

    def encode(span: range, rows: Partition, features: Features, each: Each) -> _Prepared:
        targets = encoded_targets(schema.targets, rows.targets, each) if rows.n_rows else None
        return _Prepared(span, features, targets, rows.weights)

    def prepare(index: int, rows: Partition, each: Each) -> _Prepared | Partition:
        _require_unchanged(rows, expected[index])
        if rows.is_on_device or each is not in_turn:  # it is left to the engine's threads
            return rows
        place = Place(expected[index].span, plan.row_bins)
        return encode(place.span, rows, encoded_features(schema, rows.features, place), each)

    def finish(index: int, found: _Prepared | Partition) -> None:
        if isinstance(found, _Prepared):
            add(found)
            return
        for rows in runs(found.n_rows, most_rows):
            run = found if found.n_rows <= most_rows else found.run(rows)
            add(encode(expected[index].span[rows], run, run.features, engine.each))
            if run is not found:
                flush()

    def add(own: _Prepared) -> None:
        nonlocal n_bytes
        own_bytes = 8 * len(own.span) * schema.n_features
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
    engine: Engine, plan: Plan, parts: list[_Prepared], spans: list[range], bins: Array
) -> None:
    """Bin each part into its span of `bins`."""
    tiles: Iterable[Tile] = (
        tile._replace(rows=slice(span.start + tile.rows.start, span.start + tile.rows.stop))
        for own, span in zip(parts, spans, strict=True)
        for tile in feature_tiles(
            plan.schema, own.features, engine.each, Place(own.span, plan.row_bins)
        )
    )
    engine.assign_bins(list(tiles) if len(parts) > 1 else tiles, plan.schema.bins.edges, bins)


def is_kept_sparse(features: Features, schema: Schema) -> bool:
    return scipy.sparse.issparse(features) and stays_sparse(schema, features.nnz, features.shape[0])


def assign_bins(engine: Engine, features: Features, schema: Schema) -> Array | SparseBins:
    """Return (n_rows, n_features) bins for the engine to walk, for new rows of any form."""
    if is_kept_sparse(features, schema):
        return engine.sparse_bins(features, schema.bins)
    tiles = feature_tiles(schema, features, engine.each)
    bins = engine.new_bins(features.shape[0], schema.n_features)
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
