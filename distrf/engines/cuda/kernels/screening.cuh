// Sparing most candidates their exact histograms, for the squared error of several outputs.
//
// A *rough* histogram has one word for an output where an exact one has two, because the targets
// lose their low bits. It gives a bound on the candidate's gain. Candidates are then tried exactly,
// from the highest bound down, until none that is left can be the best.
#pragma once
#include "scan.cuh"

constexpr bool MAY_SCREEN = SEVERAL_OUTPUTS && CRITERION == SQUARED_ERROR;
constexpr u32 ROUGH_BINS = BIN_SLOTS / WARP;  // to a lane
constexpr float ROUGH_ROUNDING = 2048;  // twice what float32 can lose of a sum of 31 bits, centred
// (a + b)^2 is at most (1 + 1 / k) a^2 + (1 + k) b^2 for any k. This one suits a small b.
constexpr float ERROR_SCALE = 128;

// Drops the fewest bits with which a sum over the node, measured from its first row, fits an int.
template <u32 THREADS>
INLINE Precision rough_precision(const Batch& batch, const Item& item) {
  __shared__ u32 all_distances;
  if (threadIdx.x == 0) all_distances = 0;
  synchronize<THREADS>();
  Entry first = load_entry(batch, item.depth, item.start);
  u32 weight = 0;
  u32 distances = 0;
  for (u32 offset = threadIdx.x; offset < item.n_rows; offset += THREADS) {
    Entry entry = load_entry(batch, item.depth, item.start + offset);
    weight += count_of(batch, entry);
    for (u32 output = 0; output < batch.n_outputs; output++) {
      distances |= abs(int(target_of(batch, entry, output) - target_of(batch, first, output)));
    }
  }
  atomicOr(&all_distances, distances);
  weight = block_scan<THREADS>(weight).total;
  synchronize<THREADS>();
  int n_bits = 64 - __clz(all_distances) - __clz(weight);
  return {true, u32(max(n_bits - 31, 0))};
}

// What lies left of each of a lane's cuts, and in the whole node. Both wrap around.
struct RoughSums {
  u32 left[ROUGH_BINS];
  u32 total;
};

INLINE RoughSums run_up_roughly(const Batch& batch, const u32* plane, bool missing_left) {
  bool has_bins = lane() * ROUGH_BINS < batch.n_bins;
  uint4 low = has_bins ? ((const uint4*)plane)[2 * lane()] : uint4{};
  uint4 high = has_bins ? ((const uint4*)plane)[2 * lane() + 1] : uint4{};
  RoughSums sums{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
#pragma unroll
  for (u32 own = 1; own < ROUGH_BINS; own++) {
    sums.left[own] += sums.left[own - 1];
  }
  u32 missing = plane[batch.n_bins];
  u32 through = warp_scan(sums.left[ROUGH_BINS - 1]);
  u32 before = through - sums.left[ROUGH_BINS - 1] + (missing_left ? missing : 0);
#pragma unroll
  for (u32 own = 0; own < ROUGH_BINS; own++) {
    sums.left[own] += before;
  }
  sums.total = from_lane(through, WARP - 1) + missing;
  return sums;
}

// What a warp needs to bound any candidate of a node.
struct Screen {
  Precision precision;
  Entry first;       // the row from which targets are measured
  u32 least_weight;  // of a side that may be allowed
};

// A gain is the sum over outputs of (left sum - its share of the total)^2, times weight^2 over the
// product of the sides' weights. The dropped bits move each term's root by that product over the
// weight, at most. Returns a negative number if no cut is allowed.
INLINE float bound_cuts(const Batch& batch, const Screen& screen, const u32* histogram,
                        bool missing_left) {
  RoughSums weights = run_up_roughly(batch, histogram, missing_left);
  float weight = weights.total;
  float shares[ROUGH_BINS];
  float squares[ROUGH_BINS] = {};
#pragma unroll
  for (u32 own = 0; own < ROUGH_BINS; own++) {
    shares[own] = weights.left[own] * inverse(weight);
  }
#pragma unroll 2
  for (u32 output = 0; output < batch.n_outputs; output++) {
    u32 origin = target_of(batch, screen.first, output) >> screen.precision.dropped_bits;
    RoughSums sums =
        run_up_roughly(batch, histogram + (1 + output) * plane_cells(batch), missing_left);
    float total = int(sums.total - origin * weights.total);
#pragma unroll
    for (u32 own = 0; own < ROUGH_BINS; own++) {
      float left = int(sums.left[own] - origin * weights.left[own]);
      float excess = __fmaf_rn(-total, shares[own], left);
      squares[own] = __fmaf_rn(excess, excess, squares[own]);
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
  float unit = weight * (1u << screen.precision.dropped_bits);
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

// Returns a bound for each of at most WARP `candidates`, one to a lane and alike in every warp.
template <u32 THREADS>
INLINE float bound_candidates(const Batch& batch, const Item& item, const Screen& screen,
                              Range candidates, u32* histograms) {
  __shared__ float bounds[WARP];
  Range positions{item.start, item.start + item.n_rows};
  u32 group = THREADS == WARP ? batch.rough_warp_group
                              : group_size<THREADS>(batch, item, batch.rough_block_group);
  for (u32 first = candidates.begin; first < candidates.end; first += group) {
    Range some{first, min(first + group, candidates.end)};
    fill_histograms<THREADS>(batch, item, positions, some, histograms, false, screen.precision);
    for (u32 index = first + warp_index(); index < some.end; index += THREADS / WARP) {
      const u32* own = histograms + (index - first) * histogram_cells(batch, screen.precision);
      float bound = bound_candidate(batch, screen, own);
      if (lane() == 0) bounds[index - candidates.begin] = bound;
    }
  }
  synchronize<THREADS>();
  return lane() < candidates.end - candidates.begin ? bounds[lane()] : NOT_PROPOSED;
}

// As `find_split`.
template <u32 THREADS>
INLINE Choice screen_for_split(const Batch& batch, const Item& item, const TreeState& tree,
                               u32* histograms) {
  Range positions{item.start, item.start + item.n_rows};
  Screen screen{rough_precision<THREADS>(batch, item), load_entry(batch, item.depth, item.start),
                max(tree.min_leaf_weight, batch.min_leaf_rows)};
  WarpSearch search{tree.min_leaf_weight, 0, no_choice()};
  for (u32 tried = 0; tried < batch.n_features && !is_valid(search.best);
       tried += batch.max_features) {
    u32 end = min(tried + batch.max_features, batch.n_features);
    for (u32 first = tried; first < end; first += WARP) {
      Range candidates{first, min(first + WARP, end)};
      float bound = bound_candidates<THREADS>(batch, item, screen, candidates, histograms);
      for (float top; (top = warp_max(bound)) >= search.floor;) {
        u32 index = first + __ffs(vote(bound == top)) - 1;
        if (first + lane() == index) bound = NOT_PROPOSED;
        fill_histograms<THREADS>(batch, item, positions, {index, index + 1}, histograms);
        Candidate own{index, histograms[bin_count_cell(batch)], histograms};
        if (warp_index() == 0) scan_candidate(batch, item, own, search);
        search.best = agree<THREADS>(search.best);
        raise_floor(search);
      }
    }
  }
  return search.best;
}
