// One warp scores every cut of one candidate's histogram.
//
// It takes a segment of 128 bins at a time, four to a lane. An empty bin has the gain of the one
// before it, and so loses the tie.
#pragma once
#include "choice.cuh"
#include "histogram.cuh"

constexpr u32 LANE_BINS = SEGMENT_BINS / WARP;

struct Pass {
  const u32* histogram;
  u32 segment;
  bool two_segments;
  bool missing_left;
};

// A lane's share of one plane.
template <class Sum>
struct Cells {
  Sum own[LANE_BINS];
  Sum other;  // the sum of its cells in the other segment
  Sum missing;
};

// What lies left of each of a lane's cuts, and in the whole node.
template <class Sum>
struct Running {
  Sum left[LANE_BINS];
  Sum total;
};

INLINE uint4 load_quad(const Batch& batch, const Pass& pass, u32 plane, u32 segment) {
  return ((const uint4*)(pass.histogram + plane * plane_cells(batch)))[segment * WARP + lane()];
}

template <class Sum>
INLINE Cells<Sum> load_plane(const Batch& batch, const Pass& pass, u32 plane) {
  uint4 own = load_quad(batch, pass, plane, pass.segment);
  Sum missing = pass.histogram[plane * plane_cells(batch) + batch.n_bins];
  Cells<Sum> cells{{own.x, own.y, own.z, own.w}, 0, missing};
  if (pass.two_segments) {
    uint4 other = load_quad(batch, pass, plane, 1 - pass.segment);
    cells.other = Sum(other.x) + other.y + other.z + other.w;
  }
  return cells;
}

template <class Sum>
INLINE Cells<Sum> add_scaled(Cells<Sum> cells, const Cells<Sum>& more, u32 shift) {
#pragma unroll
  for (u32 index = 0; index < LANE_BINS; index++) {
    cells.own[index] += more.own[index] << shift;
  }
  cells.other += more.other << shift;
  cells.missing += more.missing << shift;
  return cells;
}

INLINE bool is_empty(const Cells<u32>& cells) {
  u32 own = cells.own[0] | cells.own[1] | cells.own[2] | cells.own[3];
  return !any_lane(own | cells.other | cells.missing);
}

template <class Sum>
INLINE Running<Sum> run_up(const Cells<Sum>& cells, const Pass& pass) {
  Sum own = cells.own[0] + cells.own[1] + cells.own[2] + cells.own[3];
  Sum through = warp_scan(own);
  Sum other = pass.two_segments ? warp_sum(cells.other) : 0;
  Running<Sum> running;
  running.total = from_lane(through, WARP - 1) + other + cells.missing;
  Sum left = through - own + (pass.segment ? other : 0) + (pass.missing_left ? cells.missing : 0);
#pragma unroll
  for (u32 index = 0; index < LANE_BINS; index++) {
    left += cells.own[index];
    running.left[index] = left;
  }
  return running;
}

struct Scores {
  double gains[LANE_BINS];
  Running<u32> weights;
};

// A cut with nothing on one side is never chosen, but dividing by its 0 would take a slow path.
INLINE bool parts_rows(const Running<u32>& weights, u32 index) {
  return weights.left[index] != 0 && weights.left[index] != weights.total;
}

template <class Sum>
INLINE void add_value_gains(Scores& scores, const Running<Sum>& sums) {
#pragma unroll
  for (u32 index = 0; index < LANE_BINS; index++) {
    if (!parts_rows(scores.weights, index)) continue;
    u32 weight = scores.weights.left[index];
    Sum left = sums.left[index];
    scores.gains[index] +=
        value_gain(left, sums.total - left, weight, scores.weights.total - weight);
  }
}

