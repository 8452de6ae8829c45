// One warp finds the split of a node of many classes with no histogram. It sorts the rows by a
// candidate's bins, and moves them to the left one by one, so the classes add nothing to the cost.
#pragma once
#include "lanes.cuh"
#include "scan.cuh"

constexpr u32 KEY_SHIFT = 16;  // a key is a bin above a row's offset in its node, or in its bin

// A node, and the warp's shared memory.
struct Sweep {
  u32* starts;  // BIN_SLOTS
  u32* totals;  // each class's weight
  u32* lefts;   // and how much of it has been moved
  u32* unsorted;
  u32* sorted;  // `warp_rows` keys each
  u64 whole;
  u32 weight;
};

INLINE void clear_words(u32* words, u32 n_words) {
  __syncwarp();
  for (u32 index = lane(); index < n_words; index += WARP) {
    words[index] = 0;
  }
  __syncwarp();
}

INLINE Sweep begin_sweep(const Batch& batch, const Item& item, u32* shared) {
  u32* totals = shared + BIN_SLOTS;
  u32* keys = totals + 2 * n_classes(batch);
  clear_words(totals, n_classes(batch));
  for (u32 offset = lane(); offset < item.n_rows; offset += WARP) {
    Entry entry = load_entry(batch, item.depth, item.start + offset);
    atomicAdd(totals + target_of(batch, entry, 0), count_of(batch, entry));
  }
  __syncwarp();
  u64 whole = 0;
  u32 weight = 0;
  for (u32 index = lane(); index < n_classes(batch); index += WARP) {
    whole += concentration(totals[index]);
    weight += totals[index];
  }
  u32* lefts = totals + n_classes(batch);
  return {shared, totals, lefts, keys, keys + batch.warp_rows, warp_sum(whole), warp_sum(weight)};
}

// A counting sort. Returns how many rows are not missing, and so come first.
INLINE u32 sort_rows(const Batch& batch, const Item& item, u32 feature, const Sweep& sweep) {
  constexpr u32 OWN_BINS = BIN_SLOTS / WARP;
  Column column = column_of(batch, item, feature);
  clear_words(sweep.starts, BIN_SLOTS);
#pragma unroll 2
  for (u32 offset = lane(); offset < item.n_rows; offset += WARP) {
    u32 bin = bin_of(batch, load_entry(batch, item.depth, item.start + offset), column);
    sweep.unsorted[offset] = bin << KEY_SHIFT | atomicAdd(sweep.starts + bin, 1);
  }
  __syncwarp();
  uint4* own = (uint4*)(sweep.starts + lane() * OWN_BINS);
  uint4 low = own[0];
  uint4 high = own[1];
  u32 lower = low.x + low.y + low.z + low.w;
  u32 both = lower + high.x + high.y + high.z + high.w;
  u32 start = warp_scan(both) - both;
  own[0] = {start, start + low.x, start + low.x + low.y, start + lower - low.w};
  start += lower;
  own[1] = {start, start + high.x, start + high.x + high.y, start + high.x + high.y + high.z};
  __syncwarp();
  for (u32 offset = lane(); offset < item.n_rows; offset += WARP) {
    u32 key = sweep.unsorted[offset];
    u32 bin = key >> KEY_SHIFT;
    sweep.sorted[sweep.starts[bin] + key % (1u << KEY_SHIFT)] = bin << KEY_SHIFT | offset;
  }
  __syncwarp();
  return sweep.starts[MISSING_BIN];
}

// One order in which to move a candidate's sorted rows.
struct Moves {
  u32 index;  // the candidate's
  u32 n_present;
  u32 drawn;  // an extra tree's cut
  bool missing_left;
};

// Each row adds to the concentration on the left, and takes from that on the right, by amounts that
// depend only on the weight of its own class before it. The last row of a bin proposes a cut.
INLINE void move_rows(const Batch& batch, const Item& item, const Sweep& sweep, const Moves& moves,
                      WarpSearch& search) {
  auto key_at = [&](u32 rank) {
    u32 place = min(rank, item.n_rows - 1) + (moves.missing_left ? moves.n_present : 0);
    return sweep.sorted[place < item.n_rows ? place : place - item.n_rows];
  };
  clear_words(sweep.lefts, n_classes(batch));
  u64 left = 0;
  u64 gone = 0;
  u32 left_weight = 0;
  for (u32 rank = lane(); rank - lane() < item.n_rows; rank += WARP) {
    u32 key = key_at(rank);
    Entry entry = load_entry(batch, item.depth, item.start + key % (1u << KEY_SHIFT));
    u32 target = target_of(batch, entry, 0);
    u32 count = rank < item.n_rows ? count_of(batch, entry) : 0;
    Weigher weigh(count);
    u32 before = sweep.lefts[target] + weigh(__match_any_sync(ALL_LANES, target) & lanes_below());
    __syncwarp();
    atomicAdd(sweep.lefts + target, count);
    __syncwarp();
    u32 from_here = sweep.totals[target] - before;
    left += warp_scan(concentration(before + count) - concentration(before));
    gone += warp_scan(concentration(from_here) - concentration(from_here - count));
    left_weight += weigh(lanes_below()) + count;

    u32 bin = key >> KEY_SHIFT;
    u32 last_left = batch.random_cuts ? moves.drawn : bin;
    bool proposes = bin <= last_left && last_left < key_at(rank + 1) >> KEY_SHIFT;
    u32 order = cut_order(moves.index, last_left, moves.missing_left);
    Cut cut{order, rank + 1, item.n_rows, left_weight, sweep.weight, moves.n_present < item.n_rows};
    if (proposes && is_allowed(batch, cut, search.min_leaf_weight)) {
      u64 right = sweep.whole - gone;
      u32 right_weight = sweep.weight - left_weight;
      consider(search.best, cut, class_gain(left, right, sweep.whole, left_weight, right_weight));
    }
    left = from_lane(left, WARP - 1);
    gone = from_lane(gone, WARP - 1);
    left_weight = from_lane(left_weight, WARP - 1);
  }
}

// Tries `max_features` candidates at a time, until one is valid.
INLINE Choice sweep_for_split(const Batch& batch, const Item& item, const TreeState& tree,
                              u32* shared) {
  Sweep sweep = begin_sweep(batch, item, shared);
  WarpSearch search{tree.min_leaf_weight, 0, no_choice()};
  for (u32 index = 0; index < batch.n_features; index++) {
    if (index % batch.max_features == 0 && any_lane(is_valid(search.best))) break;
    u32 feature = candidate(batch, item.key, index);
    Moves moves{index, sort_rows(batch, item, feature, sweep), 0, false};
    if (moves.n_present == 0) continue;
    u32 lowest = sweep.sorted[0] >> KEY_SHIFT;
    u32 highest = sweep.sorted[moves.n_present - 1] >> KEY_SHIFT;
    bool has_missing = moves.n_present < item.n_rows;
    if (lowest == highest && !has_missing) continue;
    if (batch.random_cuts)
      moves.drawn = random_cut(item.key, feature, lowest, highest, has_missing);
#pragma unroll 1
    for (u32 turn = 0; turn <= has_missing; turn++) {
      moves.missing_left = turn;
      move_rows(batch, item, sweep, moves, search);
    }
  }
  return agree<WARP>(search.best);
}
