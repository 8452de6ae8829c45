// A whole block looks for the best cut in one histogram of several outputs' sums, as it does for
// many classes: warps turn the planes into running sums, and then each thread scores one cut.
#pragma once
#include "many_classes.cuh"

// An output's two planes.
struct WidePlane {
  u32* low;
  u32* high;

  INLINE WidePlane(const Batch& batch, u32* histogram, u32 output)
      : low(planes_past(batch, histogram, low_plane(output))), high(planes_past(batch, low, 1)) {}

  INLINE u64 operator[](u32 cell) const {
    return u64(high[cell]) << 32 | low[cell];
  }

  INLINE void set(u32 cell, u64 sum) const {
    low[cell] = sum;
    high[cell] = upper_half(sum);
  }
};

// As `run_up_plane`.
INLINE void run_up_wide_plane(const Batch& batch, const WidePlane& plane) {
  u64 before = 0;
  for (u32 first = lane() * LANE_BINS; first < batch.n_bins; first += SEGMENT_BINS) {
    u64 left[LANE_BINS];
    u64 sum = 0;
#pragma unroll
    for (u32 own = 0; own < LANE_BINS; own++) {
      sum += plane[first + own];
      left[own] = sum;
    }
    u64 through = before + warp_scan(sum);
#pragma unroll
    for (u32 own = 0; own < LANE_BINS; own++) {
      plane.set(first + own, through - sum + left[own]);
    }
    before = from_lane(through, WARP - 1);
  }
  if (lane() == 0) plane.set(total_cell(batch), before + plane[batch.n_bins]);
}

INLINE void try_output_cut(const Batch& batch, u32 index, u32* histogram, u32 bin,
                           bool missing_left, WarpSearch& search) {
  const u32* rows = planes_past(batch, histogram, batch.counts_rows ? batch.n_planes - 1 : 0);
  Cut cut{cut_order(index, bin, missing_left),
          left_of(batch, rows, bin, missing_left),
          rows[total_cell(batch)],
          left_of(batch, histogram, bin, missing_left),
          histogram[total_cell(batch)],
          histogram[batch.n_bins] != 0};
  if (!is_allowed(batch, cut, search.min_leaf_weight)) return;
  double gain = 0;
#pragma unroll 2
  for (u32 output = 0; output < batch.n_outputs; output++) {
    WidePlane sums(batch, histogram, output);
    u64 left = left_of(batch, sums, bin, missing_left);
    u64 right = sums[total_cell(batch)] - left;
    gain += value_gain(left, right, cut.left_weight, cut.weight - cut.left_weight);
  }
  consider(search.best, cut, gain);
}

// Improves each thread's best with its cuts of the candidate at `index`, and spoils the histogram.
// The caller guarantees that cuts are not random.
INLINE void scan_outputs_together(const Batch& batch, u32 index, u32* histogram,
                                  WarpSearch& search) {
  for (u32 job = warp_index(); job <= batch.n_outputs + batch.counts_rows;
       job += BLOCK_THREADS / WARP) {
    if (job < batch.n_outputs) {
      run_up_wide_plane(batch, {batch, histogram, job});
    } else {
      u32 plane = job == batch.n_outputs ? 0 : batch.n_planes - 1;
      run_up_plane(batch, planes_past(batch, histogram, plane));
    }
  }
  __syncthreads();
  u32 bin = threadIdx.x;
  if (bin >= batch.n_bins || histogram[bin] == (bin ? histogram[bin - 1] : 0)) return;
#pragma unroll 1
  for (u32 turn = 0; turn <= (histogram[batch.n_bins] != 0); turn++) {
    try_output_cut(batch, index, histogram, bin, turn, search);
  }
}
