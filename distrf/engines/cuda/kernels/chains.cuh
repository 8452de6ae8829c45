// A sparse table's nodes, until they are tiny.
//
// A split there seldom takes more than a few rows from a node, so trees are chains thousands of
// levels long, and a block follows one for many levels of a step. A candidate's histogram takes
// only its stored cells, and its zero bin what they leave of the node's totals. Those are summed
// when a block takes the chain up, and then lose each smaller child's.
#pragma once
#include "adding.cuh"
#include "node.cuh"
#include "peeling.cuh"
#include "scan.cuh"

constexpr u32 CHAIN_LEVELS = 32;  // of a step: a few milliseconds

INLINE void add_to_cell(const Batch& batch, u32* histogram, u32 cell, Entry entry) {
  u32* place = histogram + cell;
  add_rows(batch, Run<Entry, 1>{entry}, &place, Targets<1>(batch, &entry, 0));
}

// Adds each of a node's rows to `totals`, in the cell of the lane that reads it, and calls
// `visit(position, entry)`.
template <class Visit>
INLINE void sum_node(const Batch& batch, const Item& item, u32* totals, Visit visit) {
  for (u32 first = threadIdx.x; first < item.n_rows; first += CHAIN_THREADS * CELLS_AHEAD) {
    Entry entries[CELLS_AHEAD];
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      u32 offset = first + own * CHAIN_THREADS;
      entries[own] = offset < item.n_rows ? load_entry(batch, item.depth, item.start + offset) : 0;
    }
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      if (!entries[own]) continue;
      add_to_cell(batch, totals, lane(), entries[own]);
      visit(item.start + first + own * CHAIN_THREADS, entries[own]);
    }
  }
  __syncthreads();
}

// Sums a chain's first node, and copies its entries to the other buffer for `peel`.
INLINE void take_up(const Batch& batch, const Item& item, u32* totals) {
  clear_cells<CHAIN_THREADS>(totals, histogram_cells(batch));
  __syncthreads();
  sum_node(batch, item, totals,
           [&](u32 position, Entry entry) { store_entry(batch, item.depth + 1, position, entry); });
}

// Takes a child's rows out of `totals`. The `spare` histogram is clear before and after.
INLINE void take_out(const Batch& batch, const Item& child, u32* totals, u32* spare) {
  sum_node(batch, child, spare, [](u32, Entry) {});
  for (u32 plane = warp_index(); plane < batch.n_planes; plane += CHAIN_THREADS / WARP) {
    u32 cell = plane * plane_cells(batch) + lane();
    u32 amount = spare[cell];
    spare[cell] = 0;
    bool borrows = atomicSub(totals + cell, amount) < amount;
    if (borrows && is_low_plane(batch, plane)) atomicSub(totals + cell + plane_cells(batch), 1);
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

// The first of `histograms` has the node's totals, and each of the others serves a warp.
INLINE Choice find_sparse_split(const Batch& batch, const Item& item, u32* histograms) {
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

INLINE void follow_chain(const Batch& batch, u32 step, Item item, u32* histograms) {
  for (u32 level = 1;; level++) {
    auto choose = [&] {
      if (level == 1) take_up(batch, item, histograms);
      return find_sparse_split(batch, item, histograms);
    };
    auto part = [&](const Choice& choice, u32 feature, Parting* parting) {
      peel(batch, item, feature, choice, parting);
    };
    Parting parting = grow_node<CHAIN_THREADS>(batch, item, tree_of(batch, item), choose, part);
    if (!parting.n_left) return;
    u32 side = parting.n_right > parting.n_left;
    Item smaller = child_of(item, parting, !side);
    if (threadIdx.x == 0) queue(batch, step + 1, smaller);
    item = child_of(item, parting, side);
    if (level == CHAIN_LEVELS || item.n_rows <= TINY_ROWS) break;
    take_out(batch, smaller, histograms, histograms + histogram_cells(batch));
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
