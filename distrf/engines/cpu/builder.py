"""Grow one tree, depth first.

A node owns a range of positions in `work.rows` and `work.tags`, and its children part that range.
Both arrays have two halves, which the levels use by turns::

    | 0 1 2 3 4 5 6 7 |   ->   | 0 2 3 7 | 1 4 5 6 |

As nodes thin out, their rows' bins are copied to a small table of their own, so that reading a
column keeps hitting the cache.

A *frame* on the stack of nodes to grow holds a node's range, its index, depth and key, its table's
offset and height, its tallies' field bits and, if they are packed, their sum, and its shelf.
"""

from __future__ import annotations

from numba import types

from distrf.engines.cpu.compiling import Kernel, at, i64, inline, kernel, reads, writes
from distrf.engines.cpu.drawing import mix
from distrf.engines.cpu.intrinsics import span
from distrf.engines.cpu.keeping import keep_children, keep_rows
from distrf.engines.cpu.kinds import KINDS
from distrf.engines.cpu.linking import record
from distrf.engines.cpu.moving import WHOLE_TABLE, is_worth_repacking, partition, repack
from distrf.engines.cpu.records import (
    DATA,
    LIMIT_FIELDS,
    LOW_HALF,
    NOT_KEPT,
    PARENT_ROWS,
    SCAN_SPACE,
    UNPACKED,
    WORK,
    Data,
    Limits,
    Node,
    NodeLocation,
    ScanSpace,
    Work,
)
from distrf.engines.cpu.splitting import (
    as_test,
    find_split,
    is_worth_making,
    may_split,
    sum_node,
)
from distrf.engines.cpu.sums import pack_values, packed_node
from distrf.forest.trees import LEAF, MIXED
from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE


@kernel((reads(types.uint32), reads(types.int32, 2), types.int64, types.int64, WORK))
def add_root_rows(
    counts: HostArray, targets: HostArray, first: int, n_in_bag: int, work: Work
) -> int:
    """Append to the root's `n_in_bag` rows those whose count is not 0; return the new number.

    `counts[0]` belongs to row `first`.
    """
    for index in range(len(counts)):
        row = first + index
        target = row if targets.shape[1] > 1 else targets[at(row), 0]
        work.rows[0, at(n_in_bag)] = row
        work.tags[0, at(n_in_bag)] = i64(counts[index]) << 32 | target
        n_in_bag += counts[index] > 0
    return n_in_bag


