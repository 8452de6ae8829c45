// A sparse table's nodes, until they are tiny.
//
// A split there seldom takes more than a few rows from a node, so trees are chains thousands of
// levels long, and a block follows one for many levels of a step. A candidate's histogram takes
// only its stored cells, and its zero bin what they leave of the node's totals.
#pragma once
#include "adding.cuh"
#include "node.cuh"
#include "scan.cuh"

constexpr u32 CHAIN_LEVELS = 32;  // of a step: a few milliseconds
constexpr u32 CELLS_AHEAD = 8;    // whose loads a thread has in flight
constexpr u32 SEARCH_COST = 6;    // of finding a cell in its row, in cells of a column

struct StoredCell {
  u32 position;
  Entry entry;
  u32 bin;
};

// A team of threads visits a node's stored cells of one feature, by column or, for few rows, by
// row.
template <u32 THREADS, class Visit>
INLINE void visit_stored(const Batch& batch, const Item& item, u32 feature, Visit visit) {
  const SparseColumns& columns = batch.sparse_columns;
  i64 start = __ldg(columns.starts + feature);
  u32 n_cells = __ldg(columns.starts + feature + 1) - start;
  if (n_cells / SEARCH_COST > item.n_rows) {
    for (u32 offset = threadIdx.x % THREADS; offset < item.n_rows; offset += THREADS) {
      Entry entry = load_entry(batch, item.depth, item.start + offset);
      u32 bin = bin_of(batch, entry, feature);
      if (bin != batch.sparse_rows.zero_bins[feature])
        visit(StoredCell{item.start + offset, entry, bin});
    }
    return;
  }
  const u32* places = places_of(batch, item.start);
  for (u32 first = threadIdx.x % THREADS; first < n_cells; first += THREADS * CELLS_AHEAD) {
    StoredCell cells[CELLS_AHEAD];
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      i64 cell = start + min(first + own * THREADS, n_cells - 1);
      cells[own] = {places[__ldg(columns.rows + cell)], 0, __ldg(columns.bins + cell)};
    }
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      bool is_inside =
          first + own * THREADS < n_cells && cells[own].position - item.start < item.n_rows;
      if (is_inside) cells[own].entry = load_entry(batch, item.depth, cells[own].position);
    }
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      if (cells[own].entry) visit(cells[own]);
    }
  }
}

INLINE void add_to_cell(const Batch& batch, u32* histogram, u32 cell, Entry entry) {
  u32* place = histogram + cell;
  add_rows(batch, Run<Entry, 1>{entry}, &place, Targets<1>(batch, &entry, 0));
}

// Adds each of a node's rows to a histogram, in the cell of the lane that reads it.
INLINE void sum_node(const Batch& batch, const Item& item, u32* totals) {
  clear_cells<CHAIN_THREADS>(totals, histogram_cells(batch));
  __syncthreads();
  for (u32 first = threadIdx.x; first < item.n_rows; first += CHAIN_THREADS * CELLS_AHEAD) {
    Entry entries[CELLS_AHEAD];
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      u32 offset = first + own * CHAIN_THREADS;
      entries[own] = offset < item.n_rows ? load_entry(batch, item.depth, item.start + offset) : 0;
    }
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      if (entries[own]) add_to_cell(batch, totals, lane(), entries[own]);
    }
  }
  __syncthreads();
}

// One warp gives the zero bin what the other bins leave of each plane's total.
INLINE void fill_zero_bin(const Batch& batch, const u32* totals, u32 zero_bin, u32* histogram) {
  for (u32 plane = 0; plane < batch.n_planes; plane += 1 + is_low_plane(batch, plane)) {
    bool has_high = is_low_plane(batch, plane);
    auto value_at = [&](const u32* cells, u32 bin) {
      const u32* low = cells + plane * plane_cells(batch) + bin;
      return has_high ? u64(low[plane_cells(batch)]) << 32 | *low : *low;
    };
    u64 rest = value_at(totals, lane());
    for (u32 bin = lane(); bin <= batch.n_bins; bin += WARP) {
      rest -= value_at(histogram, bin);
    }
    rest = has_high ? warp_sum(rest) : warp_sum(u32(rest));
    __syncwarp();
    u32* cell = histogram + (plane + lane()) * plane_cells(batch) + zero_bin;
    if (lane() <= has_high) *cell = rest >> 32 * lane();
  }
  __syncwarp();
}

