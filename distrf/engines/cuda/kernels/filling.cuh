// Filling the histograms of a node's candidates, in one pass over its rows.
#pragma once
#include "adding.cuh"

// As `cell_of`, in one instruction. It may leave missing values in the last bin, for
// `move_missing`.
INLINE u32* near_cell(const Batch& batch, u32* histogram, u32 bin) {
  return bytes_past(histogram, 4 * min(bin, batch.n_bins));
}

template <u32 THREADS>
INLINE void move_missing(const Batch& batch, u32* histograms, u32 n_cells) {
  if (batch.n_bins <= MISSING_BIN) return;
  constexpr u32 PLANE_CELLS = BIN_SLOTS + PLANE_PADDING;
  for (u32 cell = threadIdx.x * PLANE_CELLS; cell < n_cells; cell += THREADS * PLANE_CELLS) {
    histograms[cell + BIN_SLOTS] = histograms[cell + MISSING_BIN];
    histograms[cell + MISSING_BIN] = 0;
  }
  synchronize<THREADS>();
}

template <u32 ROWS, class Stored>
INLINE Run<Stored, ROWS> load_run(const Stored* source, u32 first, Range positions) {
  Run<Stored, ROWS> run = *(const Run<Stored, ROWS>*)(source + first);
  if (first >= positions.begin && first + ROWS <= positions.end) return run;
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    if (first + own - positions.begin >= positions.end - positions.begin) run.entries[own] = 0;
  }
  return run;
}

// A warp's rows stay in cache, so only blocks keep their bins.
template <u32 THREADS>
INLINE u8* stash_of(const Batch& batch, u32 candidate_index) {
  if (THREADS == WARP || !batch.stash) return nullptr;
  bool is_later = candidate_index >= batch.max_features;  // seldom, which spares the division
  return strided(batch.stash,
                 is_later ? settled(candidate_index) % batch.max_features : candidate_index,
                 batch.n_positions);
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
  // Several outputs' targets take the registers. And a warp holds few histograms of many classes,
  // so long runs of its few rows would leave lanes idle.
  constexpr bool IS_SHORT = SEVERAL_OUTPUTS || (THREADS == WARP && ONE_SET_OF_CLASSES);
  constexpr u32 ROWS = IS_SHORT ? RUN_ROWS / 2 : RUN_ROWS;
  auto [begin, end] = gather.positions;
  for (u32 first = (begin / ROWS + gather.first_run) * ROWS; first < end;
       first += gather.stride * ROWS) {
    Run<Stored, ROWS> run = load_run<ROWS>(source, first, gather.positions);
    bool is_whole = first >= begin && first + ROWS <= end;
    u32 bins[ROWS];
#pragma unroll
    for (u32 own = 0; own < ROWS; own++) {
      bins[own] = bin_of(batch, run.entries[own], gather.column);
    }
    Targets<ROWS> targets(batch, run.entries, 0);
    if constexpr (THREADS > WARP && !IS_SHORT) {
      if (gather.stash) stash_run(run, bins, is_whole, gather.stash + first);
    }
    u32* cells[ROWS];
#pragma unroll
    for (u32 own = 0; own < ROWS; own++) {
      cells[own] = near_cell(batch, gather.histogram, bins[own]);
    }
    add_rows(batch, run, cells, targets, gather.precision);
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
// If there are `indexes`, the range is of places in that list.
template <u32 THREADS>
INLINE void fill_histograms(const Batch& batch, const Item& item, Range positions, Range candidates,
                            u32* histograms, Precision precision = {},
                            const u32* indexes = nullptr) {
  u32 n_candidates = candidates.end - candidates.begin;
  u32 n_cells = n_candidates * histogram_cells(batch, precision);
  synchronize<THREADS>();
  clear_cells<THREADS>(histograms, n_cells);
  synchronize<THREADS>();

  u32 stride = small_quotient(THREADS, n_candidates);
  bool by_column = THREADS > WARP && reads_columns(batch, item);
  u32 minor = by_column ? stride : n_candidates;
  u32 major = small_quotient(threadIdx.x, minor);
  u32 member = by_column ? major : threadIdx.x - major * minor;
  u32 first_run = by_column ? threadIdx.x - major * minor : major;
  if (threadIdx.x < stride * n_candidates) {
    u32 index = indexes ? indexes[candidates.begin + member] : candidates.begin + member;
    u32 feature = candidate(batch, item.key, index);
    u32 bin_count = batch.bin_counts[feature];
    Gather gather{positions,
                  first_run,
                  stride,
                  column_of(batch, item, feature),
                  histograms + member * histogram_cells(batch, precision),
                  stash_of<THREADS>(batch, index),
                  precision};
    if (has_wide_entries(batch)) {
      gather_rows<THREADS>(batch, entries_at<u64>(batch, item.depth), gather);
    } else {
      gather_rows<THREADS>(batch, entries_at<u32>(batch, item.depth), gather);
    }
    if (first_run == 0) gather.histogram[bin_count_cell(batch)] = bin_count;
  }
  synchronize<THREADS>();
  move_missing<THREADS>(batch, histograms, n_cells);
}
