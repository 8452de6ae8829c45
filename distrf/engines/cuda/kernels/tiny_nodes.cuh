// Tiny nodes: a warp finishes whole subtrees, with a row in each lane.
//
// All the nodes in a warp advance together. The lanes whose rows reach a leaf take new subtrees, or
// form a closed node of their own until one fits.
#pragma once
#include "leaves.cuh"
#include "tiny_scan.cuh"

constexpr u32 SHARES_LEFT = 4;  // for each warp, when shares begin to shrink
constexpr u32 LEAST_SHARE = 6;  // with fewer subtrees to choose from, too many lanes stay idle

// A warp's share of the list: at most a subtree for each lane.
struct Offers {
  u32 n_tiny;
  u32 first;   // lane 0's index
  u32 n_rows;  // 0 once it is taken
};

// Returns whether there are offers, after taking more from the list if none was left. Shares shrink
// towards the list's end, so that the warps finish together.
INLINE bool renew(const Batch& batch, Offers& offers) {
  if (!any_lane(offers.n_rows) && offers.first < offers.n_tiny) {
    u32 n_takers = gridDim.x * (TINY_THREADS / WARP);
    u32 share =
        min(max((offers.n_tiny - offers.first) / (SHARES_LEFT * n_takers), LEAST_SHARE), WARP);
    offers.first = from_lane(lane() ? 0 : atomicAdd(&batch.subtrees->next_tiny, share), 0);
    u32 index = offers.first + lane();
    offers.n_rows = lane() < share && index < offers.n_tiny ? batch.tiny_items[index].n_rows : 0;
  }
  return offers.first < offers.n_tiny;
}

// Gives idle lanes the largest subtrees that fit. Returns the lanes that stay idle.
INLINE u32 take_subtrees(const Batch& batch, u32 idle, Offers& offers, LaneNode& place,
                         Entry& entry) {
  u32 index = ~0u;
  while (renew(batch, offers)) {
    u32 best = warp_max(offers.n_rows <= __popc(idle) ? offers.n_rows * WARP + lane() : 0);
    if (best < WARP) break;
    if (lane() == best % WARP) offers.n_rows = 0;
    bool joins = idle >> lane() & 1 && __popc(idle & lanes_below()) < best / WARP;
    u32 mask = vote(joins);
    idle &= ~mask;
    if (!joins) continue;
    index = offers.first + best % WARP;
    place.lanes.mask = mask;
  }
  if (idle >> lane() & 1) {
    place.lanes.mask = idle;
    entry = 0;
  } else if (index != ~0u) {
    Item item = batch.tiny_items[index];
    place = {place.lanes, item.key, item.start, item.slot, item.depth, 0, item.start / batch.span};
    entry = load_entry(batch, item.depth, item.start + __popc(place.lanes.mask & lanes_below()));
  }
  if (!TWO_CLASS_GINI) place.lanes = place_lanes(place.lanes.mask);
  return idle;
}

INLINE Row read_row(const Batch& batch, Entry entry, u64* sorted) {
  u32 target = target_of(batch, entry, 0);
  u32 ones = vote(target);
  u32 alike = TWO_CLASS_GINI ? (target ? ones : ~ones) : __match_any_sync(ALL_LANES, target);
  for (u32 output = 1; output < n_outputs(batch); output++) {
    alike &= __match_any_sync(ALL_LANES, target_of(batch, entry, output));
  }
  const u8* bins = settled(strided(batch.bins, row_of(batch, entry), batch.row_bytes));
  return {entry, SPARSE ? nullptr : bins, Weigher(count_of(batch, entry)), target, alike, ones,
          sorted};
}

INLINE bool is_open(const Batch& batch, const Row& row, const LaneNode& place) {
  u32 mask = place.lanes.mask;
  return mask & ~row.alike && may_split(batch, __popc(mask), place.depth);
}

