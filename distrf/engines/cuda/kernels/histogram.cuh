// Filling histograms.
//
// A candidate's planes are its classes' weights or, in regression, the weight and then each
// output's sum as a low and a high word: shared memory has no fast 64-bit atomic.
#pragma once
#include "batch.cuh"

extern __shared__ __align__(16) u32 shared_histograms[];

INLINE u32 plane_cells(const Batch& batch) {
  return batch.n_bins + PLANE_PADDING;
}

// A rough histogram has the weight and one word for each output; see screening.cuh.
struct Precision {
  bool is_rough;
  u32 dropped_bits;  // of each target
};

INLINE u32 histogram_cells(const Batch& batch, Precision precision = {}) {
  return (precision.is_rough ? 1 + batch.n_outputs : batch.n_planes) * plane_cells(batch);
}

INLINE u32 cell_of(const Batch& batch, u32 bin) {
  return bin == MISSING_BIN ? batch.n_bins : bin;
}

// Over all outputs.
INLINE u32 n_classes(const Batch& batch) {
  return batch.n_planes - batch.counts_rows;
}

// A padding cell, in which `fill_histograms` notes how many bins the candidate has.
INLINE u32 bin_count_cell(const Batch& batch) {
  return batch.n_bins + 1;
}

INLINE u32 low_plane(u32 output) {
  return 1 + 2 * output;
}

INLINE bool is_low_plane(const Batch& batch, u32 plane) {
  return !CLASSIFY && plane % 2 == 1 && plane < low_plane(n_outputs(batch));
}

// Returns what must be added to the high word.
INLINE u32 add_low(u32* low_cell, u64 amount) {
  u32 low = amount;
  return upper_half(amount) + (atomicAdd(low_cell, low) > ~low);
}

// A thread takes some neighbouring positions at once. Their entries come in wide loads, their
// gathers and additions are in flight together, and their bins are stashed in one store.
template <class Stored, u32 ROWS>
struct __align__(ROWS * sizeof(Stored) < 16 ? ROWS * sizeof(Stored) : 16) Run {
  Stored entries[ROWS];  // 0 outside the node, which adds nothing; a row in the bag has a count
};

template <class Stored, u32 ROWS>
INLINE void add_output(const Batch& batch, const Run<Stored, ROWS>& run, const u32* cells,
                       const u32* targets, u32 output, u32* histogram) {
  u32* plane =
      histogram + (CLASSIFY ? first_plane(batch, output) : low_plane(output)) * plane_cells(batch);
  u32 highs[ROWS];
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    u32 count = count_of(batch, run.entries[own]);
    if (CLASSIFY) {
      atomicAdd(plane + targets[own] * plane_cells(batch) + cells[own], count);
    } else {
      highs[own] = add_low(plane + cells[own], u64(count) * targets[own]);
    }
  }
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    if (!CLASSIFY && highs[own]) atomicAdd(plane + plane_cells(batch) + cells[own], highs[own]);
  }
}

template <class Stored, u32 ROWS>
INLINE void add_roughly(const Batch& batch, const Run<Stored, ROWS>& run, const u32* cells,
                        const u32* targets, u32 dropped_bits, u32* plane) {
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    u32 count = count_of(batch, run.entries[own]);
    atomicAdd(plane + cells[own], count * (targets[own] >> dropped_bits));
  }
}

// A row's targets share a sector, which would leave the L1 cache between one output and the next.
constexpr u32 OUTPUTS_AT_ONCE = SEVERAL_OUTPUTS ? 4 : 1;

// Past the last output, that one is repeated.
template <class Stored>
INLINE uint4 four_targets(const Batch& batch, Stored entry, u32 first, bool are_aligned) {
  if (are_aligned) {
    return __ldg(
        (const uint4*)(batch.targets + u64(row_of(batch, entry)) * batch.n_outputs + first));
  }
  auto at = [&](u32 output) { return target_of(batch, entry, min(output, n_outputs(batch) - 1)); };
  return {at(first), at(first + 1), at(first + 2), at(first + 3)};
}

