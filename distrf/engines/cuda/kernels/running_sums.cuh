// Running sums over a histogram's planes, for a warp: a segment of 128 bins, four to a lane.
#pragma once
#include "histogram.cuh"

constexpr u32 LANE_BINS = SEGMENT_BINS / WARP;

struct Pass {
  const u32* histogram;
  u32 segment;
  bool two_segments;
  bool missing_left;
  int direction;  // in which a cut must move the mean; 0 for either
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
  Sum before;  // the lane's first bin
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
  Cells<Sum> cells{{Sum(own.x), Sum(own.y), Sum(own.z), Sum(own.w)}, 0, missing};
  if (pass.two_segments) {
    uint4 other = load_quad(batch, pass, plane, 1 - pass.segment);
    cells.other = Sum(other.x) + other.y + other.z + other.w;
  }
  return cells;
}

template <class Sum>
INLINE Cells<Sum> add_scaled(Cells<Sum> cells, const Cells<Sum>& more, Sum scale) {
#pragma unroll
  for (u32 index = 0; index < LANE_BINS; index++) {
    cells.own[index] += more.own[index] * scale;
  }
  cells.other += more.other * scale;
  cells.missing += more.missing * scale;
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
  running.before = left;
#pragma unroll
  for (u32 index = 0; index < LANE_BINS; index++) {
    left += cells.own[index];
    running.left[index] = left;
  }
  return running;
}

INLINE u32 missing_weight(const Batch& batch, const u32* histogram) {
  const u32* cell = histogram + batch.n_bins;
  if (!CLASSIFY) return *cell;
  if (TWO_CLASS_GINI) return cell[0] + cell[plane_cells(batch)];
  u32 weight = 0;
#pragma unroll 1
  for (u32 plane = lane(); plane < batch.first_planes[1]; plane += WARP) {
    weight += cell[plane * plane_cells(batch)];
  }
  return warp_sum(weight);
}

// Returns values[own] by selects, as an index would put the array in local memory.
template <class Value>
INLINE Value pick(const Value (&values)[LANE_BINS], u32 own) {
  Value lower = own % 2 ? values[1] : values[0];
  Value upper = own % 2 ? values[3] : values[2];
  return own < 2 ? lower : upper;
}
