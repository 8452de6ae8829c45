// Summing a chunk of a large node, and adding it to the node's totals.
#pragma once
#include "filling.cuh"

template <class Stored>
INLINE void gather_words(const Batch& batch, const Stored* source, const Gather& gather) {
  constexpr bool HAS_REGISTERS = CLASSIFY && !SEVERAL_OUTPUTS && sizeof(Stored) == 4;
  constexpr u32 ROWS = HAS_REGISTERS ? RUN_ROWS : RUN_ROWS / 2;
  auto [begin, end] = gather.positions;
  for (u32 first = (begin / ROWS + gather.first_run) * ROWS; first < end;
       first += gather.stride * ROWS) {
    Run<Stored, ROWS> run = load_run<ROWS>(source, first, gather.positions);
    u32 words[ROWS];
#pragma unroll
    for (u32 own = 0; own < ROWS; own++) {
      words[own] = __ldg(strided((const u32*)gather.column.first, row_of(batch, run.entries[own]),
                                 batch.row_bytes));
    }
#pragma unroll SEVERAL_OUTPUTS ? 1 : WORD_BINS
    for (u32 offset = 0; offset < WORD_BINS; offset++) {
      Targets<ROWS> targets(batch, run.entries, 0);
      u32* histogram = planes_past(batch, gather.histogram, offset * batch.n_planes);
      u32* cells[ROWS];
#pragma unroll
      for (u32 own = 0; own < ROWS; own++) {
        cells[own] = near_cell(batch, histogram, __byte_perm(words[own], 0, 0x4440 + offset));
      }
      add_rows(batch, run, cells, targets);
    }
  }
}

// As `fill_histograms`, for neighbouring `features` that start at a word of the row. A lane takes a
// whole word, so there must be room for the histograms of the last one's padding.
INLINE void fill_in_order(const Batch& batch, const Item& item, Range positions, Range features,
                          u32* histograms) {
  u32 n_words = (features.end - features.begin + WORD_BINS - 1) / WORD_BINS;
  u32 word_cells = WORD_BINS * histogram_cells(batch);
  __syncthreads();
  clear_cells<BLOCK_THREADS>(histograms, n_words * word_cells);
  __syncthreads();
  u32 word = threadIdx.x % n_words;
  Gather gather{positions,
                threadIdx.x / n_words,
                BLOCK_THREADS / n_words,
                {batch.bins + features.begin + word * WORD_BINS},
                histograms + word * word_cells};
  if (gather.first_run < gather.stride && has_wide_entries(batch)) {
    gather_words(batch, entries_at<u64>(batch, item.depth), gather);
  } else if (gather.first_run < gather.stride) {
    gather_words(batch, entries_at<u32>(batch, item.depth), gather);
  }
  __syncthreads();
  move_missing<BLOCK_THREADS>(batch, histograms, n_words * word_cells);
}

// Adds a block's histograms to a large node's. A warp takes a plane at a time, and has all of its
// additions in flight before it looks for a carry.
template <u32 THREADS>
INLINE void flush_histograms(const Batch& batch, const u32* own, u32 n_candidates, u32* totals) {
  constexpr u32 LANE_CELLS = BIN_SLOTS / WARP + 1;
  for (u32 index = warp_index(); index < n_candidates * batch.n_planes; index += THREADS / WARP) {
    bool is_low = is_low_plane(batch, index % batch.n_planes);
    u32 first = index * plane_cells(batch) + lane();
    u32 amounts[LANE_CELLS];
    u32 before[LANE_CELLS] = {};
#pragma unroll
    for (u32 turn = 0; turn < LANE_CELLS; turn++) {
      amounts[turn] = turn * WARP + lane() <= batch.n_bins ? own[first + turn * WARP] : 0;
    }
#pragma unroll
    for (u32 turn = 0; turn < LANE_CELLS; turn++) {
      u32* total = totals + first + turn * WARP;
      if (amounts[turn] && is_low) before[turn] = atomicAdd(total, amounts[turn]);
      if (amounts[turn] && !is_low) atomicAdd(total, amounts[turn]);
    }
#pragma unroll
    for (u32 turn = 0; turn < LANE_CELLS; turn++) {
      if (before[turn] > ~amounts[turn])
        atomicAdd(totals + first + turn * WARP + plane_cells(batch), 1);
    }
  }
}