// `cells` has each row's place in a plane.
template <class Stored, u32 ROWS>
INLINE void add_rows(const Batch& batch, const Run<Stored, ROWS>& run, const u32* cells,
                     u32* histogram, Precision precision = {}) {
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    if (!CLASSIFY) atomicAdd(histogram + cells[own], count_of(batch, run.entries[own]));
  }
  for (u32 first = 0; first < n_outputs(batch); first += OUTPUTS_AT_ONCE) {
    u32 targets[4][ROWS];
#pragma unroll
    for (u32 own = 0; own < ROWS; own++) {
      uint4 four = four_targets(batch, run.entries[own], first, n_outputs(batch) % 4 == 0);
      targets[0][own] = four.x;
      targets[1][own] = four.y;
      targets[2][own] = four.z;
      targets[3][own] = four.w;
    }
#pragma unroll
    for (u32 offset = 0; offset < OUTPUTS_AT_ONCE; offset++) {
      u32 output = first + offset;
      if (output >= n_outputs(batch)) continue;
      if (precision.is_rough) {
        u32* plane = histogram + (1 + output) * plane_cells(batch);
        add_roughly(batch, run, cells, targets[offset], precision.dropped_bits, plane);
      } else {
        add_output(batch, run, cells, targets[offset], output, histogram);
      }
    }
  }
  if (!batch.counts_rows || precision.is_rough) return;
  u32* rows = histogram + (batch.n_planes - 1) * plane_cells(batch);
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    atomicAdd(rows + cells[own], u32(run.entries[own] != 0));
  }
}

// A warp's rows stay in cache, so only blocks keep their bins.
template <u32 THREADS>
INLINE u8* stash_of(const Batch& batch, u32 candidate_index) {
  if (THREADS == WARP || !batch.stash) return nullptr;
  return batch.stash + u64(candidate_index % batch.max_features) * batch.n_positions;
}

template <u32 THREADS>
INLINE void clear_cells(u32* cells, u32 n_cells) {
  for (u32 index = threadIdx.x % THREADS; index < n_cells / 4; index += THREADS) {
    ((uint4*)cells)[index] = {0, 0, 0, 0};
  }
}

// One thread's part in filling histograms: one candidate, over every `stride`-th run of positions.
struct Gather {
  Range positions;
  u32 first_run;
  u32 stride;
  Column column;
  u32* histogram;
  u8* stash;
  Precision precision;
};

template <class Stored>
INLINE void stash_run(const Run<Stored, RUN_ROWS>& run, const u32* bins, bool is_whole, u8* stash) {
  static_assert(RUN_ROWS == sizeof(uint2));
  if (is_whole) {
    *(uint2*)stash = {bins[0] | bins[1] << 8 | bins[2] << 16 | bins[3] << 24,
                      bins[4] | bins[5] << 8 | bins[6] << 16 | bins[7] << 24};
    return;
  }
#pragma unroll
  for (u32 own = 0; own < RUN_ROWS; own++) {
    if (run.entries[own]) stash[own] = bins[own];
  }
}

