// One warp finds the split of a node of several outputs, by squared error, with no histogram.
//
// Each lane takes a candidate, and moves the rows to the left in that candidate's order. Its sums
// stay in registers, so that the lanes share nothing but the best gain so far.
#pragma once
#include "lane_sorting.cuh"
#include "scan.cuh"

// A node's targets in shared memory, in fours. Outputs past the last are 0, and add no gain.
struct Centred {
  int4* distances;  // [four outputs][row]: each target less its output's centre
  u32* counts;
  u64* totals;   // of count times target, by output
  u32* centres;  // within 1 of the means
  u32 weight;
};

INLINE u32 count_fours(const Batch& batch) {
  return (batch.n_outputs + 3) / 4;
}

INLINE void centre_four(const Batch& batch, const Item& item, u32 first, const Centred& centred) {
  int4* distances = centred.distances + first / 4 * batch.warp_rows;
  u64 totals[4] = {};
  for (u32 offset = lane(); offset < item.n_rows; offset += WARP) {
    Entry entry = load_entry(batch, item.depth, item.start + offset);
    int targets[4] = {};
#pragma unroll
    for (u32 own = 0; own < 4; own++) {
      if (first + own < batch.n_outputs) targets[own] = target_of(batch, entry, first + own);
      totals[own] += u64(count_of(batch, entry)) * u32(targets[own]);
    }
    distances[offset] = {targets[0], targets[1], targets[2], targets[3]};
  }
  double share = 1.0 / centred.weight;
  int centres[4];
#pragma unroll
  for (u32 own = 0; own < 4; own++) {
    totals[own] = warp_sum(totals[own]);
    centres[own] = totals[own] * share;
    if (lane() > 0) continue;
    centred.totals[first + own] = totals[own];
    centred.centres[first + own] = centres[own];
  }
  for (u32 offset = lane(); offset < item.n_rows; offset += WARP) {
    int4 own = distances[offset];
    distances[offset] = {own.x - centres[0], own.y - centres[1], own.z - centres[2],
                         own.w - centres[3]};
  }
}

INLINE Centred centre_targets(const Batch& batch, const Item& item, u32* shared) {
  __shared__ u64 totals[SWEPT_OUTPUTS];
  __shared__ u32 centres[SWEPT_OUTPUTS];
  Centred centred{(int4*)(shared + batch.warp_rows), shared, totals, centres, 0};
  for (u32 offset = lane(); offset < item.n_rows; offset += WARP) {
    u32 count = count_of(batch, load_entry(batch, item.depth, item.start + offset));
    centred.counts[offset] = count;
    centred.weight += count;
  }
  centred.weight = warp_sum(centred.weight);
#pragma unroll 1
  for (u32 first = 0; first < batch.n_outputs; first += 4) {
    centre_four(batch, item, first, centred);
  }
  __syncwarp();
  return centred;
}

// What lies left of a lane's cut.
template <u32 FOURS>
struct MovedRows {
  i64 sums[4 * FOURS] = {};  // of count times distance
  u32 weight = 0;

  INLINE void add(const Batch& batch, const Centred& centred, u32 row) {
    int count = centred.counts[row];
    weight += count;
#pragma unroll
    for (u32 four = 0; four < FOURS; four++) {
      int4 distances = centred.distances[four * batch.warp_rows + row];
      sums[4 * four] += i64(count) * distances.x;
      sums[4 * four + 1] += i64(count) * distances.y;
      sums[4 * four + 2] += i64(count) * distances.z;
      sums[4 * four + 3] += i64(count) * distances.w;
    }
  }

  // A gain is the sum over outputs of (left sum - its share of the total)^2, times weight^2 over
  // the product of the sides' weights. This bounds that sum. Each root is one of `sums`, give or
  // take twice the left weight for the centre's rounding and the exact gain's own.
  INLINE float most_squares() const {
    constexpr float SCALE = 1024;  // (a + b)^2 is at most (1 + 1 / k) a^2 + (1 + k) b^2 for any k
    float squares = SCALE * 4 * FOURS * 4 * rough(weight) * rough(weight);
#pragma unroll
    for (u32 output = 0; output < 4 * FOURS; output++) {
      float sum = sums[output];
      squares = __fmaf_rn(sum, sum, squares);
    }
    return squares * (1 + 1 / SCALE + 4 * SLACK);
  }

