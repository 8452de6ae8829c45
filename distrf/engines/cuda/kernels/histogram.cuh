// How histograms are laid out.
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
  bool is_rough;     // a constant, or the loops that add rows would branch at every cell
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

INLINE u32* bytes_past(u32* cell, u32 n_bytes) {
  return (u32*)((u8*)cell + n_bytes);
}

INLINE u32* planes_past(const Batch& batch, u32* cell, u32 n_planes) {
  return bytes_past(cell, n_planes * batch.plane_bytes);
}

template <u32 THREADS>
INLINE void clear_cells(u32* cells, u32 n_cells) {
#pragma unroll 2
  for (u32 index = threadIdx.x % THREADS; index < n_cells / 4; index += THREADS) {
    ((uint4*)cells)[index] = {0, 0, 0, 0};
  }
}
