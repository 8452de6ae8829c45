// Finding a tiny node's best cut of one candidate, with no histogram. Each lane holds one row, and
// scores the cut after that row's bin.
#pragma once
#include "choice.cuh"
#include "lanes.cuh"

constexpr u32 PACKABLE_BITS = 11;  // 32 counts this long have a sum whose square fits 32 bits

// A lane's row.
struct Row {
  Entry entry;
  const u8* bins;  // unless SPARSE
  Weigher weigh;
  u32 target;  // of the first output
  u32 alike;   // the lanes with all the same targets
  u32 ones;    // of two classes, the lanes with the second
  u64* sorted;
};

// The node that a lane's row is in.
struct LaneNode {
  Lanes lanes;
  u64 key;
  u32 start;
  u32 slot;
  u32 depth;
  u32 n_tried;  // candidates that had no valid cut
  u32 tree;
};

// A node's next candidate.
struct Drawn {
  u32 index;
  u32 feature;  // any, unless it `is_tried`
  bool is_tried;
};

// What the lanes of a node know while they try its candidates.
struct NodeSearch {
  u32 weight;
  u32 ones_weight;
  u32 min_leaf_weight;
  Choice best;  // this lane's
};

// Each row adds to the concentration on the left, and takes from that on the right, by amounts that
// depend only on the weight of its own class before it.
INLINE double ranked_class_gain(const Row& row, u32 classmates, const Lanes& node,
                                const Ranking& ranking, const Cut& cut, bool proposes) {
  u32 count = row.weigh.count;
  u32 before = row.weigh(classmates & ranking.before());
  u32 from_here = row.weigh(classmates & node.mask) - before;
  u64 added = concentration(before + count) - concentration(before);
  u64 taken = concentration(from_here) - concentration(from_here - count);
  RankedSums left;
  u64 gone;
  if (CRITERION == GINI && row.weigh.n_bits <= PACKABLE_BITS) {
    RankedSums both = sum_ranked(taken << 32 | added, node, ranking, row.sorted);
    left = {u32(both.through), u32(both.total)};
    gone = upper_half(both.through);
  } else {
    left = sum_ranked(added, node, ranking, row.sorted);
    gone = sum_ranked(taken, node, ranking, row.sorted).through;
  }
  if (!proposes) return 0;
  u32 right_weight = cut.weight - cut.left_weight;
  return class_gain(left.through, left.total - gone, left.total, cut.left_weight, right_weight);
}

INLINE double ranked_gain(const Batch& batch, const Row& row, const Lanes& node,
                          const Ranking& ranking, const Cut& cut, bool proposes) {
  u32 right_weight = cut.weight - cut.left_weight;
  double gain = 0;
  for (u32 output = 0; output < n_outputs(batch); output++) {
    u32 target = SEVERAL_OUTPUTS ? target_of(batch, row.entry, output) : row.target;
    if (CLASSIFY) {
      u32 classmates = SEVERAL_OUTPUTS ? __match_any_sync(ALL_LANES, target) : row.alike;
      gain += ranked_class_gain(row, classmates, node, ranking, cut, proposes);
      continue;
    }
    RankedSums sums = sum_ranked(u64(row.weigh.count) * target, node, ranking, row.sorted);
    u64 right = sums.total - sums.through;
    if (proposes) gain += value_gain(sums.through, right, cut.left_weight, right_weight);
  }
  return gain;
}

// Of the one output, where a target of two classes is 0 or 1.
INLINE RankedSums ranked_values(const Row& row, const Lanes& node, const Ranking& ranking) {
  if (CLASSIFY) return {row.weigh(row.ones & ranking.through()), row.weigh(row.ones & node.mask)};
  return sum_ranked(u64(row.weigh.count) * row.target, node, ranking, row.sorted);
}

INLINE void try_candidate(const Batch& batch, const Row& row, const LaneNode& place,
                          const Drawn& drawn, NodeSearch& search) {
  u32 index = drawn.index;
  u32 feature = drawn.feature;
  u32 mask = place.lanes.mask;
  u32 bin =
      drawn.is_tried ? (SPARSE ? bin_of(batch, row.entry, feature) : __ldg(row.bins + feature)) : 0;
  Ranking ranking = rank_bins(bin, mask);
  if (!any_lane(ranking.equal != mask)) return;

  u32 missing = vote(bin == MISSING_BIN) & mask;
  bool proposes = drawn.is_tried && bin != MISSING_BIN;
  u32 last_left = bin;
  if (batch.random_cuts) {
    u32 is_lowest = vote(ranking.less == 0) & mask;
    u32 is_highest = vote(ranking.through() == (mask & ~missing)) & mask;
    u32 lowest = from_lane(bin, __ffs(is_lowest) - 1);
    u32 highest = from_lane(bin, __ffs(is_highest) - 1);
    last_left = random_cut(place.key, feature, lowest, highest, missing != 0);
    proposes &= ranking.through() == (vote(bin <= last_left) & mask);
  }

  for (bool missing_left = false;; missing_left = true) {
    u32 left = ranking.through();
    Cut cut{cut_order(index, last_left, missing_left),
            u32(__popc(left)),
            u32(__popc(mask)),
            row.weigh(left),
            search.weight,
            missing != 0};
    bool allowed = proposes && is_allowed(batch, cut, search.min_leaf_weight);
    RankedSums values = MONOTONE ? ranked_values(row, place.lanes, ranking) : RankedSums{};
    auto propose = [&](double gain) {
      if (MONOTONE && (mask & ~left) != missing) {
        gain = directed_gain(gain, batch.directions[feature], cut, values.through, values.total);
      }
      consider(search.best, cut, gain);
    };
    if (TWO_CLASS_GINI) {
      u32 ones = row.weigh(row.ones & left);
      u32 right_weight = cut.weight - cut.left_weight;
      if (allowed)
        propose(value_gain(ones, search.ones_weight - ones, cut.left_weight, right_weight));
    } else {
      double gain = ranked_gain(batch, row, place.lanes, ranking, cut, allowed);
      if (allowed) propose(gain);
    }
    if (missing_left || !any_lane(missing)) return;
    ranking.less = bin == MISSING_BIN ? 0 : ranking.less | missing;
    proposes &= missing != 0;
  }
}