  INLINE double gain(const Centred& centred) const {
    double found = 0;
#pragma unroll
    for (u32 output = 0; output < 4 * FOURS; output++) {
      u64 left = sums[output] + u64(centred.centres[output]) * weight;
      found += value_gain(left, centred.totals[output] - left, weight, centred.weight - weight);
    }
    return found;
  }
};

// Improves each lane's best with its candidate's cuts. The last row of a bin proposes one.
template <u32 FOURS>
INLINE void move_in_lanes(const Batch& batch, u32 n_rows, const LaneOrder& order,
                          const Centred& centred, u32 index, bool missing_left,
                          WarpSearch& search) {
  bool has_missing = order.n_present < n_rows;
  bool takes_part = has_missing || !missing_left;
  u32 place = missing_left && has_missing ? order.n_present : 0;
  auto take_row = [&] {
    u32 row = order.rows[place];
    place = place + 1 < n_rows ? place + 1 : 0;
    return row;
  };
  u32 row = take_row();
  u32 next_row = take_row();
  u32 bin = order.bins[row];
  float unit = inverse(rough(centred.weight) * rough(centred.weight));
  MovedRows<FOURS> left;
#pragma unroll 1
  for (u32 left_rows = 1; left_rows < n_rows; left_rows++) {
    u32 next_bin = order.bins[next_row];
    u32 later_row = take_row();
    left.add(batch, centred, row);
    float least = search.floor * unit * (rough(left.weight) * rough(centred.weight - left.weight));
    bool proposes = takes_part & (bin < next_bin) & (left.most_squares() >= least);
    if (any_lane(proposes)) {
      Cut cut{cut_order(index, bin, missing_left),
              left_rows,
              n_rows,
              left.weight,
              centred.weight,
              has_missing};
      if (proposes && is_allowed(batch, cut, search.min_leaf_weight)) {
        consider(search.best, cut, left.gain(centred));
      }
      raise_floor(search);
    }
    row = next_row;
    next_row = later_row;
    bin = next_bin;
  }
}

// Takes the candidate at `index`, which is each lane's own.
INLINE void try_in_lanes(const Batch& batch, const Item& item, u32 index, u32* shared,
                         WarpSearch& search) {
  static_assert(SWEPT_OUTPUTS == 16);
  LaneOrder order = sort_in_lanes(batch, item, candidate(batch, item.key, index), shared);
  Centred centred = centre_targets(batch, item, shared + order_words(batch));
  u32 n_turns = 1 + any_lane(order.n_present < item.n_rows);
#pragma unroll 1
  for (u32 turn = 0; turn < n_turns; turn++) {
    if (count_fours(batch) == 1) {
      move_in_lanes<1>(batch, item.n_rows, order, centred, index, turn, search);
    } else if (count_fours(batch) == 2) {
      move_in_lanes<2>(batch, item.n_rows, order, centred, index, turn, search);
    } else if (count_fours(batch) == 3) {
      move_in_lanes<3>(batch, item.n_rows, order, centred, index, turn, search);
    } else {
      move_in_lanes<4>(batch, item.n_rows, order, centred, index, turn, search);
    }
  }
}

// Spare lanes repeat a round's last candidate.
INLINE Choice sweep_outputs(const Batch& batch, const Item& item, const TreeState& tree,
                            u32* shared) {
  return search_in_rounds<WARP>(batch, tree, [&](Range round, WarpSearch& search) {
    for (u32 first = round.begin; first < round.end; first += WARP) {
      try_in_lanes(batch, item, min(first + lane(), round.end - 1), shared, search);
    }
  });
}
