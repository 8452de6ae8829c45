"""What a holder does in one pass over its pieces. Arguments and results are plain values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distrf.engines.counting import Bench, Histograms, NodeRows, Root, Route, Subtree
from distrf.engines.engine import Engine, Shard
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.forest.trees import Tree
from distrf.table.arrays import HostArray, on_device, to_host
from distrf.table.rates import Balance, Measure, drawn_totals, row_weights
from distrf.table.tiles import runs
from distrf.training import leaf_sums, leaf_targets
from distrf.training.blocks import Block, Work
from distrf.training.plan import Plan
from distrf.training.streaming.share import Pieces
from distrf.training.streaming.sizes import THREAD_ROWS, Sizes, subtree_shape
from distrf.training.streaming.store import Record

Action: TypeAlias = Callable[..., Any]  # takes Pieces first


class Gathered(NamedTuple):
    """An open node, whose rows are at hand in parts."""

    root: Root
    n_rows: int
    parts: Iterable[Record]  # which are read once, when the subtree is begun

    def rows(self) -> NodeRows:
        return NodeRows.joined(map(NodeRows._make, self.parts), self.n_rows)


def weigh(pieces: Pieces, measure: Measure) -> list[Any]:
    """Return `measure` of each piece's weights."""
    sampling = pieces.plan.sampling
    return [measure(row_weights(own.targets, own.weights, sampling)) for own in pieces.on_host()]


def checksum(pieces: Pieces) -> int:
    return sum(map(pieces.engine.checksum, pieces.loaded()))


def count_classes(pieces: Pieces, keys: Sequence[int]) -> HostArray:
    """Return how often each draw takes each class of each output."""
    engine, n_classes = pieces.engine, pieces.plan.rules.n_classes

    def add_up(table: LoadedTable, key: int) -> HostArray:
        totals = drawn_totals(engine.draw_counts(table, key), table.targets, n_classes)
        return np.concatenate([*map(to_host, totals)])

    return functools.reduce(np.add, _by_run(pieces, add_up, keys), np.zeros(1))


def weigh_draws(pieces: Pieces, draws: Sequence[tuple[int, Balance, Measure]]) -> list[list[Any]]:
    """Return, for each run of rows, the measure of each draw's balanced weights."""

    def weigh_draw(table: LoadedTable, draw: tuple[int, Balance, Measure]) -> Any:
        key, balance, measure = draw
        return measure(balance.weights(pieces.engine.draw_counts(table, key), table.targets))

    return list(_by_run(pieces, weigh_draw, draws))


def _by_run(
    pieces: Pieces, use: Callable[[LoadedTable, Any], Any], items: Sequence[Any]
) -> Iterator[list[Any]]:
    """Yield `use` of each item for each run of rows. The CPU's threads take a run each."""

    def use_all(table: LoadedTable, rows: slice) -> list[Any]:
        run = replace(table, bins=table.bins[rows], targets=table.targets[rows])
        run, found = replace(run, rates=table.rates.of(rows)), []
        for item in items:
            pieces.stop.check()
            found.append(use(run, item))
        return found

    def use_piece(table: LoadedTable) -> list[list[Any]]:
        n_rows, engine = len(table.bins), pieces.engine
        step = n_rows if on_device(table.bins) else max(THREAD_ROWS, n_rows // engine.handle.width)
        return engine.each(functools.partial(use_all, table), runs(n_rows, step))

    return itertools.chain.from_iterable(map(use_piece, pieces.loaded()))


def count(pieces: Pieces, routes: Sequence[Route], features: HostArray) -> Histograms:
    return pieces.engine.count(pieces.loaded(), routes, features, pieces.plan.rules, pieces.stop)


def gather(pieces: Pieces, routes: Sequence[Route]) -> Iterator[tuple[int, list[NodeRows]]]:
    """Yield a route's index and its slots' rows, for one run of pieces after another."""
    for run in pieces.runs():
        for index, route in enumerate(routes):
            yield index, pieces.engine.gather(run, pieces.scaling, route, pieces.stop)


def finish(
    engine: Engine, plan: Plan, sizes: Sizes, nodes: Sequence[Gathered], stop: Stop
) -> list[Tree]:
    """Return each node's subtree. The largest are begun first, so that threads end together."""
    order = sorted(range(len(nodes)), key=lambda index: -nodes[index].n_rows)
    shape = subtree_shape(plan, nodes[order[0]].n_rows)
    bench = Bench(shape, plan.schema.bins, min(sizes.at_once, len(nodes)))
    subtrees = [Subtree(nodes[index].root, nodes[index].rows) for index in order]
    grown = dict(zip(order, engine.grow_from(subtrees, bench, plan.rules, stop), strict=True))
    return [grown[index] for index in range(len(nodes))]


def sum_leaves(pieces: Pieces, trees: Shard, balances: dict[int, Balance | None]) -> dict[int, Any]:
    """Return each tree's `ExactSums.sums` over these pieces."""
    totals: dict[int, Any] = dict.fromkeys(trees, 0)
    for table in pieces.loaded():
        for number, tree in trees.items():
            pieces.stop.check()
            how = pieces.engine, table, pieces.plan, balances[number]
            exact = leaf_sums.sum_tree(tree, number, *how)
            totals[number] += exact.sums if exact else 0
        del table, how
    return totals


def count_leaf_targets(pieces: Pieces, trees: Shard) -> list[dict[int, Any]]:
    """Return, for each piece and tree, what `drawn_targets` gives, without repeats."""

    def count_tree(table: LoadedTable, number: int) -> tuple[HostArray, HostArray]:
        by_row = leaf_targets.drawn_targets(
            {number: trees[number]}, pieces.engine, table, pieces.plan
        )
        keys, running = map(to_host, leaf_targets.running_counts(*by_row))
        return keys, np.diff(running, prepend=0).astype(np.uint32)

    def count_all(table: LoadedTable) -> dict[int, tuple[HostArray, HostArray]]:
        return {number: count_tree(table, number) for number in trees}

    return list(map(count_all, pieces.loaded()))


def out_of_bag(pieces: Pieces, work: Work, wanted: Sequence[Block]) -> dict[Block, Any]:
    """Do the work on the parts of these blocks that are here."""
    found: dict[Block, Any] = {}
    for piece in pieces.listed:
        first, end = piece.rows.start, piece.rows.stop
        if not (blocks := [own for own in wanted if own.start < end and own.stop > first]):
            continue
        with pieces.loading(piece) as table:
            for block in blocks:
                pieces.stop.check()
                part = Block(block.group, max(block.start, first), min(block.stop, end))
                result = work(pieces.engine, table, part, pieces.stop)
                key = block if work.adds_up else part
                found[key] = found[key] + result if key in found else result
        del table
    return found
