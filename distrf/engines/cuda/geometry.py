"""How a table and its rules are laid out on the GPU. None of it can change a tree."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from distrf.engines.cuda import sources
from distrf.engines.cuda.sources import PLANE_PADDING, SEGMENT_BINS, TINY_ROWS, WORD_BINS
from distrf.engines.rules import Criterion, Rules, Shape
from distrf.table.bins import BIN_SLOTS

WARP_ROWS = 384  # above this, one warp's histogram is slower than a block's
BLOCK_ROWS = 8192  # above this, a node is shared among blocks
SUBTREE_SHARE = 0.5  # of those rows, above which a block that took descendants too would end late
WARP_SHARED_BYTES = 10_500  # leaves room for 20 warps on a multiprocessor
BLOCK_SHARED_BYTES = 56_000  # leaves room for 4 blocks
CHUNK_SHARED_BYTES = 74_000  # or for 3, where that spares a large node a second pass
WARP_HISTOGRAM_BYTES = 28_000  # with a larger histogram, too few warps run at once
SWEPT_BYTES = 10_500
SWEPT_ROW_BYTES = 64  # of a histogram, that cost as much to scan as a row does to sweep
MOST_SWEPT = 2048  # rows, and classes; more would leave too few warps on a multiprocessor
TOGETHER_GROUP = 2  # so few histograms of classes are scanned by a whole block
WIDE_ROW_BYTES = 256  # candidates in longer rows share few sectors, and need a block's loads
COLUMN_SPARSITY = 32  # in such rows, a node with more than one row of this many reads columns
STASHED_CANDIDATES = 8  # keeping more bins than this costs more than gathering one again
STASHED_SHARE = 0.4  # of the L2 cache; a smaller table is as quick to gather from again
LARGE_BYTES_PER_ROW = 16  # the most that large nodes' histograms may take
SPILLED_GROUP = 4
SCREENED_CANDIDATES = 3  # with fewer, too few are spared to pay for the rough pass
SCREENING_BYTES = 90_000  # of shared memory; registers leave room for only 2 such blocks anyway
SWEPT_SUMS = 16  # candidates times outputs, from which a warp's histograms are slower than a sweep
LANE_SORTED_ROWS = 240  # a lane counts them in a byte
TINY_SCANS = 240  # rows times candidates, from which sweeping a node is quicker than sharing a warp
ORDERED_CHUNK_ROWS = 4096  # smaller chunks span fewer rows, and so keep the L2 window narrow
SECTOR_BYTES = 32
CACHED_SECTOR_COST = 20  # of gathering one, in additions to shared memory
MISS_COST = 30
CACHE_SHARE = 0.5  # of the L2 cache, that serves what every multiprocessor reads
ORDERED_MISSES = 0.5  # with a smaller share, sorting chunks costs what it saves
SMALLER_SHARE = 0.35  # of a node's rows that its smaller child has
LEVELS_TO_HALVE = 1.5  # the node that a row is in
NO_LIMIT = 2**31


@dataclass(frozen=True)
class Geometry:
    """Fields of the kernels' `Batch`, where they are explained."""

    row_bits: int
    count_bits: int
    wide_entries: bool
    inline_targets: bool
    n_bins: int
    n_planes: int
    plane_bytes: int
    counts_rows: bool
    block_group: int
    warp_group: int
    chunk_group: int
    rough_group: int
    subtracts: bool
    scans_together: bool
    sweeps: bool
    tiny_rows: int
    warp_rows: int
    subtree_rows: int
    block_rows: int
    chunk_rows: int
    order_chunks: bool
    column_rows: int
    span: int


@dataclass(frozen=True)
class KernelConfig:
    """The geometry, and the memory that the growth kernels need with it."""

    geometry: Geometry
    histogram_bytes: int  # of one candidate
    warp_bytes: int  # of shared memory
    spilled: bool  # histograms do not fit shared memory
    stash_bytes: int  # for each position
    large_bytes: int  # of histograms, for each large node
    placed_rows: int  # of each tree, whose positions are kept
    reads_columns: bool  # if the table has a column-major copy


