// Placing a feature's bins on its sorted sample, with the arithmetic of cpu/binning.py.
#pragma once
#include "floats.cuh"

// Writes where each distinct key first stands, and then where the last one ends.
INLINE u32 find_distinct(const u64* keys, u32 n_values, u32* starts) {
  u32 n_starts = 0;
  for (u32 tile = 0; tile <= n_values; tile += WIDE_THREADS) {
    u32 index = tile + threadIdx.x;
    u64 key = index < n_values ? keys[index] : MISSING_KEY;
    bool is_start = index <= n_values && (index == 0 || key != keys[index - 1]);
    BlockSums sums = block_scan<WIDE_THREADS>(is_start);
    if (is_start) starts[n_starts + sums.through - 1] = index;
    n_starts += sums.total;
  }
  __syncthreads();
  return n_starts - 1;
}

// The cap at which the sum of min(gap, cap) is about `n_edges * cap`.
template <class Gap>
INLINE u64 find_cap(Gap gap_at, u32 n_gaps, u32 n_edges) {
  u64 cap = 1ull << 62;
  u64 n_capped = ~0ull;
  while (true) {
    u64 rest = 0;
    u64 over = 0;
    for (u32 index = threadIdx.x; index < n_gaps; index += WIDE_THREADS) {
      u64 gap = gap_at(index);
      over += gap > cap;
      rest += gap > cap ? 0 : gap;
    }
    over = block_scan<WIDE_THREADS>(over).total;
    if (over == n_capped) return cap;
    cap = (block_scan<WIDE_THREADS>(rest).total - 1) / (n_edges - over) + 1;
    n_capped = over;
  }
}

INLINE u64 in_caps(u64 gap, u64 cap) {
  return u64(min(double(gap) / double(cap), double(MOST_CAPS)) * CAP_UNITS) + 1;
}

struct Placing {
  const u64* keys;  // [feature][n_values], sorted
  u32* starts;      // [feature][n_values + 1], scratch
  u64* steps;       // [feature][n_values], scratch
  double* lows;     // [feature][BIN_SLOTS]
  double* highs;
  double* edges;
  u32* counts;
  u32 n_values;
  u32 n_bins;
};

// A block for each feature. Reads its sorted `keys`, and writes its `lows`, `highs` and count.
extern "C" __global__ __launch_bounds__(WIDE_THREADS) void place_bins(Placing placing) {
  u64 feature = blockIdx.x;
  const u64* keys = placing.keys + feature * placing.n_values;
  u32* starts = placing.starts + feature * (placing.n_values + 1);
  u64* steps = placing.steps + feature * placing.n_values;
  double* lows = placing.lows + feature * BIN_SLOTS;
  double* highs = placing.highs + feature * BIN_SLOTS;
  auto value = [&](u32 index) { return value_of(keys[starts[index]]); };

  u32 n_distinct = find_distinct(keys, placing.n_values, starts);
  bool each_has_a_bin = n_distinct <= placing.n_bins;
  if (threadIdx.x < BIN_SLOTS) {
    bool used = each_has_a_bin && threadIdx.x < n_distinct;
    lows[threadIdx.x] = highs[threadIdx.x] = used ? value(threadIdx.x) : infinity();
  }
  if (each_has_a_bin) {
    if (threadIdx.x == 0) placing.counts[feature] = n_distinct;
    return;
  }

  // Each thread reads back only the steps that it wrote.
  u32 n_gaps = n_distinct - 1;
  double least = value(isinf(value(0)) ? 1 : 0);
  double greatest = value(isinf(value(n_gaps)) ? n_gaps - 1 : n_gaps);
  double reach = greatest * 0.5 - least * 0.5;
  for (u32 gap = threadIdx.x; gap < n_gaps; gap += WIDE_THREADS) {
    double width = value(gap + 1) * 0.5 - value(gap) * 0.5;
    steps[gap] = width < reach ? max(1ull, u64(width / reach * WIDTH_UNITS)) : WIDTH_UNITS;
  }
  auto rank_at = [&](u32 gap) { return u64(starts[gap + 2] - starts[gap]); };
  auto step_at = [&](u32 gap) { return steps[gap]; };
  u64 rank_cap = find_cap(rank_at, n_gaps, placing.n_bins - 1);
  u64 width_cap = find_cap(step_at, n_gaps, placing.n_bins - 1);
  for (u32 gap = threadIdx.x; gap < n_gaps; gap += WIDE_THREADS) {
    steps[gap] = in_caps(rank_at(gap), rank_cap) + in_caps(steps[gap], width_cap);
  }

  u64 cap = find_cap(step_at, n_gaps, placing.n_bins - 1);
  u64 position = cap / 2;
  for (u32 tile = 0; tile < n_gaps; tile += WIDE_THREADS) {
    u32 gap = tile + threadIdx.x;
    u64 step = gap < n_gaps ? min(steps[gap], cap) : 0;
    BlockSums sums = block_scan<WIDE_THREADS>(step);
    u64 bin = (position + sums.through) / cap;
    if (position + sums.through - step < bin * cap) {
      highs[bin - 1] = value(gap);
      lows[bin] = value(gap + 1);
    }
    position += sums.total;
  }
  if (threadIdx.x > 0) return;
  lows[0] = value(0);
  highs[position / cap] = value(n_gaps);
  placing.counts[feature] = position / cap + 1;
}

// A block of BIN_SLOTS threads for each feature, after `place_bins`. Writes `edges` as
// table/bins.py does.
extern "C" __global__ void place_edges(Placing placing) {
  u64 slot = u64(blockIdx.x) * BIN_SLOTS + threadIdx.x;
  double edge = infinity();
  if (threadIdx.x + 1 < placing.counts[blockIdx.x]) {
    double below = placing.highs[slot];
    double above = placing.lows[slot + 1];
    double middle = below * 0.5 + above * 0.5;
    edge = middle >= below && middle < above ? middle : below;
  }
  placing.edges[slot] = edge;
}
