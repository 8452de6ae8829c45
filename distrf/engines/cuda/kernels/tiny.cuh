// Tiny nodes: a warp finishes a whole subtree, with a row in each lane and no histogram.
//
// All nodes of a level advance together. Each lane tries its own bin as its node's cut.
#pragma once
#include "choice.cuh"
#include "lanes.cuh"
#include "leaves.cuh"

constexpr u32 PACKABLE_BITS = 11;  // 32 counts this long have a sum whose square fits 32 bits

// What a lane keeps while it descends.
struct Row {
  Entry entry;
  Weigher weigh;
  u32 target;  // of the first output
  u32 alike;   // the lanes with all the same targets
  u32 ones;    // of two classes, the lanes with the second
  u64* sorted;
};

// The node that a lane is in.
struct Place {
  Lanes lanes;
  u64 key;
  u32 slot;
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
  if (TWO_CLASS_GINI) {
    u32 left = row.weigh(row.ones & ranking.through());
    u32 right = row.weigh(row.ones & node.mask) - left;
    return proposes ? value_gain(left, right, cut.left_weight, right_weight) : 0;
  }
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

// What the lanes of a node know while they try its candidates.
struct Search {
  bool active;
  u32 weight;
  u32 min_leaf_weight;
  Choice best;  // this lane's
};

INLINE void try_candidate(const Batch& batch, const Row& row, const Place& place, u32 index,
                          Search& search) {
  u32 mask = place.lanes.mask;
  u32 feature = candidate(batch, place.key, index);
  u32 bin = search.active ? bin_of(batch, row.entry, feature) : 0;
  Ranking ranking = rank_bins(bin, mask);
  if (!any_lane(ranking.equal != mask)) return;

  u32 missing = vote(bin == MISSING_BIN) & mask;
  bool proposes = search.active && bin != MISSING_BIN;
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
    double gain = ranked_gain(batch, row, place.lanes, ranking, cut, allowed);
    if (allowed) consider(search.best, cut, gain);
    if (missing_left || !any_lane(missing)) return;
    ranking.less = bin == MISSING_BIN ? 0 : ranking.less | missing;
    proposes &= missing != 0;
  }
}

// Returns the split of this lane's node; no choice if the node is not `open`.
INLINE Choice find_tiny_split(const Batch& batch, const Row& row, const Place& place, bool open,
                              u32 min_leaf_weight, u32 largest_node) {
  u32 mask = place.lanes.mask;
  Search search{open, row.weigh(mask), min_leaf_weight, no_choice()};
  for (u32 tried = 0; tried < batch.n_features && any_lane(search.active);
       tried += batch.max_features) {
    u32 end = min(tried + batch.max_features, batch.n_features);
    for (u32 index = tried; index < end; index++) {
      try_candidate(batch, row, place, index, search);
    }
    search.active &= !(vote(is_valid(search.best)) & mask);
  }
  return best_in_node(search.best, mask, largest_node, beats);
}

// Splits every open node of the warp once, and closes those that have no split.
INLINE void descend(const Batch& batch, const Item& item, const TreeState& tree, const Row& row,
                    Place& place, bool& open) {
  u32 mask = place.lanes.mask;
  u32 largest_node = warp_max(open ? u32(__popc(mask)) : 0u);
  Choice choice = find_tiny_split(batch, row, place, open, tree.min_leaf_weight, largest_node);
  open &= is_worth_making(choice, tree);
  u32 feature = candidate(batch, place.key, open ? chosen_candidate(choice) : 0);
  u32 bin = open ? bin_of(batch, row.entry, feature) : 0;
  bool side = !goes_left(bin, chosen_bin(choice), sends_missing_left(choice));
  u32 rights = vote(side) & mask;
  u32 first_right = best_in_node(side ? bin : MISSING_BIN, mask, largest_node,
                                 [](u32 other, u32 own) { return other < own; });
  if (!open) return;
  u32 n_left = __popc(mask & ~rights);
  u32 position = item.start + place.lanes.offset + n_left;
  if (!(mask & lanes_below()))
    record_split(batch, place.slot, feature, choice, position, first_right);
  place.lanes = {side ? rights : mask & ~rights, place.lanes.offset + side * n_left};
  place.key = mix(place.key, side);
  place.slot = 2 * position + side;
}

INLINE void make_tiny_leaves(const Batch& batch, const Item& item, const Row& row,
                             const Place& place) {
  const Lanes& node = place.lanes;
  Ranking unsorted{0, node.mask};
  u32 weight = row.weigh(node.mask);
  u64 total = sum_ranked(u64(row.weigh.count) * row.target, node, unsorted, row.sorted).total;
  if (lane() >= item.n_rows) return;
  bool is_first = unsorted.before() == 0;
  if (!needs_values(batch, node.mask & ~row.alike)) {
    if (is_first) record_leaf(batch, place.slot, weight, total);
    return;
  }
  u32 start = item.start + node.offset;
  store_entry(batch, item.depth, start + __popc(unsorted.before()), row.entry);
  if (is_first) record_mixed_leaf(batch, place.slot, item.depth, start, __popc(node.mask));
}

INLINE Row load_row(const Batch& batch, const Item& item, u64* sorted) {
  Entry entry = lane() < item.n_rows ? load_entry(batch, item.depth, item.start + lane()) : 0;
  u32 target = target_of(batch, entry, 0);
  u32 alike = __match_any_sync(ALL_LANES, target);
  for (u32 output = 1; output < n_outputs(batch); output++) {
    alike &= __match_any_sync(ALL_LANES, target_of(batch, entry, output));
  }
  return {entry, Weigher(count_of(batch, entry)), target, alike, vote(target), sorted};
}

// Any number of blocks; a warp for each node of at most TINY_ROWS rows. The lanes that have no row
// form a closed node of their own. Writes only within its node's positions.
extern "C" __global__ __launch_bounds__(TINY_THREADS) void grow_tiny(BATCH) {
  constexpr u32 WARPS = TINY_THREADS / WARP;
  __shared__ u64 sorted[WARPS][WARP];
  for (u32 index = blockIdx.x * WARPS + warp_index(); index < *batch.n_tiny;
       index += gridDim.x * WARPS) {
    Item item = batch.tiny_items[index];
    const TreeState& tree = tree_of(batch, item);
    Row row = load_row(batch, item, sorted[warp_index()]);
    bool open = lane() < item.n_rows;
    u32 filled = vote(open);
    Place place{{open ? filled : ~filled, open ? 0 : item.n_rows}, item.key, item.slot};
    for (u32 depth = item.depth;; depth++) {
      open &= (place.lanes.mask & ~row.alike) && may_split(batch, __popc(place.lanes.mask), depth);
      if (!any_lane(open)) break;
      descend(batch, item, tree, row, place, open);
    }
    make_tiny_leaves(batch, item, row, place);
  }
}