def configure(
    shape: Shape, rules: Rules, has_columns: bool, shared_limit: int, l2_bytes: int
) -> KernelConfig:
    """Choose the layout for a GPU with this much shared memory to a block, and this L2 cache."""
    n_rows, row_bytes = shape.n_rows, padded_row_bytes(shape.n_features)
    row_bits = n_rows.bit_length()
    count_bits = 31 if rules.balance_draws else min(31, shape.most_count.bit_length())
    target_bits = (max(2, *rules.n_classes) - 1).bit_length() if rules.n_classes else 31
    inline_targets = rules.n_outputs == 1 and row_bits + count_bits + target_bits <= 64

    n_bins = SEGMENT_BINS * (1 + (shape.most_bins > SEGMENT_BINS))
    counts_rows = rules.min_leaf_rows > 1 or rules.random_cuts
    n_planes = max(2, sum(rules.n_classes)) if rules.n_classes else 1 + 2 * rules.n_outputs
    n_planes += counts_rows
    histogram_bytes = 4 * n_planes * (n_bins + PLANE_PADDING)
    spilled = histogram_bytes > shared_limit

    k, wide = rules.max_features, row_bytes > WIDE_ROW_BYTES
    block_group = min(BLOCK_SHARED_BYTES, shared_limit) // histogram_bytes
    missed_share = 0 if wide else max(0, 1 - CACHE_SHARE * l2_bytes / (n_rows * row_bytes))
    fits_a_word = WORD_BINS * histogram_bytes <= shared_limit
    subtracts = fits_a_word and _subtracting_pays(
        shape, rules, histogram_bytes, missed_share, has_columns
    )
    order_chunks = missed_share > (0 if subtracts else ORDERED_MISSES)
    large_width = shape.n_features if subtracts else k
    block_rows = max(BLOCK_ROWS, large_width * histogram_bytes // LARGE_BYTES_PER_ROW)
    chunk_group = _even_groups(k, min(block_group, sources.BLOCK_THREADS))
    if subtracts:
        most_words = min(CHUNK_SHARED_BYTES, shared_limit) // (WORD_BINS * histogram_bytes)
        chunk_group = WORD_BINS * _even_groups(-(-shape.n_features // WORD_BINS), most_words)
    warp_group = _even_groups(k, WARP_SHARED_BYTES // histogram_bytes)
    warp_rows, warp_bytes = WARP_ROWS, warp_group * histogram_bytes
    n_classes = rules.n_classes[0] if len(rules.n_classes) == 1 else 0
    if sweeps := 2 < n_classes <= MOST_SWEPT and histogram_bytes > SWEPT_BYTES:
        warp_rows = min(MOST_SWEPT, max(WARP_ROWS, histogram_bytes // SWEPT_ROW_BYTES))
        warp_bytes = 4 * (BIN_SLOTS + 2 * n_classes + 2 * warp_rows)
    elif wide or spilled or histogram_bytes > WARP_HISTOGRAM_BYTES:
        warp_rows = TINY_ROWS
    geometry = Geometry(
        row_bits=row_bits,
        count_bits=count_bits,
        wide_entries=row_bits + count_bits + target_bits * (rules.n_outputs == 1) > 32,
        inline_targets=inline_targets,
        n_bins=n_bins,
        n_planes=n_planes,
        plane_bytes=histogram_bytes // n_planes,
        counts_rows=counts_rows,
        block_group=_even_groups(
            k, SPILLED_GROUP if spilled else min(block_group, sources.BLOCK_THREADS)
        ),
        warp_group=warp_group,
        chunk_group=chunk_group,
        rough_group=0,
        subtracts=subtracts,
        scans_together=block_group <= TOGETHER_GROUP,
        sweeps=sweeps,
        tiny_rows=TINY_ROWS,
        warp_rows=warp_rows,
        subtree_rows=0 if spilled else int(SUBTREE_SHARE * BLOCK_ROWS),
        block_rows=NO_LIMIT if spilled else min(block_rows, NO_LIMIT),
        chunk_rows=ORDERED_CHUNK_ROWS if order_chunks and not subtracts else BLOCK_ROWS,
        order_chunks=order_chunks,
        column_rows=max(WARP_ROWS, n_rows // COLUMN_SPARSITY) + 1 if wide else NO_LIMIT,
        span=-(-shape.most_rows // 32) * 32,
    )
    stashed = (
        k <= STASHED_CANDIDATES
        and n_rows * row_bytes > STASHED_SHARE * l2_bytes
        and rules.n_outputs == 1
    )
    config = KernelConfig(
        geometry=geometry,
        histogram_bytes=histogram_bytes,
        warp_bytes=warp_bytes,
        spilled=spilled,
        stash_bytes=k * stashed,
        large_bytes=(1 + subtracts) * large_width * histogram_bytes,
        placed_rows=0,
        reads_columns=geometry.column_rows <= shape.most_rows or (subtracts and order_chunks),
    )
    if shape.n_stored is not None:
        return _for_chains(config, n_rows, shared_limit)
    # An extra tree's one cut would seldom come near a bound on them all.
    if rules.n_outputs == 1 or rules.criterion != Criterion.SQUARED_ERROR or rules.random_cuts:
        return config
    if k >= SCREENED_CANDIDATES and not spilled:
        config = _with_screening(config, rules, shared_limit)
    sweeps = rules.n_outputs <= sources.SWEPT_OUTPUTS and k * rules.n_outputs >= SWEPT_SUMS
    return _with_lane_sweeps(config, rules) if sweeps else config


def _with_screening(config: KernelConfig, rules: Rules, shared_limit: int) -> KernelConfig:
    """Rough histograms take turns with exact ones in the same memory. Only blocks have them."""
    exact_bytes = config.histogram_bytes
    rough_bytes = config.geometry.plane_bytes * (1 + rules.n_outputs)
    # With so many outputs, a pass over several candidates gains more than a second block does.
    are_many = rules.n_outputs > sources.SWEPT_OUTPUTS
    most_bytes = shared_limit if are_many else min(SCREENING_BYTES, shared_limit)
    room = max(1, most_bytes // exact_bytes) * exact_bytes
    rough_group = _even_groups(min(rules.max_features, TINY_ROWS), room // rough_bytes)
    block_group = -(-rough_group * rough_bytes // exact_bytes)
    geometry = replace(config.geometry, rough_group=rough_group, block_group=block_group)
    if are_many:  # a warp would scan them all exactly
        geometry = replace(geometry, warp_rows=TINY_ROWS)
    return replace(config, geometry=geometry)


def _with_lane_sweeps(config: KernelConfig, rules: Rules) -> KernelConfig:
    """A warp has its lanes' orders, and then their counts or, later, the rows' targets."""
    rows = min(WARP_ROWS, LANE_SORTED_ROWS) // sources.SORTED_AT_ONCE * sources.SORTED_AT_ONCE
    targets_bytes = rows * (4 + 16 * -(-rules.n_outputs // 4))
    tiny_rows = max(1, min(TINY_ROWS, TINY_SCANS // min(rules.max_features, TINY_ROWS)))
    return replace(
        config,
        geometry=replace(config.geometry, sweeps=True, warp_rows=rows, tiny_rows=tiny_rows),
        warp_bytes=2 * rows * TINY_ROWS + max(BIN_SLOTS * TINY_ROWS, targets_bytes),
    )


def _for_chains(config: KernelConfig, n_rows: int, shared_limit: int) -> KernelConfig:
    """A sparse table has only tiny nodes and those of a block, which needs a histogram more."""
    n_histograms = min(
        1 + sources.CHAIN_THREADS // TINY_ROWS, shared_limit // config.histogram_bytes
    )
    spilled = n_histograms < SPILLED_GROUP
    geometry = replace(
        config.geometry,
        block_group=max(n_histograms, SPILLED_GROUP),
        warp_rows=TINY_ROWS,
        subtree_rows=0,
        block_rows=NO_LIMIT,
        order_chunks=False,
        subtracts=False,
    )
    return replace(
        config,
        geometry=geometry,
        spilled=spilled,
        stash_bytes=0,
        placed_rows=n_rows,
        reads_columns=False,
    )


def _subtracting_pays(
    shape: Shape, rules: Rules, histogram_bytes: int, missed_share: float, has_columns: bool
) -> bool:
    """Compare what a large node's row costs either way, in additions to shared memory."""
    additions = rules.n_outputs if rules.n_classes else 1 + 2 * rules.n_outputs
    sector_cost = CACHED_SECTOR_COST + missed_share * MISS_COST
    n_sectors = -(-shape.n_features // SECTOR_BYTES)

    def summing(n_features: int) -> float:
        return sector_cost * min(n_features, n_sectors) + additions * n_features

    n_levels = LEVELS_TO_HALVE * (1 + math.log2(max(1, shape.most_rows / BLOCK_ROWS)))
    summed_share = SMALLER_SHARE + (1 - SMALLER_SHARE) / n_levels  # a root inherits nothing
    keeping = shape.n_features * histogram_bytes / BLOCK_ROWS  # about an addition for each byte
    parting = 0 if has_columns else missed_share * MISS_COST
    inheriting = summed_share * summing(shape.n_features) + keeping + parting
    return inheriting < summing(rules.max_features)


def padded_row_bytes(n_features: int) -> int:
    """Rows are padded so that each touches as few sectors of memory as it can."""
    if n_features > SECTOR_BYTES:
        return -(-n_features // SECTOR_BYTES) * SECTOR_BYTES
    return max(4, 1 << (n_features - 1).bit_length())


def _even_groups(n_candidates: int, most: int) -> int:
    """The size of group that makes the fewest passes over the rows, evenly filled."""
    n_passes = -(-n_candidates // max(1, most))
    return -(-n_candidates // n_passes)
