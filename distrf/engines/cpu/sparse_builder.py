"""Grow one tree on a sparse table, depth first: the tree that builder.py grows on all its cells.

A node owns a range of positions in the first half of `work.rows` and `work.tags`. Most splits take
a few rows from very many, so no step visits the many: the rows that leave the zeros are swapped to
one end of the range, and the larger child's sums are its parent's less the smaller's.
"""

from __future__ import annotations

from numba import types

from distrf.engines.cpu.builder import make_leaf, pop_frame, push_frame
from distrf.engines.cpu.compiling import at, helper, i64, inline, kernel, reads
from distrf.engines.cpu.drawing import mix
from distrf.engines.cpu.records import (
    DATA,
    LIMITS,
    LOW_HALF,
    SCAN_SPACE,
    WORK,
    Data,
    Limits,
    ScanSpace,
    Work,
)
from distrf.engines.cpu.sparse_records import (
    CELLS,
    FIRST_OUTPUT,
    N_STORED,
    SPARSE_WORK,
    WEIGHT,
    Cells,
    SparseWork,
)
from distrf.engines.cpu.sparse_splitting import SparseNode, find_sparse_split, target_of
from distrf.engines.cpu.splitting import as_test, is_worth_making, may_split, sum_node
from distrf.engines.cpu.walking import side_of
from distrf.table.arrays import HostArray


@kernel(
    (
        DATA,
        LIMITS,
        SCAN_SPACE,
        WORK,
        types.int64,
        types.uint64,
        reads(types.uint8),
        CELLS,
        SPARSE_WORK,
    )
)
def grow_sparse_tree(
    data: Data,
    limits: Limits,
    scan: ScanSpace,
    work: Work,
    n_in_bag: int,
    root_key: int,
    stop: HostArray,
    cells: Cells,
    space: SparseWork,
) -> tuple[int, int]:
    """As `grow_tree`. A frame ends with its node's row of sums, and whether that is filled."""
    rows, tags, row_starts = work.rows[0], work.tags[0], cells.by_row.starts
    for row in range(len(space.positions)):
        space.positions[row] = LOW_HALF
    for position in range(n_in_bag):
        space.positions[rows[position]] = position
    push_frame(work, 0, (0, n_in_bag, 0, 0, i64(root_key), 0, 0))
    n_frames, n_nodes, n_ranked, n_mixed = 1, 1, 0, 0
    while n_frames and not stop[0]:
        n_frames -= 1
        start, end, index, depth, key, level, is_summed = pop_frame(work, n_frames)[:7]
        if index and index % 2 == 0:
            work.ranks[at(index // 2 - 1)] = n_ranked
            n_ranked += 1
        own, sums = slice(start, end), space.sums[at(level)]
        if not is_summed:
            _add_up(rows[own], tags[own], row_starts, data.targets, data.n_classes, sums)

        if may_split(end - start, sums[WEIGHT], depth, limits) and _is_mixed(tags[own], sums, data):
            node = SparseNode(start, end, key, sums, rows, tags)
            split, n_found = find_sparse_split(node, cells, data, limits, scan, space, stop)
            if is_worth_making(split, sums[WEIGHT], limits):
                test = as_test(split, sums[WEIGHT], data)
                _partition(node, test, cells.by_row.zero_bins[at(split.feature)], n_found, space)
                work.nodes[at(index), 0], work.nodes[at(index), 1] = test, n_nodes

                middle, depth = start + split.left_rows, depth + 1
                few_left = i64(middle - start <= end - middle)
                few = slice(start, middle) if few_left else slice(middle, end)
                taken = space.sums[at(level + 1)]
                _add_up(rows[few], tags[few], row_starts, data.targets, data.n_classes, taken)
                for column in range(len(sums)):
                    sums[column] -= taken[column]
                # A smaller right child is summed again, as the left will write over `taken`.
                right = (middle, end, n_nodes + 1, depth, i64(mix(key, 1)), level, few_left)
                left = (start, middle, n_nodes, depth, i64(mix(key, 0)), level + few_left, 1)
                push_frame(work, n_frames, right)
                push_frame(work, n_frames + 1, left)
                n_frames, n_nodes = n_frames + 2, n_nodes + 2
                continue

        leaf = sum_node(rows[own], tags[own], data, limits, scan)
        n_mixed = make_leaf(leaf, index, start, n_mixed, limits, scan, work)
    return n_nodes, n_mixed


@helper
def _add_up(
    rows: HostArray,
    tags: HostArray,
    row_starts: HostArray,
    targets: HostArray,
    n_classes: HostArray,
    sums: HostArray,
) -> None:
    for column in range(len(sums)):
        sums[column] = 0
    for index in range(len(rows)):
        row, count, first = i64(rows[index]), tags[index] >> 32, FIRST_OUTPUT
        sums[WEIGHT] += count
        sums[N_STORED] += row_starts[at(row + 1)] - row_starts[at(row)]
        for output in range(len(n_classes)):
            target = target_of(tags[index], targets, output)
            if n_classes[output]:
                sums[at(first + target)] += count << 32 | 1
            else:
                sums[at(first)] += count * target
            first += max(1, n_classes[output])


@inline
def _is_mixed(tags: HostArray, sums: HostArray, data: Data) -> bool:
    """Whether the targets differ. The rows are read only if the sums are those of equal ones."""
    first = FIRST_OUTPUT
    for output in range(len(data.n_classes)):
        target = target_of(tags[0], data.targets, output)
        if data.n_classes[output]:
            if sums[at(first + target)] >> 32 != sums[WEIGHT]:
                return True
        elif sums[at(first)] != target * sums[WEIGHT]:
            return True
        else:
            for index in range(len(tags)):
                if target_of(tags[index], data.targets, output) != target:
                    return True
        first += max(1, data.n_classes[output])
    return False


@inline
def _partition(node: SparseNode, test: int, zero_bin: int, n_found: int, space: SparseWork) -> None:
    """Swap the rows that `space.found` sends away from the zeros to their own end of the node."""
    rows, tags, zero_side, n_moved = node.rows, node.tags, side_of(test, zero_bin), 0
    for index in range(n_found):
        space.found[at(n_moved)] = rows[space.found[index]]  # since their positions will change
        n_moved += side_of(test, space.found_bins[index]) != zero_side
    for index in range(n_moved):
        row, new = space.found[index], at(node.start + index if zero_side else node.end - 1 - index)
        old, other = space.positions[row], rows[new]
        rows[old], rows[new] = other, row
        tags[old], tags[new] = tags[new], tags[old]
        space.positions[other], space.positions[row] = old, new