def grow_tree(
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    work: Work,
    n_in_bag: int,
    root_key: int,
    stop: HostArray,
) -> tuple[int, int]:
    """Fill `work.nodes`, `ranks` and `mixed`; return the numbers of nodes and of mixed leaves.

    Once `stop[0]` is set it returns early, with a tree that must not be used.
    """
    for feature in range(len(work.constant_until)):
        work.constant_until[feature] = 0
    shelf = 0 if len(work.kept) and n_in_bag >= PARENT_ROWS else NOT_KEPT
    root = 0, n_in_bag, 0, 0, i64(root_key), WHOLE_TABLE, len(data.targets), UNPACKED, 0, shelf
    push_frame(work, 0, root)
    n_frames, n_nodes, n_ranked, n_mixed = 1, 1, 0, 0
    while n_frames and not stop[0]:
        n_frames -= 1
        frame = pop_frame(work, n_frames)
        start, end, index, depth, key, offset, height, bits, tally, shelf = frame
        if index and index % 2 == 0:  # a right child: every split left of its parent is done
            work.ranks[at(index // 2 - 1)] = n_ranked
            n_ranked += 1
        rows, tags = _positions(start, end, depth, work)
        if limits.one_value and bits != UNPACKED:
            node = packed_node(rows, tags, tally, bits)
        else:
            node = sum_node(rows, tags, data, limits, scan)

        if (node.n_present > 1) & may_split(len(rows), node.weight, depth, limits):
            if is_worth_repacking(len(rows), height, limits, work):
                offset, height = repack(rows, offset, height, data, work), len(rows)
            size = height * len(work.constant_until)
            cells = data.cells if offset == WHOLE_TABLE else span(work.packed_cells, offset, size)
            new_rows, new_tags = _positions(start, end, depth + 1, work)
            location = NodeLocation(cells, height, key, end, new_tags, shelf)
            if limits.one_value and shelf == NOT_KEPT:
                node = pack_values(node)
            elif limits.one_value and not index:
                keep_rows(rows, tags, shelf, NOT_KEPT, location, scan, work, stop)
            split = find_split(node, location, data, limits, scan, work, stop)
            if is_worth_making(split, node.weight, limits):
                column = span(cells, split.feature * height, height)
                partition(column, node, split, new_rows, new_tags)
                work.nodes[at(index), 0] = as_test(split, node.weight, data)
                work.nodes[at(index), 1] = n_nodes
                middle, depth, bits = start + split.left_rows, depth + 1, node.field_bits
                shelves = NOT_KEPT, NOT_KEPT
                if limits.one_value and shelf != NOT_KEPT and depth < limits.max_depth:
                    shelves = keep_children(
                        new_rows, new_tags, split.left_rows, location, scan, work, stop
                    )
                tally = (node.total << bits | node.weight) << bits | len(rows)
                right = middle, end, n_nodes + 1, depth, i64(mix(key, 1)), offset, height
                left = start, middle, n_nodes, depth, i64(mix(key, 0)), offset, height
                push_frame(work, n_frames, (*right, bits, tally - split.left_tally, shelves[1]))
                push_frame(work, n_frames + 1, (*left, bits, split.left_tally, shelves[0]))
                n_frames, n_nodes = n_frames + 2, n_nodes + 2
                continue

        n_mixed = make_leaf(node, index, start, n_mixed, limits, scan, work)
    return n_nodes, n_mixed


_ROOT = types.int64, types.uint64, reads(types.uint8)
BUILDERS: dict[type[Limits], Kernel] = {
    kind: kernel((DATA, record(kind, LIMIT_FIELDS), SCAN_SPACE, WORK, *_ROOT))(grow_tree)
    for kind in KINDS
}


@inline
def make_leaf(
    node: Node,
    index: int,
    start: int,
    n_mixed: int,
    limits: Limits,
    scan: ScanSpace,
    work: Work,
) -> int:
    """Write the node whose positions begin at `start`, and return the number of mixed leaves."""
    payload, tags = _payload(node, limits, scan), node.tags
    if payload == MIXED and limits.width:
        for position in range(len(tags)):
            work.tags[0, at(start + position)] = tags[position]
        work.mixed[at(n_mixed), 0], work.mixed[at(n_mixed), 1] = start, start + len(tags)
        payload, n_mixed = MIXED | n_mixed, n_mixed + 1
    work.nodes[at(index), 0], work.nodes[at(index), 1] = node.weight, LEAF | payload
    return n_mixed


@inline
def push_frame(work: Work, level: int, fields: tuple[int, ...]) -> None:
    for place in range(len(fields)):
        work.frames[at(level), place] = fields[place]


@inline
def pop_frame(work: Work, level: int) -> tuple[int, ...]:
    own = work.frames[at(level)]
    return own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7], own[8], own[9]


@inline
def _positions(start: int, end: int, depth: int, work: Work) -> tuple[HostArray, HostArray]:
    """Return the rows and tags of a node at this depth."""
    first = (depth & 1) * work.rows.shape[1] + start
    return span(work.rows, first, end - start), span(work.tags, first, end - start)


@inline
def rounded_mean(total: int, weight: int) -> int:
    return i64(at(total + (weight >> 1)) // at(weight))


@inline
def _payload(node: Node, limits: Limits, scan: ScanSpace) -> int:
    """Return a leaf's value or class, or MIXED if it needs a row of `values`."""
    if limits.several:
        return MIXED
    if not limits.classes:
        return rounded_mean(node.total * limits.share_unit, node.weight)
    if node.n_present == 1:
        return (node.tags[0] & LOW_HALF) * limits.share_unit
    if limits.width:
        return MIXED
    return rounded_mean(scan.class_totals[1] * limits.share_unit, node.weight)


@kernel((WORK, writes(types.uint32, 2)))
def number_nodes(work: Work, nodes: HostArray) -> None:
    """Copy `work.nodes`, which are in the order grown, to `nodes` in the order of trees.py."""
    for grown in range(len(nodes)):
        index = 2 * i64(work.ranks[(grown - 1) // 2]) + 2 - grown % 2 if grown else 0
        link = i64(work.nodes[grown, 1])
        nodes[index, 0] = work.nodes[grown, 0]
        nodes[index, 1] = link if link >= LEAF else 2 * i64(work.ranks[link // 2]) + 1


@kernel((DATA, WORK, writes(types.int64), writes(types.uint32, 2)))
def fill_values(data: Data, work: Work, sums: HostArray, values: HostArray) -> None:
    """Write each mixed leaf's means or class shares. `sums` is scratch for one row."""
    n_outputs, unit = len(data.n_classes), SHARE_ONE if data.n_classes[0] else 1
    for leaf in range(len(values)):
        weight = 0
        for column in range(len(sums)):
            sums[column] = 0
        for position in range(i64(work.mixed[leaf, 0]), i64(work.mixed[leaf, 1])):
            count, held = work.tags[0, position] >> 32, work.tags[0, position] & LOW_HALF
            weight, first = weight + count, 0
            for output in range(n_outputs):
                target = data.targets[held, output] if n_outputs > 1 else held
                if data.n_classes[output]:
                    sums[first + target] += count
                    first += data.n_classes[output]
                else:
                    sums[output] += count * target
        for column in range(len(sums)):
            values[leaf, column] = rounded_mean(sums[column] * unit, weight) if sums[column] else 0
