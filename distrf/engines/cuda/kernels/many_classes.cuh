// A whole block looks for the best cut in a few histograms of many classes.
//
// Such histograms fill shared memory, and a warp for each would leave most of the block idle. So
// warps first turn the planes into running sums, and then each thread scores one cut.
#pragma once
#include "scan.cuh"

// Padding cells: a plane's total, and in the plane of rows an extra tree's one cut.
INLINE u32 total_cell(const Batch& batch) {
  return batch.n_bins + 2;
}

INLINE u32 drawn_cell(const Batch& batch) {
  return batch.n_bins + 3;
}

// One warp, in place.
INLINE void run_up_plane(const Batch& batch, u32* plane) {
  u32 before = 0;
  for (u32 first = 0; first < batch.n_bins; first += SEGMENT_BINS) {
    uint4* quad = (uint4*)(plane + first) + lane();
    uint4 own = *quad;
    u32 sum = own.x + own.y + own.z + own.w;
    if (!any_lane(sum | before)) continue;
    u32 through = before + warp_scan(sum);
    *quad = {through - own.w - own.z - own.y, through - own.w - own.z, through - own.w, through};
    before = from_lane(through, WARP - 1);
  }
  if (lane() == 0) plane[total_cell(batch)] = before + plane[batch.n_bins];
}

// What a cut leaves on the left of a plane of running sums.
template <class Plane>
INLINE auto left_of(const Batch& batch, const Plane& plane, u32 bin, bool missing_left) {
  return plane[bin] + (missing_left ? plane[batch.n_bins] : 0);
}

// A warp takes neighbouring cuts of one candidate, and returns whether it has missing values. An
// empty bin has the gain of the one before it, and loses the tie.
INLINE bool try_cut(const Batch& batch, const Candidate& tried, u32 bin, bool missing_left,
                    WarpSearch& search) {
  u64 left = 0;
  u64 right = 0;
  u64 whole = 0;
  u32 left_weight = 0;
  u32 weight = 0;
  u32 missing = 0;
  for (u32 first = 0; first < n_classes(batch); first += WARP) {
    const u32* planes = tried.histogram + first * plane_cells(batch);
    const u32* own = planes + lane() * plane_cells(batch);
    u32 total = first + lane() < n_classes(batch) ? own[total_cell(batch)] : 0;
    whole += concentration(total);
    weight += total;
    if (total) missing += own[batch.n_bins];
    for (u32 present = vote(total); present; present &= present - 1) {
      const u32* plane = planes + (__ffs(present) - 1) * plane_cells(batch);
      u32 count = left_of(batch, plane, bin, missing_left);
      left_weight += count;
      left += concentration(count);
      right += concentration(plane[total_cell(batch)] - count);
    }
  }
  whole = warp_sum(whole);
  weight = warp_sum(weight);
  missing = warp_sum(missing);

  u32 order = cut_order(tried.index, bin, missing_left);
  Cut cut{order, left_weight, weight, left_weight, weight, missing != 0};
  bool proposes = !(missing_left && left_weight == missing);
  if (batch.counts_rows) {
    const u32* rows = tried.histogram + n_classes(batch) * plane_cells(batch);
    cut.left_rows = left_of(batch, rows, bin, missing_left);
    cut.n_rows = rows[total_cell(batch)];
    proposes &= !batch.random_cuts || bin == rows[drawn_cell(batch)];
  }
  if (proposes && is_allowed(batch, cut, search.min_leaf_weight)) {
    consider(search.best, cut, class_gain(left, right, whole, left_weight, weight - left_weight));
  }
  return missing != 0;
}

// Improves each thread's best with its cuts of the `candidates`, and spoils their histograms.
INLINE void scan_together(const Batch& batch, const Item& item, Range candidates, u32* histograms,
                          WarpSearch& search) {
  for (u32 index = candidates.begin; index < candidates.end; index++) {
    u32* histogram = histograms + (index - candidates.begin) * histogram_cells(batch);
    for (u32 plane = warp_index(); plane < batch.n_planes; plane += BLOCK_THREADS / WARP) {
      u32* cells = histogram + plane * plane_cells(batch);
      if (batch.random_cuts && plane == batch.n_planes - 1) {
        u32 drawn = draw_cut(batch, histogram, item.key, candidate(batch, item.key, index));
        if (lane() == 0) cells[drawn_cell(batch)] = drawn;
        __syncwarp();
      }
      run_up_plane(batch, cells);
    }
  }
  __syncthreads();
  u32 bin = threadIdx.x % batch.n_bins;
  for (u32 index = candidates.begin + threadIdx.x / batch.n_bins; index < candidates.end;
       index += BLOCK_THREADS / batch.n_bins) {
    const u32* histogram = histograms + (index - candidates.begin) * histogram_cells(batch);
    Candidate tried{index, histogram[bin_count_cell(batch)], histogram};
    if (bin - lane() >= tried.bin_count) continue;
#pragma unroll 1
    for (u32 missing_left = 0; missing_left < 2; missing_left++) {
      if (!try_cut(batch, tried, bin, missing_left, search)) break;
    }
  }
}
