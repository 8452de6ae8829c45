// One warp bounds a candidate's gain from its rough histogram; see screening.cuh.
#pragma once
#include "adding.cuh"
#include "scores.cuh"

constexpr u32 ROUGH_BINS = BIN_SLOTS / WARP;  // to a lane
constexpr u32 SCANNED_PLANES = 4;             // at once; more would spill registers
constexpr float ROUGH_ROUNDING = 2048;  // twice what float32 can lose of a sum of 31 bits, centred
// (a + b)^2 is at most (1 + 1 / k) a^2 + (1 + k) b^2 for any k. This one suits a small b.
constexpr float ERROR_SCALE = 128;

// The fewest with which a sum over the node, measured from its first row, fits an int.
INLINE u32 bits_to_drop(const Batch& batch, const Item& item) {
  __shared__ u32 all_distances;
  if (threadIdx.x == 0) all_distances = 0;
  __syncthreads();
  Entry first = load_entry(batch, item.depth, item.start);
  u32 weight = 0;
  u32 distances = 0;
  for (u32 output = 0; output < batch.n_outputs; output += OUTPUTS_AT_ONCE) {
    Targets<1> origins(batch, &first, output);
#pragma unroll 2
    for (u32 offset = threadIdx.x; offset < item.n_rows; offset += BLOCK_THREADS) {
      Entry entry = load_entry(batch, item.depth, item.start + offset);
      Targets<1> targets(batch, &entry, output);
      if (output == 0) weight += count_of(batch, entry);
#pragma unroll
      for (u32 own = 0; own < OUTPUTS_AT_ONCE; own++) {
        distances |= abs(int(targets.by_output[own][0] - origins.by_output[own][0]));
      }
    }
  }
  atomicOr(&all_distances, distances);
  weight = block_scan<BLOCK_THREADS>(weight).total;
  __syncthreads();
  int n_bits = 64 - __clz(all_distances) - __clz(weight);
  return max(n_bits - 31, 0);
}

// What lies left of each of a lane's cuts, and in the whole node. Both wrap around.
struct RoughSums {
  u32 left[ROUGH_BINS];
  u32 total;
};

// A lane's bins of one plane, in two fours. Half of the lanes have the upper four first, so that
// none meet in a bank. The order of a lane's cuts does not matter to a bound.
struct RoughCells {
  uint4 one;
  uint4 other;
  u32 missing;
  u32 through;  // their sum, and once scanned that of the lanes below too
};

INLINE bool is_turned() {
  return lane() / 4 % 2;
}

INLINE u32 sum_of(uint4 four) {
  return four.x + four.y + four.z + four.w;
}

// Scans several planes at once, since each step of one would wait for its shuffle. Past the
// `last` plane, that one is repeated.
template <u32 N_PLANES>
INLINE void scan_planes(const Batch& batch, const u32* histogram, u32 first, u32 last,
                        RoughCells* planes) {
  bool has_bins = lane() * ROUGH_BINS < batch.n_bins;
#pragma unroll
  for (u32 own = 0; own < N_PLANES; own++) {
    const u32* plane = histogram + min(first + own, last) * plane_cells(batch);
    uint4 one = has_bins ? ((const uint4*)plane)[2 * lane() + is_turned()] : uint4{};
    uint4 other = has_bins ? ((const uint4*)plane)[2 * lane() + !is_turned()] : uint4{};
    planes[own] = {one, other, plane[batch.n_bins], sum_of(one) + sum_of(other)};
  }
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
#pragma unroll
    for (u32 own = 0; own < N_PLANES; own++) {
      add_lower(planes[own].through, distance);
    }
  }
}

INLINE RoughSums run_up(const RoughCells& cells, bool missing_left) {
  auto [one, other, missing, through] = cells;
  u32 top = through + (missing_left ? missing : 0);
  u32 one_top = is_turned() ? top : top - sum_of(other);
  u32 other_top = is_turned() ? top - sum_of(one) : top;
  return {{one_top - one.w - one.z - one.y, one_top - one.w - one.z, one_top - one.w, one_top,
           other_top - other.w - other.z - other.y, other_top - other.w - other.z,
           other_top - other.w, other_top},
          from_lane(through, WARP - 1) + missing};
}

// What it takes to bound any candidate of a node.
struct Screen {
  u32 dropped_bits;
  Entry first;       // the row from which targets are measured
  u32 least_weight;  // of a side that may be allowed
};

INLINE Screen make_screen(const Batch& batch, const Item& item, const TreeState& tree) {
  return {bits_to_drop(batch, item), load_entry(batch, item.depth, item.start),
          max(tree.min_leaf_weight, batch.min_leaf_rows)};
}

// A gain is the sum over outputs of (left sum - its share of the total)^2, times weight^2 over the
// product of the sides' weights. The dropped bits move each term's root by that product over the
// weight, at most. Returns a negative number if no cut is allowed.
INLINE float bound_cuts(const Batch& batch, const Screen& screen, const u32* histogram,
                        bool missing_left) {
  RoughCells planes[SCANNED_PLANES];
  scan_planes<1>(batch, histogram, 0, 0, planes);
  RoughSums weights = run_up(planes[0], missing_left);
  float weight = weights.total;
  float shares[ROUGH_BINS];
  float squares[ROUGH_BINS] = {};
#pragma unroll
  for (u32 own = 0; own < ROUGH_BINS; own++) {
    shares[own] = weights.left[own] * inverse(weight);
  }
  auto add_squares = [&](u32 output, const RoughSums& sums) {
    u32 origin = target_of(batch, screen.first, output) >> screen.dropped_bits;
    float total = int(sums.total - origin * weights.total);
#pragma unroll
    for (u32 own = 0; own < ROUGH_BINS; own++) {
      float left = int(sums.left[own] - origin * weights.left[own]);
      float excess = __fmaf_rn(-total, shares[own], left);
      squares[own] = __fmaf_rn(excess, excess, squares[own]);
    }
  };
#pragma unroll 1
  for (u32 first = 0; first < batch.n_outputs; first += SCANNED_PLANES) {
    scan_planes<SCANNED_PLANES>(batch, histogram, 1 + first, batch.n_outputs, planes);
#pragma unroll
    for (u32 own = 0; own < SCANNED_PLANES; own++) {
      RoughSums sums = run_up(planes[own], missing_left);
      if (first + own < batch.n_outputs) add_squares(first + own, sums);
    }
  }
  float top = NOT_PROPOSED;
#pragma unroll
  for (u32 own = 0; own < ROUGH_BINS; own++) {
    u32 right_weight = weights.total - weights.left[own];
    float error = __fmaf_rn(shares[own], right_weight, ROUGH_ROUNDING);
    float most = __fmaf_rn(ERROR_SCALE * batch.n_outputs * error, error, squares[own]);
    float bound = most * inverse(rough(weights.left[own]) * right_weight);
    if (min(weights.left[own], right_weight) >= screen.least_weight) top = fmaxf(top, bound);
  }
  float unit = weight * (1u << screen.dropped_bits);
  return warp_max(top) * (unit * unit) * (1 + 1 / ERROR_SCALE + SLACK * batch.n_outputs);
}

INLINE float bound_candidate(const Batch& batch, const Screen& screen, const u32* histogram) {
  float bound = NOT_PROPOSED;
#pragma unroll 1
  for (u32 turn = 0; turn <= (histogram[batch.n_bins] != 0); turn++) {
    bound = fmaxf(bound, bound_cuts(batch, screen, histogram, turn));
  }
  return bound;
}