// Tries the next `max_features` candidates of every `open` node, and returns this lane's best. Such
// a node has two lanes at least, which draw a candidate each.
INLINE Choice try_round(const Batch& batch, const Row& row, const LaneNode& place, bool open) {
  u32 mask = place.lanes.mask;
  NodeSearch search{row.weigh(mask), TWO_CLASS_GINI ? row.weigh(row.ones & mask) : 0,
                    batch.trees[place.tree].min_leaf_weight, no_choice()};
  u32 first = settled(__ffs(mask) - 1);
  u32 second = settled(__ffs(mask & (mask - 1)) - 1);
  u32 end = open ? batch.n_features : 0;
  u32 drawn = 0;
#pragma unroll 1
  for (u32 turn = 0; turn < batch.max_features; turn++) {
    u32 index = place.n_tried + turn;
    if (turn % 2 == 0) {
      u32 own = index + (lane() == second);
      bool draws = (own < end) & ((lane() == first) | (lane() == second));
      if (draws) drawn = candidate(batch, place.key, own);
    }
    try_candidate(batch, row, place,
                  {index, from_lane(drawn, turn % 2 ? second : first), index < end}, search);
  }
  return search.best;
}

// Gives every `open` node a round. It is split, or is closed, or stays to try further candidates.
INLINE void descend(const Batch& batch, const Row& row, LaneNode& place, bool& open) {
  u32 mask = place.lanes.mask;
  u32 largest_node = warp_max(open ? u32(__popc(mask)) : 0u);
  Choice choice = best_in_node(try_round(batch, row, place, open), mask, largest_node, beats);
  bool splits = open && is_worth_making(choice, batch.trees[place.tree]);
  u32 feature = splits ? candidate(batch, place.key, chosen_candidate(choice)) : 0;
  u32 bin = splits ? bin_of(batch, row.entry, feature) : 0;
  bool side = !goes_left(bin, chosen_bin(choice), sends_missing_left(choice));
  u32 rights = vote(side) & mask;
  u32 first_right = best_in_node(side ? bin : MISSING_BIN, mask, largest_node,
                                 [](u32 other, u32 own) { return other < own; });
  if (!splits) {
    place.n_tried += batch.max_features;
    open &= !is_valid(choice) && place.n_tried < batch.n_features;
    return;
  }
  u32 n_left = __popc(mask & ~rights);
  u32 position = place.start + n_left;
  if (!(mask & lanes_below()))
    record_split(batch, place.slot, feature, choice, position, first_right);
  place = {{side ? rights : mask & ~rights, place.lanes.offset + side * n_left},
           mix(place.key, side),
           side ? position : place.start,
           2 * position + side,
           place.depth + 1,
           0,
           place.tree};
  open = is_open(batch, row, place);
}

INLINE void make_tiny_leaves(const Batch& batch, const Row& row, const LaneNode& place,
                             bool is_leaf) {
  const Lanes& node = place.lanes;
  u32 weight = row.weigh(node.mask);
  u64 total;
  if (!CLASSIFY) {
    total = sum_ranked(u64(row.weigh.count) * row.target, node, {0, node.mask}, row.sorted).total;
  } else {
    total = batch.width ? u64(weight) * row.target : row.weigh(row.ones & node.mask);
  }
  if (!is_leaf) return;
  u32 rank = __popc(node.mask & lanes_below());
  if (!needs_values(batch, node.mask & ~row.alike)) {
    if (rank == 0) record_leaf(batch, place.slot, weight, total);
    return;
  }
  store_entry(batch, place.depth, place.start + rank, row.entry);
  if (rank == 0) record_mixed_leaf(batch, place.slot, place.depth, place.start, __popc(node.mask));
}

// Any number of blocks, whose warps take nodes of at most TINY_ROWS rows in turn. Writes only
// within those nodes' positions.
extern "C" __global__ __launch_bounds__(TINY_THREADS) void grow_tiny(BATCH) {
  __shared__ u64 sorted[TINY_THREADS / WARP][WARP];
  Offers offers{batch.subtrees->n_tiny, 0, 0};
  LaneNode place{};
  Entry entry = 0;
  bool open = false;
  for (u32 idle; (idle = take_subtrees(batch, vote(!open), offers, place, entry)) != ALL_LANES;) {
    Row row = read_row(batch, entry, sorted[warp_index()]);
    bool has_row = !(idle >> lane() & 1);
    open = has_row && is_open(batch, row, place);
    if (any_lane(open)) descend(batch, row, place, open);
    make_tiny_leaves(batch, row, place, has_row && !open);
  }
}
