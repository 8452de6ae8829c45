// A block sums a chunk's rows in shared memory, and adds the result to its large node's histograms.
#pragma once
#include "histogram.cuh"

constexpr u32 SECTOR_CELLS = 8;

// Of one pass over a chunk's rows.
struct Summing {
  Range positions;
  Range candidates;
  u32* totals;  // the first candidate's
};

INLINE void add_to_total(const Batch& batch, u32* total, u32 plane, u32 amount) {
  if (amount == 0) return;
  if (is_low_plane(batch, plane)) {
    add_with_carry(total, plane_cells(batch), amount);
  } else {
    atomicAdd(total, amount);
  }
}

// With one histogram after another. A warp adds a plane at a time to the totals.
INLINE void sum_apart(const Batch& batch, const Item& item, const Summing& job) {
  fill_histograms<BLOCK_THREADS>(batch, item, job.positions, job.candidates, shared_histograms,
                                 batch.subtracts);
  u32 n_planes = (job.candidates.end - job.candidates.begin) * batch.n_planes;
  for (u32 index = warp_index(); index < n_planes; index += BLOCK_THREADS / WARP) {
    u32 plane = index % batch.n_planes;
    for (u32 bin = lane(); bin <= batch.n_bins; bin += WARP) {
      u32 cell = index * plane_cells(batch) + bin;
      add_to_total(batch, job.totals + cell, plane, shared_histograms[cell]);
    }
  }
}

// With a candidate to a lane, and to a bank of shared memory, so that no addition waits for
// another's. A warp then adds a sector from each of four histograms at a time to the totals.
INLINE void sum_interleaved(const Batch& batch, const Item& item, const Summing& job) {
  u32 lanes = batch.chunk_lanes;
  u32 n_candidates = job.candidates.end - job.candidates.begin;
  __syncthreads();
  clear_cells<BLOCK_THREADS>(shared_histograms, lanes * histogram_cells(batch));
  __syncthreads();
  if (u32 member = threadIdx.x % lanes; member < n_candidates) {
    u32 index = job.candidates.begin + member;
    u32 feature = batch.subtracts ? index : candidate(batch, item.key, index);
    u8* stash = batch.subtracts ? nullptr : stash_of<BLOCK_THREADS>(batch, index);
    Gather gather{job.positions,
                  threadIdx.x / lanes,
                  BLOCK_THREADS / lanes,
                  column_of(batch, item, feature),
                  shared_histograms + member,
                  lanes,
                  stash};
    gather_rows(batch, item.depth, gather);
  }
  __syncthreads();
  u32 member = threadIdx.x / SECTOR_CELLS;
  for (u32 plane = 0; member < n_candidates && plane < batch.n_planes; plane++) {
    for (u32 bin = threadIdx.x % SECTOR_CELLS; bin <= batch.n_bins; bin += SECTOR_CELLS) {
      u32 cell = plane * plane_cells(batch) + bin;
      u32* total = job.totals + member * histogram_cells(batch) + cell;
      add_to_total(batch, total, plane, shared_histograms[cell * lanes + member]);
    }
  }
}
