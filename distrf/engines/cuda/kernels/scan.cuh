// One warp looks for the best cut in one candidate's histogram.
#pragma once
#include "choice.cuh"
#include "scores.cuh"

struct Candidate {
  u32 index;
  u32 bin_count;
  const u32* histogram;
};

// The best cut that a warp has found so far among a node's candidates.
struct WarpSearch {
  u32 min_leaf_weight;
  float floor;  // 0, or at most the best gain of any lane
  Choice best;  // this lane's
};

// Gives `try_round(candidates, search)` the next `max_features` candidates until one is valid, and
// returns the best of all the threads' cuts.
template <u32 THREADS, class TryRound>
INLINE Choice search_in_rounds(const Batch& batch, const TreeState& tree, TryRound try_round) {
  WarpSearch search{tree.min_leaf_weight, 0, no_choice()};
  for (u32 tried = 0; tried < batch.n_features && !is_valid(search.best);
       tried += batch.max_features) {
    try_round(Range{tried, min(tried + batch.max_features, batch.n_features)}, search);
    search.best = agree<THREADS>(search.best);
  }
  return search.best;
}

// The one bin after which an extra tree may cut; past every bin if the node has only missing ones.
INLINE u32 draw_cut(const Batch& batch, const u32* histogram, u64 key, u32 feature) {
  const u32* rows = histogram + (batch.n_planes - 1) * plane_cells(batch);
  u32 lowest = BIN_SLOTS;
  u32 highest = 0;
  for (u32 bin = lane(); bin < batch.n_bins; bin += WARP) {
    if (rows[bin] == 0) continue;
    lowest = min(lowest, bin);
    highest = bin;
  }
  lowest = warp_min(lowest);
  highest = warp_max(highest);
  if (lowest > highest) return BIN_SLOTS;
  return random_cut(key, feature, lowest, highest, rows[batch.n_bins] != 0);
}

INLINE void raise_floor(WarpSearch& search) {
  float own = __double2float_rd(search.best.gain);
  search.floor = __uint_as_float(warp_max(own > 0 ? __float_as_uint(own) : 0u));
}

// Each lane takes its cuts in the order of their bounds, until none in the warp can be the best.
// An empty bin has the gain of the one before it, and would lose the tie.
INLINE void scan_pass(const Batch& batch, const Pass& pass, u32 index, u32 drawn, u32 missing,
                      WarpSearch& search) {
  if (SQUARED_OUTPUTS && search.floor > 0 && !may_reach(batch, pass, search.floor)) return;
  auto scores = score_cuts(batch, pass);
  const Running<u32>& weights = scores.weights;
  Running<u32> rows = weights;  // unless rows are counted, any side with weight will do
  if (batch.counts_rows) rows = run_up(load_plane<u32>(batch, pass, batch.n_planes - 1), pass);
  Running<u64> values = MONOTONE ? run_up_values(batch, pass) : Running<u64>{};
  u32 first_bin = pass.segment * SEGMENT_BINS + lane() * LANE_BINS;
  float bounds[LANE_BINS];
#pragma unroll
  for (u32 own = 0; own < LANE_BINS; own++) {
    u32 weight = weights.left[own] - (own ? weights.left[own - 1] : weights.before);
    u32 is_drawn = first_bin + own == drawn;
    float bound = scores.bound(own);
    bounds[own] = (batch.random_cuts ? is_drawn : weight) ? bound : NOT_PROPOSED;
  }
  while (true) {
    float top = fmaxf(fmaxf(bounds[0], bounds[1]), fmaxf(bounds[2], bounds[3]));
    if (!any_lane(top >= search.floor)) return;
    u32 own = top == bounds[0] ? 0 : top == bounds[1] ? 1 : top == bounds[2] ? 2 : 3;
#pragma unroll
    for (u32 other = 0; other < LANE_BINS; other++) {
      if (other == own) bounds[other] = NOT_PROPOSED;
    }
    Cut cut{cut_order(index, first_bin + own, pass.missing_left),
            pick(rows.left, own),
            rows.total,
            pick(weights.left, own),
            weights.total,
            missing != 0};
    bool only_missing_left = pass.missing_left && cut.left_weight == missing;
    bool only_missing_right = !pass.missing_left && cut.weight - cut.left_weight == missing;
    if (top >= search.floor && !only_missing_left &&
        is_allowed(batch, cut, search.min_leaf_weight)) {
      double gain = scores.gain(own);
      if (MONOTONE && !only_missing_right) {
        gain = directed_gain(gain, pass.direction, cut, pick(values.left, own), values.total);
      }
      consider(search.best, cut, gain);
    }
    raise_floor(search);
  }
}

// Two bins with no missing value have one cut, so the lanes can take a class each.
INLINE void scan_indicator(const Batch& batch, const Candidate& tried, WarpSearch& search) {
  auto pair_in = [&](u32 plane) { return *(uint2*)(tried.histogram + plane * plane_cells(batch)); };
  uint2 weights{0, 0};
  u64 left = 0;
  u64 right = 0;
  u64 whole = 0;
#pragma unroll 1
  for (u32 plane = lane(); plane < n_classes(batch); plane += WARP) {
    uint2 counts = pair_in(plane);
    weights = {weights.x + counts.x, weights.y + counts.y};
    left += concentration(counts.x);
    right += concentration(counts.y);
    whole += concentration(counts.x + counts.y);
  }
  weights = {warp_sum(weights.x), warp_sum(weights.y)};
  uint2 rows = weights;
  if (batch.counts_rows) rows = pair_in(batch.n_planes - 1);
  u32 weight = weights.x + weights.y;
  Cut cut{cut_order(tried.index, 0, false), rows.x, rows.x + rows.y, weights.x, weight, false};
  if (!is_allowed(batch, cut, search.min_leaf_weight)) return;
  bool is_light = CRITERION == GINI && weight < 1u << 16;  // so that its square fits 32 bits
  auto total = [&](u64 own) { return is_light ? warp_sum(u32(own)) : warp_sum(own); };
  double gain = class_gain(total(left), total(right), total(whole), weights.x, weights.y);
  consider(search.best, cut, gain);
  raise_floor(search);
}

// Improves each lane's best with its cuts of one candidate.
INLINE void scan_candidate(const Batch& batch, const Item& item, const Candidate& tried,
                           WarpSearch& search) {
  u32 missing = missing_weight(batch, tried.histogram);
  if (ONE_SET_OF_CLASSES && tried.bin_count <= 2 && !missing) {
    scan_indicator(batch, tried, search);
    return;
  }
  u32 drawn = 0;
  if (batch.random_cuts) {
    drawn = draw_cut(batch, tried.histogram, item.key, candidate(batch, item.key, tried.index));
  }
  int direction = MONOTONE ? batch.directions[candidate(batch, item.key, tried.index)] : 0;
  bool two_segments = tried.bin_count > SEGMENT_BINS;
#pragma unroll 1
  for (u32 turn = 0; turn < (missing ? 2 : 1) << two_segments; turn++) {
    Pass pass{tried.histogram, turn & two_segments, two_segments, turn >> two_segments != 0,
              direction};
    scan_pass(batch, pass, tried.index, drawn, missing, search);
  }
}