template <u32 THREADS, class Stored>
INLINE void gather_rows(const Batch& batch, const Stored* source, const Gather& gather) {
  // A warp holds few of the larger histograms, and long runs of its few rows would leave lanes
  // idle.
  constexpr bool IS_SHORT = THREADS == WARP && (ONE_SET_OF_CLASSES || SEVERAL_OUTPUTS);
  constexpr u32 ROWS = IS_SHORT ? RUN_ROWS / 2 : RUN_ROWS;
  auto [begin, end] = gather.positions;
  for (u32 first = (begin / ROWS + gather.first_run) * ROWS; first < end;
       first += gather.stride * ROWS) {
    Run<Stored, ROWS> run = *(const Run<Stored, ROWS>*)(source + first);
    bool is_whole = first >= begin && first + ROWS <= end;
    if (!is_whole) {
#pragma unroll
      for (u32 own = 0; own < ROWS; own++) {
        if (first + own - begin >= end - begin) run.entries[own] = 0;
      }
    }
    u32 bins[ROWS];
#pragma unroll
    for (u32 own = 0; own < ROWS; own++) {
      bins[own] = bin_of(batch, run.entries[own], gather.column);
    }
    if constexpr (THREADS > WARP) {
      if (gather.stash) stash_run(run, bins, is_whole, gather.stash + first);
    }
#pragma unroll
    for (u32 own = 0; own < ROWS; own++) {
      bins[own] = cell_of(batch, bins[own]);
    }
    add_rows(batch, run, bins, gather.histogram, gather.precision);
  }
}

// The candidates of one pass over a node's rows. Along columns, each has at least a warp.
template <u32 THREADS>
INLINE u32 group_size(const Batch& batch, const Item& item, u32 block_group) {
  if (THREADS == WARP) return batch.warp_group;
  return reads_columns(batch, item) ? min(block_group, THREADS / WARP) : block_group;
}

// Builds the histograms of a group of `candidates` over some of a node's `positions`. Neighbouring
// lanes share sectors of memory: they take the candidates of one row, or the rows of one column.
// With `in_order`, candidate k is feature k, and no bins are stashed.
template <u32 THREADS>
INLINE void fill_histograms(const Batch& batch, const Item& item, Range positions, Range candidates,
                            u32* histograms, bool in_order = false, Precision precision = {}) {
  u32 n_candidates = candidates.end - candidates.begin;
  synchronize<THREADS>();
  clear_cells<THREADS>(histograms, n_candidates * histogram_cells(batch, precision));
  synchronize<THREADS>();

  u32 stride = THREADS / n_candidates;
  bool by_column = THREADS > WARP && reads_columns(batch, item);
  u32 minor = by_column ? stride : n_candidates;
  u32 major = threadIdx.x / minor;
  u32 member = by_column ? major : threadIdx.x - major * minor;
  u32 first_run = by_column ? threadIdx.x - major * minor : major;
  if (threadIdx.x < stride * n_candidates) {
    u32 index = candidates.begin + member;
    u32 feature = in_order ? index : candidate(batch, item.key, index);
    u32 bin_count = batch.bin_counts[feature];
    Gather gather{positions,
                  first_run,
                  stride,
                  column_of(batch, item, feature),
                  histograms + member * histogram_cells(batch, precision),
                  in_order || precision.is_rough ? nullptr : stash_of<THREADS>(batch, index),
                  precision};
    if (has_wide_entries(batch)) {
      gather_rows<THREADS>(batch, entries_at<u64>(batch, item.depth), gather);
    } else {
      gather_rows<THREADS>(batch, entries_at<u32>(batch, item.depth), gather);
    }
    if (first_run == 0) gather.histogram[bin_count_cell(batch)] = bin_count;
  }
  synchronize<THREADS>();
}

// Adds a block's histograms to a large node's. A warp takes a plane at a time.
template <u32 THREADS>
INLINE void flush_histograms(const Batch& batch, const u32* own, u32 n_candidates, u32* totals) {
  for (u32 index = warp_index(); index < n_candidates * batch.n_planes; index += THREADS / WARP) {
    u32 plane = index % batch.n_planes;
    bool is_low = is_low_plane(batch, plane);
    for (u32 bin = lane(); bin <= batch.n_bins; bin += WARP) {
      u32 cell = index * plane_cells(batch) + bin;
      if (own[cell] == 0) continue;
      if (!is_low) {
        atomicAdd(totals + cell, own[cell]);
      } else if (add_low(totals + cell, own[cell])) {
        atomicAdd(totals + cell + plane_cells(batch), 1);
      }
    }
  }
}
