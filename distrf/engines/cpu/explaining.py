"""List trees' edges, and walk them for blocks of rows. engines/edges.py has the method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numba
import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, writes
from distrf.engines.cpu.vectors import load, store
from distrf.engines.edges import EDGE, Edges, quadrature
from distrf.engines.handle import Handle
from distrf.forest.forest import Forest
from distrf.forest.trees import FEATURE_SHIFT, LEAF, Tree, leaf_sums, starts_of
from distrf.table.arrays import HostArray
from distrf.table.tiles import runs

BLOCK_ROWS = 64  # that share an edge's divisions; a few levels' products still fit the L1 cache
VECTOR_ROWS = 16
LISTED_BYTES = 128 << 20  # of the edges that are held at once

_EDGE = numba.from_dtype(EDGE)


def listed(forest: Forest) -> Iterator[Edges]:
    """Yield the edges of one run of trees after another."""
    players, run, n_bytes = forest.schema.players, [], 0
    for tree in forest.trees:
        run.append(tree)
        n_bytes += len(tree.nodes) * (EDGE.itemsize + 8 * max(1, forest.width))
        if n_bytes >= LISTED_BYTES:
            yield _edges_of(run, players, forest.width)
            run, n_bytes = [], 0
    if run:
        yield _edges_of(run, players, forest.width)


def explain(columns: HostArray, forest: Forest, handle: Handle) -> HostArray:
    """`columns` is (n_features, n_rows) bins. Return what `Engine.explain` does."""
    n_players = forest.schema.n_players
    found = np.zeros((max(1, forest.width), n_players, columns.shape[1]))

    def add(_lane: int, job: tuple[Edges, int, slice]) -> None:
        (edges, starts, values, points, n_levels), output, rows = job
        follows = np.ones((n_levels, BLOCK_ROWS))
        sums = np.ones((2, n_levels, points.shape[1], BLOCK_ROWS))
        credits, terms = np.zeros((n_players, BLOCK_ROWS)), np.empty((3, points.shape[1]))
        trees, scratch = (edges, starts, values[output], points), (follows, sums, terms)
        _walk(columns, rows.start, rows.stop, *trees, *scratch, credits)
        found[output, :, rows] += credits[:, : rows.stop - rows.start]

    blocks = runs(columns.shape[1], BLOCK_ROWS)
    for own in listed(forest):
        handle.map(add, [(own, output, rows) for output in range(len(found)) for rows in blocks])
    return found


def _edges_of(trees: Sequence[Tree], players: HostArray, width: int) -> Edges:
    starts = starts_of([tree.nodes for tree in trees])
    edges, values = np.zeros(starts[-1], EDGE), np.zeros((max(1, width), starts[-1]))
    most_players = 0
    for tree, start, end in zip(trees, starts, starts[1:], strict=False):
        own, latest = edges[start:end], np.zeros(players.max() + 1, np.uint32)
        _list_edges(tree.nodes, players, latest, own)
        most_players = max(most_players, _share_out(tree.nodes, np.zeros(len(own), np.int64), own))
        leaves = np.flatnonzero(own["is_leaf"])
        values[:, start + leaves] = leaf_sums(tree, own["node"][leaves]).T
    return Edges(edges, starts, values, quadrature(most_players), int(edges["level"].max()) + 1)


@kernel((reads(types.uint32, 2), reads(types.uint32), writes(types.uint32), writes(_EDGE)))
def _list_edges(nodes: HostArray, players: HostArray, latest: HostArray, edges: HostArray) -> None:
    """Fill in all but the shares. `latest` is by player, and starts as zeros."""
    for index in range(1, len(edges)):
        parent, is_right = index - 1, 0
        if nodes[edges[parent].node, 1] >= LEAF:  # climb to the split whose right side is next
            while not is_right:
                latest[edges[parent].player] = edges[parent].previous
                parent, is_right = i64(edges[parent].parent), 1 - i64(edges[parent].is_right)
        edge, split = edges[index], nodes[edges[parent].node]
        edge.test, edge.node, edge.is_right = split[0], split[1] + is_right, is_right
        edge.is_leaf = nodes[edge.node, 1] >= LEAF
        edge.parent, edge.level = parent, edges[parent].level + 1
        edge.player = players[split[0] >> FEATURE_SHIFT]
        edge.previous, latest[edge.player] = latest[edge.player], index


@kernel((reads(types.uint32, 2), writes(types.int64), writes(_EDGE)))
def _share_out(nodes: HostArray, totals: HostArray, edges: HostArray) -> int:
    """Fill in the shares, and return the most players on a path. `totals` starts as zeros."""
    for index in range(len(edges) - 1, 0, -1):
        totals[index] += nodes[edges[index].node, 0] * edges[index].is_leaf
        totals[edges[index].parent] += totals[index]
    edges[0].share = 1.0
    for index in range(1, len(edges)):
        edge = edges[index]
        edge.share = edges[edge.previous].share * totals[index] / totals[edge.parent]
    totals[0] = most = 0
    for index in range(1, len(edges)):
        totals[index] = totals[edges[index].parent] + (edges[index].previous == 0)
        most = max(most, totals[index])
    return most


@kernel(
    (
        reads(types.uint8, 2),
        *[types.int64] * 2,
        reads(_EDGE),
        reads(types.int64),
        reads(types.float64),
        reads(types.float64, 2),
        writes(types.float64, 2),
        writes(types.float64, 4),
        *[writes(types.float64, 2)] * 2,
    )
)
def _walk(
    columns: HostArray,
    first: int,
    end: int,
    all_edges: HostArray,
    starts: HostArray,
    values: HostArray,
    points: HostArray,
    follows: HostArray,
    sums: HostArray,
    terms: HostArray,
    credits: HostArray,
) -> None:
    """Add to `credits`, by player and row. By level, `sums` has the products and then the totals.

    `follows` and the products start as ones.
    """
    products, totals, n_rows = sums[0], sums[1], end - first
    for tree in range(len(starts) - 1):
        edges = all_edges[starts[tree] : starts[tree + 1]]
        for index in range(1, len(edges)):
            edge, old = edges[index], edges[edges[index].previous]
            level, bins = i64(edge.level), columns[edge.test >> FEATURE_SHIFT, first:end]
            before, after = follows[old.level], follows[level]
            turn, cut = edge.test >> 8 & 1, edge.test & 0xFF
            for row in range(n_rows):
                goes_right = (bins[at(row)] + turn) & 0xFF > cut + turn
                after[at(row)] = before[at(row)] * (goes_right == edge.is_right)
            _steps(edge.share, old.share, points, terms)
            _go_down(before, after, terms, n_rows, products[level - 1], products[level])
            below, scale, is_whole = products[level], values[starts[tree] + index], edge.is_leaf > 0
            while is_whole:
                old, level = edges[edge.previous], i64(edge.level)
                _credit_terms(edge.share, old.share, points, scale, terms)
                rows = follows[old.level], follows[level], credits[edge.player]
                _come_up(rows, terms, n_rows, below, scale, totals[level], edge.is_right > 0)
                below, scale, is_whole = totals[level], 1.0, edge.is_right > 0 and level > 1
                edge = edges[edge.parent]


@inline
def _steps(share: float, old_share: float, points: HostArray, terms: HostArray) -> None:
    """Find new / old for a row that had left the path, that leaves it here, and that follows it."""
    for point in range(points.shape[1]):
        t = points[0, point]
        per_old = 1 / (old_share + t * (1 - old_share))
        terms[0, point] = share / old_share
        terms[1, point] = share * (1 - t) * per_old
        terms[2, point] = (share + t * (1 - share)) * per_old


@inline
def _go_down(
    before: HostArray,
    after: HostArray,
    terms: HostArray,
    n_rows: int,
    above: HostArray,
    products: HostArray,
) -> None:
    for row in range(0, n_rows, VECTOR_ROWS):
        followed, follows = load(before, row, VECTOR_ROWS), load(after, row, VECTOR_ROWS)
        for point in range(terms.shape[1]):
            had_left, leaves, stays = terms[0, point], terms[1, point], terms[2, point]
            step = had_left + followed * (leaves - had_left) + follows * (stays - leaves)
            place = point * BLOCK_ROWS + row
            store(products, place, load(above, place, VECTOR_ROWS) * step)


@inline
def _credit_terms(
    share: float, old_share: float, points: HostArray, scale: float, terms: HostArray
) -> None:
    """Find each point's weight in the credit of a row that leaves here, and of one that follows."""
    for point in range(points.shape[1]):
        t = points[0, point]
        new, old = share + t * (1 - share), old_share + t * (1 - old_share)
        common = scale * points[1, point] / (old * new * (1 - t))
        terms[0, point], terms[1, point] = -common * new, common * (1 - t) * (old_share - share)


@inline
def _come_up(
    rows: tuple[HostArray, HostArray, HostArray],
    terms: HostArray,
    n_rows: int,
    below: HostArray,
    scale: float,
    totals: HostArray,
    adds: bool,
) -> None:
    """Credit an edge with `scale` times `below`, and put that in `totals` or add it to them."""
    before, after, credits = rows
    for row in range(0, n_rows, VECTOR_ROWS):
        follows = load(after, row, VECTOR_ROWS)
        if_left = if_follows = follows * 0.0
        for point in range(terms.shape[1]):
            place = point * BLOCK_ROWS + row
            own = load(below, place, VECTOR_ROWS)
            if_left = if_left + own * terms[0, point]
            if_follows = if_follows + own * terms[1, point]
            own = own * scale
            store(totals, place, own + load(totals, place, VECTOR_ROWS) if adds else own)
        credit = (load(before, row, VECTOR_ROWS) - follows) * if_left + follows * if_follows
        store(credits, row, load(credits, row, VECTOR_ROWS) + credit)
