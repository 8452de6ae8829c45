// Drawing each tree's rows, and queueing its root.
#pragma once
#include "batch.cuh"

// A grid of (tiles of DRAWN_ROWS rows, trees). Counts are drawn, or read from `given`, which is
// [tree][row]. Adds to each tree's `n_rows` and `weight`; rows past its span are counted only.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void draw_rows(BATCH, Rates rates,
                                                                      const u32* given) {
  constexpr u32 LANE_ROWS = DRAWN_ROWS / BLOCK_THREADS;
  __shared__ u32 block_start;
  TreeState& tree = batch.trees[blockIdx.y];
  u32 first_row = blockIdx.x * DRAWN_ROWS + warp_index() * WARP * LANE_ROWS + lane();
  u32 counts[LANE_ROWS];
  u64 tally = 0;  // weight << 32 | rows
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    u32 row = first_row + own * WARP;
    counts[own] = 0;
    if (row >= batch.n_rows) continue;
    counts[own] =
        given ? given[u64(blockIdx.y) * batch.n_rows + row] : draw_count(rates, tree.draw_key, row);
    tally += u64(counts[own]) << 32 | (counts[own] > 0);
  }
  BlockSums sums = block_scan<BLOCK_THREADS>(tally);
  if (threadIdx.x == 0) {
    block_start = atomicAdd(&tree.n_rows, u32(sums.total));
    atomicAdd(&tree.weight, upper_half(sums.total));
  }
  __syncthreads();
  if (block_start + u32(sums.total) > batch.span) return;

  u32 position = blockIdx.y * batch.span + block_start + from_lane(u32(sums.through - tally), 0);
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    u32 row = first_row + own * WARP;
    u32 drawn = vote(counts[own]);
    u32 place = position + __popc(drawn & lanes_below());
    if (SPARSE && row < batch.n_rows)
      places_of(batch, blockIdx.y * batch.span)[row] = counts[own] ? place : NO_PLACE;
    if (counts[own]) {
      u64 target = batch.inline_targets ? batch.targets[row] : 0;
      Entry entry = (target << batch.count_bits | counts[own]) << batch.row_bits | row;
      store_entry(batch, 0, place, entry);
    }
    position += __popc(drawn);
  }
}

// A one-thread block for each tree. Puts its root on a work list, in the slot of a right child at
// the tree's first position.
extern "C" __global__ void queue_roots(BATCH) {
  const TreeState& tree = batch.trees[blockIdx.x];
  u32 start = blockIdx.x * batch.span;
  batch.marks[start] = 1;
  queue(batch, 0, {tree.root_key, start, tree.n_rows, 2 * start + 1, 0});
}
