"""The steps of a fit. A worker and a fit in one process call the same functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distrf.engines.engine import Engine, OutOfBag, Shard
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.forest.forest import Forest
from distrf.forest.trees import LeafTargets, Tree
from distrf.table.adapters import Features, Partition, row_blocks
from distrf.table.arrays import Array, HostArray, namespace, to_host
from distrf.table.binned import Table
from distrf.table.checksum import content_checksum
from distrf.table.rows import group_of_rows
from distrf.table.schema import Schema
from distrf.table.survey import Questions, Survey, Surveyor, survey
from distrf.training.plan import Plan

BIN_CELLS = 1 << 26  # of a partition, binned at once
OUT_OF_BAG_CELLS = 1 << 20  # rows times columns of sums in one block


class Expected(NamedTuple):
    """What an earlier pass saw of a partition."""

    span: range
    checksum: int | None = None


class Asked(NamedTuple):
    questions: Questions
    n_rows: int


class Block(NamedTuple):
    """A run of one row group's rows."""

    group: int
    start: int
    stop: int


def survey_partition(engine: Engine, partition: Partition, asked: Asked, span: range) -> Survey:
    _require_unchanged(engine, partition, Expected(span))
    surveyor = Surveyor(engine.extremes, engine.each)
    return survey(surveyor, partition, span, asked.n_rows, asked.questions)


def bin_partition(
    engine: Engine, partition: Partition, plan: Plan, expected: Expected
) -> list[Table]:
    """Return the partition's piece of each row group, on the host.

    The engine holds only a block of rows at a time, so a partition may be larger than its memory.
    """
    _require_unchanged(engine, partition, expected)
    schema, features = plan.schema, partition.features
    blocks = row_blocks(features, max(1, BIN_CELLS // features.shape[1]))
    parts = [engine.export(assign_bins(engine, block, schema)) for block in blocks]
    bins = parts[0] if len(parts) == 1 else np.concatenate(parts)
    targets = schema.targets.encode([to_host(column) for column in partition.targets])
    piece = Table(bins, targets, partition.weights)
    if plan.n_groups == 1:
        return [piece]
    groups = group_of_rows(expected.span, plan.n_groups)
    return [piece.take(np.flatnonzero(groups == group)) for group in range(plan.n_groups)]


def bin_whole_table(
    engine: Engine, partition: Partition, plan: Plan, expected: Expected
) -> list[Table]:
    """As `bin_partition`, for a lone partition and group, whose piece stays with the engine."""
    _require_unchanged(engine, partition, expected)
    bins = assign_bins(engine, partition.features, plan.schema)
    return [Table(bins, plan.schema.targets.encode(partition.targets), partition.weights)]


def assign_bins(engine: Engine, features: Features, schema: Schema) -> Array:
    tiles = schema.layout.tiles(features, engine.each)
    return engine.assign_bins(tiles, features.shape[0], schema.bins.edges)


def _require_unchanged(engine: Engine, partition: Partition, expected: Expected) -> None:
    span, checksum = expected
    if partition.n_rows != len(span):
        difference = f"has {partition.n_rows} rows where it had {len(span)}"
    elif checksum is not None and content_checksum(partition, engine.each) != checksum:
        difference = "has other values, or another order"
    else:
        return
    raise ValueError(
        f"The input differs each time it is read: the partition at row {span.start} {difference}. "
        "Seed or remove what is random in it, or persist it before the fit."
    )


def grow(
    engine: Engine, table: LoadedTable, plan: Plan, trees: Sequence[int], stop: Stop
) -> Iterator[Shard]:
    """Yield finished trees, in order."""
    with contextlib.closing(engine.grow(table, plan.rules, trees, stop)) as batches:
        for batch in batches:
            for number, tree in batch.items():
                if plan.max_leaves is not None:
                    stop.check()
                    tree = engine.prune(tree, number, plan.max_leaves, plan.rules)
                if plan.quantiles:
                    stop.check()
                    tree = _with_leaf_targets(tree, number, engine, table, plan)
                batch[number] = tree
            yield batch


def _with_leaf_targets(
    tree: Tree, number: int, engine: Engine, table: LoadedTable, plan: Plan
) -> Tree:
    xp = namespace(table.bins)
    counts = engine.draw_counts(table, plan.rules.draw_keys(number, tree.redraws)[0])
    drawn = xp.flatnonzero(counts)
    leaves = engine.leaves(table.bins, tree)[drawn, 0]
    keys = leaves.astype(np.int64) << 32 | table.targets[drawn, 0]
    order = xp.argsort(keys)
    keys, running = keys[order], xp.cumsum(counts[drawn[order]], dtype=np.int64)
    is_last = xp.append(keys[1:] != keys[:-1], True)  # of the rows with one leaf and one target
    keys, running = keys[is_last], running[is_last]
    starts = xp.searchsorted(keys, xp.arange(len(tree.nodes) + 1) << 32)
    in_earlier_leaves = xp.concatenate([xp.zeros(1, np.int64), running])[starts[keys >> 32]]
    steps = xp.stack([keys & 0xFFFFFFFF, running - in_earlier_leaves], axis=1)
    kept = LeafTargets(*(engine.export(array.astype(np.uint32)) for array in (starts, steps)))
    return tree._replace(leaf_targets=kept)


def out_of_bag_blocks(plan: Plan) -> dict[int, list[Block]]:
    """Cover each group's rows. The last block may reach past the end of a smaller group."""
    n_rows = -(-plan.n_rows // plan.n_groups)
    step = max(1, OUT_OF_BAG_CELLS // max(1, plan.rules.width))
    return {
        group: [Block(group, start, start + step) for start in range(0, n_rows, step)]
        for group in range(plan.n_groups)
    }


def out_of_bag(
    engine: Engine, table: LoadedTable, plan: Plan, forest: Forest, block: Block
) -> tuple[HostArray, HostArray]:
    """Return the block's leaf sums over the trees that did not draw each row, and their number."""
    numbers = np.arange(forest.n_trees)
    keys = plan.rules.draw_keys(numbers, [tree.redraws for tree in forest.trees])
    bag = OutOfBag(block.start, table.rates.values, keys, numbers % plan.n_groups == block.group)
    sums, votes = engine.leaf_sums(table.bins[block.start : block.stop], forest, bag)
    return engine.export(sums), engine.export(votes)