INLINE void add_class_gains(const Batch& batch, const Pass& pass, u32 output, Scores& scores) {
  u64 left[LANE_BINS] = {};
  u64 right[LANE_BINS] = {};
  u64 whole = 0;
  scores.weights = {};
  u32 end = batch.first_planes[output + 1];
  for (u32 plane = first_plane(batch, output); plane < end; plane++) {
    Cells<u32> cells = load_plane<u32>(batch, pass, plane);
    if (is_empty(cells)) continue;
    Running<u32> counts = run_up(cells, pass);
    whole += concentration(counts.total);
    scores.weights.total += counts.total;
#pragma unroll
    for (u32 index = 0; index < LANE_BINS; index++) {
      scores.weights.left[index] += counts.left[index];
      left[index] += concentration(counts.left[index]);
      right[index] += concentration(counts.total - counts.left[index]);
    }
  }
#pragma unroll
  for (u32 index = 0; index < LANE_BINS; index++) {
    if (!parts_rows(scores.weights, index)) continue;
    u32 weight = scores.weights.left[index];
    scores.gains[index] +=
        class_gain(left[index], right[index], whole, weight, scores.weights.total - weight);
  }
}

INLINE Scores score_cuts(const Batch& batch, const Pass& pass) {
  Scores scores{};
  if (TWO_CLASS_GINI) {
    Cells<u32> ones = load_plane<u32>(batch, pass, 1);
    scores.weights = run_up(add_scaled(load_plane<u32>(batch, pass, 0), ones, 0), pass);
    add_value_gains(scores, run_up(ones, pass));
    return scores;
  }
  if (!CLASSIFY) scores.weights = run_up(load_plane<u32>(batch, pass, 0), pass);
  for (u32 output = 0; output < n_outputs(batch); output++) {
    if (CLASSIFY) {
      add_class_gains(batch, pass, output, scores);
    } else {
      Cells<u64> low = load_plane<u64>(batch, pass, low_plane(output));
      Cells<u64> high = load_plane<u64>(batch, pass, low_plane(output) + 1);
      add_value_gains(scores, run_up(add_scaled(low, high, 32), pass));
    }
  }
  return scores;
}

INLINE u32 missing_weight(const Batch& batch, const u32* histogram) {
  const u32* cell = histogram + batch.n_bins;
  if (!CLASSIFY) return *cell;
  if (TWO_CLASS_GINI) return cell[0] + cell[plane_cells(batch)];
  u32 weight = 0;
  for (u32 plane = lane(); plane < batch.first_planes[1]; plane += WARP) {
    weight += cell[plane * plane_cells(batch)];
  }
  return warp_sum(weight);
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

// Improves each lane's `best` with its cuts of candidate `index`.
INLINE void scan_candidate(const Batch& batch, const Item& item, u32 index, const u32* histogram,
                           u32 min_leaf_weight, Choice& best) {
  bool two_segments = batch.n_bins > SEGMENT_BINS;
  u32 drawn = 0;
  if (two_segments || batch.random_cuts) {
    u32 feature = candidate(batch, item.key, index);
    two_segments = batch.bin_counts[feature] > SEGMENT_BINS;
    if (batch.random_cuts) drawn = draw_cut(batch, histogram, item.key, feature);
  }
  u32 missing = missing_weight(batch, histogram);
  for (u32 turn = 0; turn < (missing ? 2 : 1) << two_segments; turn++) {
    Pass pass{histogram, turn & two_segments, two_segments, turn >> two_segments != 0};
    Scores scores = score_cuts(batch, pass);
    Running<u32> rows = scores.weights;  // unless rows are counted, any side with weight will do
    if (batch.counts_rows) rows = run_up(load_plane<u32>(batch, pass, batch.n_planes - 1), pass);
#pragma unroll
    for (u32 own = 0; own < LANE_BINS; own++) {
      if (scores.gains[own] < best.gain) continue;
      u32 bin = pass.segment * SEGMENT_BINS + lane() * LANE_BINS + own;
      u32 left_weight = scores.weights.left[own];
      Cut cut{cut_order(index, bin, pass.missing_left),
              rows.left[own],
              rows.total,
              left_weight,
              scores.weights.total,
              missing != 0};
      bool only_missing_left = pass.missing_left && left_weight == missing;
      if (only_missing_left || (batch.random_cuts && bin != drawn)) continue;
      if (is_allowed(batch, cut, min_leaf_weight)) consider(best, cut, scores.gains[own]);
    }
  }
}
