// Filling histograms.
//
// A candidate's planes are its classes' weights or, in regression, the weight and then each
// output's sum as a low and a high word: shared memory has no fast 64-bit atomic.
#pragma once
#include "batch.cuh"

constexpr u32 GATHERS_AHEAD = 8;  // in flight for each thread, to hide the latency of memory

extern __shared__ __align__(16) u32 shared_histograms[];

INLINE u32 plane_cells(const Batch& batch) {
  return batch.n_bins + PLANE_PADDING;
}

INLINE u32 histogram_cells(const Batch& batch) {
  return batch.n_planes * plane_cells(batch);
}

INLINE u32 low_plane(u32 output) {
  return 1 + 2 * output;
}

INLINE void add_with_carry(const Batch& batch, u32* low_cell, u64 amount) {
  u32 low = amount;
  u32 high = upper_half(amount) + (atomicAdd(low_cell, low) > ~low);
  if (high) atomicAdd(low_cell + plane_cells(batch), high);
}

// `cell` is the row's bin in the first plane.
template <class Stored>
INLINE void add_row(const Batch& batch, u32* cell, Stored entry) {
  u32 count = count_of(batch, entry);
  if (!CLASSIFY) atomicAdd(cell, count);
  for (u32 output = 0; output < n_outputs(batch); output++) {
    u32 target = target_of(batch, entry, output);
    if (CLASSIFY) {
      atomicAdd(cell + (first_plane(batch, output) + target) * plane_cells(batch), count);
    } else {
      add_with_carry(batch, cell + low_plane(output) * plane_cells(batch), u64(count) * target);
    }
  }
  if (batch.counts_rows) atomicAdd(cell + (batch.n_planes - 1) * plane_cells(batch), 1);
}

// Only a node with no valid cut among its first candidates pays for the division.
INLINE u32 stash_column(const Batch& batch, u32 candidate_index) {
  if (candidate_index < batch.max_features) return candidate_index;
  return candidate_index % batch.max_features;
}

struct Range {
  u32 begin;
  u32 end;
};

template <u32 THREADS>
INLINE void clear_cells(u32* cells, u32 n_cells) {
  for (u32 index = threadIdx.x; index < n_cells / 4; index += THREADS) {
    ((uint4*)cells)[index] = {0, 0, 0, 0};
  }
}

// One thread's part in filling histograms: one candidate, at every `stride`-th position.
struct Gather {
  Range positions;
  u32 stride;
  const u8* column;
  u32* histogram;
  u8* stash;  // the candidate's cell for position 0
};

template <class Stored>
INLINE void gather_rows(const Batch& batch, const Stored* source, const Gather& gather) {
  u32 end = gather.positions.end;
  for (u32 first = gather.positions.begin; first < end; first += gather.stride * GATHERS_AHEAD) {
    Stored entries[GATHERS_AHEAD];  // 0 past the end; a row in the bag has a count
    u32 bins[GATHERS_AHEAD];
#pragma unroll
    for (u32 ahead = 0; ahead < GATHERS_AHEAD; ahead++) {
      u32 position = first + ahead * gather.stride;
      entries[ahead] = position < end ? source[position] : 0;
    }
#pragma unroll
    for (u32 ahead = 0; ahead < GATHERS_AHEAD; ahead++) {
      bins[ahead] = __ldg(gather.column + u64(row_of(batch, entries[ahead])) * batch.row_bytes);
    }
#pragma unroll
    for (u32 ahead = 0; ahead < GATHERS_AHEAD; ahead++) {
      if (entries[ahead] == 0) continue;
      u32 position = first + ahead * gather.stride;
      if (batch.stash) gather.stash[u64(position) * batch.max_features] = bins[ahead];
      u32 cell = bins[ahead] == MISSING_BIN ? batch.n_bins : bins[ahead];
      add_row(batch, gather.histogram + cell, entries[ahead]);
    }
  }
}

// Builds the histograms of some `candidates`, at most THREADS, over some of a node's `positions`.
// Neighbouring lanes take the candidates of one row, and so share its sectors of memory.
template <u32 THREADS>
INLINE void fill_histograms(const Batch& batch, const Item& item, Range positions, Range candidates,
                            u32* histograms) {
  u32 n_candidates = candidates.end - candidates.begin;
  synchronize<THREADS>();
  clear_cells<THREADS>(histograms, n_candidates * histogram_cells(batch));
  synchronize<THREADS>();

  u32 stride = THREADS / n_candidates;
  u32 offset = threadIdx.x / n_candidates;
  u32 member = threadIdx.x - offset * n_candidates;
  u32 index = candidates.begin + member;
  Gather gather{{offset < stride ? positions.begin + offset : positions.end, positions.end},
                stride,
                batch.bins + candidate(batch, item.key, index),
                histograms + member * histogram_cells(batch),
                batch.stash + stash_column(batch, index)};
  if (has_wide_entries(batch)) {
    gather_rows(batch, entries_at<u64>(batch, item.depth), gather);
  } else {
    gather_rows(batch, entries_at<u32>(batch, item.depth), gather);
  }
  synchronize<THREADS>();
}

// Adds a block's histograms to a large node's. A warp takes a plane at a time.
template <u32 THREADS>
INLINE void flush_histograms(const Batch& batch, const u32* own, u32 n_candidates, u32* totals) {
  for (u32 index = warp_index(); index < n_candidates * batch.n_planes; index += THREADS / WARP) {
    u32 plane = index % batch.n_planes;
    bool is_low = !CLASSIFY && plane % 2 == 1 && plane < low_plane(n_outputs(batch));
    for (u32 bin = lane(); bin <= batch.n_bins; bin += WARP) {
      u32 cell = index * plane_cells(batch) + bin;
      if (own[cell] == 0) continue;
      if (is_low) {
        add_with_carry(batch, totals + cell, own[cell]);
      } else {
        atomicAdd(totals + cell, own[cell]);
      }
    }
  }
}