// One warp, whose histogram is clear before and after.
INLINE void try_stored(const Batch& batch, const Item& item, u32 index, const u32* totals,
                       u32* histogram, WarpSearch& search) {
  u32 feature = candidate(batch, item.key, index);
  bool has_stored = false;
  visit_stored<WARP>(batch, item, feature, [&](const StoredCell& cell) {
    add_to_cell(batch, histogram, cell_of(batch, cell.bin), cell.entry);
    has_stored = true;
  });
  __syncwarp();
  if (!any_lane(has_stored)) return;
  fill_zero_bin(batch, totals, batch.sparse_rows.zero_bins[feature], histogram);
  scan_candidate(batch, item, {index, batch.bin_counts[feature], histogram}, search);
  __syncwarp();
  clear_cells<WARP>(histogram, histogram_cells(batch));
  __syncwarp();
}

// The first of `histograms` takes the node's totals, and each of the others serves a warp.
INLINE Choice find_sparse_split(const Batch& batch, const Item& item, u32* histograms) {
  sum_node(batch, item, histograms);
  u32 n_warps = batch.block_group - 1;
  auto try_round = [&](Range round, WarpSearch& search) {
    u32 end = warp_index() < n_warps ? round.end : 0;
    for (u32 index = round.begin + warp_index(); index < end; index += n_warps) {
      u32* own = histograms + (1 + warp_index()) * histogram_cells(batch);
      try_stored(batch, item, index, histograms, own, search);
    }
  };
  return search_in_rounds<CHAIN_THREADS>(batch, tree_of(batch, item), try_round);
}

// Writes the node's bins of a feature by position.
INLINE SplitBins stash_bins(const Batch& batch, const Item& item, u32 feature) {
  u8 zero_bin = batch.sparse_rows.zero_bins[feature];
  for (u32 offset = threadIdx.x; offset < item.n_rows; offset += CHAIN_THREADS) {
    batch.stash[item.start + offset] = zero_bin;
  }
  __syncthreads();
  visit_stored<CHAIN_THREADS>(
      batch, item, feature, [&](const StoredCell& cell) { batch.stash[cell.position] = cell.bin; });
  return {batch.stash, {}};
}

INLINE void follow_chain(const Batch& batch, u32 step, Item item, u32* histograms) {
  auto choose = [&] { return find_sparse_split(batch, item, histograms); };
  auto locate = [&](const Choice&, u32 feature) { return stash_bins(batch, item, feature); };
  for (u32 level = 1;; level++) {
    Parting parting = grow_node<CHAIN_THREADS>(batch, item, tree_of(batch, item), choose, locate);
    if (!parting.n_left) return;
    u32 side = parting.n_right > parting.n_left;
    if (threadIdx.x == 0) queue(batch, step + 1, child_of(item, parting, !side));
    item = child_of(item, parting, side);
    if (level == CHAIN_LEVELS || item.n_rows <= TINY_ROWS) break;
  }
  if (threadIdx.x == 0) queue(batch, step + 1, item);
}

// Any number of blocks, with room for `block_group` histograms in shared memory or else in
// `spilled_histograms`. They take this step's `block_items` from the last, since those are the long
// chains, and queue the smaller child of each split.
extern "C" __global__ __launch_bounds__(CHAIN_THREADS) void grow_chains(BATCH, u32 step) {
  u32 n_cells = batch.block_group * histogram_cells(batch);
  u32* histograms = batch.spilled_histograms ? batch.spilled_histograms + u64(blockIdx.x) * n_cells
                                             : shared_histograms;
  clear_cells<CHAIN_THREADS>(histograms, n_cells);
  Step& lengths = batch.steps[step];
  const Item* items = batch.block_items + (step & 1) * batch.block_capacity;
  for (u32 index; (index = take_ticket(&lengths.next_block)) < lengths.n_block;) {
    follow_chain(batch, step, items[lengths.n_block - 1 - index], histograms);
  }
}
