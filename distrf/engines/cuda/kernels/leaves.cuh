// Telling whether a node is pure, and making it a leaf.
#pragma once
#include "batch.cuh"

// Whether any of `positions` has other targets than the node's first row.
template <u32 THREADS>
INLINE bool targets_differ(const Batch& batch, const Item& item, Range positions) {
  Entry first = load_entry(batch, item.depth, item.start);
  for (u32 tile = positions.begin; tile < positions.end; tile += THREADS) {
    Entry entry = load_entry(batch, item.depth, min(tile + threadIdx.x, positions.end - 1));
    bool differs = false;
    for (u32 output = 0; output < n_outputs(batch); output++) {
      differs |= target_of(batch, entry, output) != target_of(batch, first, output);
    }
    if (THREADS == WARP ? any_lane(differs) : __syncthreads_or(differs)) return true;
  }
  return false;
}

INLINE bool needs_values(const Batch& batch, bool is_mixed) {
  return SEVERAL_OUTPUTS || (CLASSIFY && !TWO_CLASS_GINI && batch.width > 0 && is_mixed);
}

// `total` sums count times target. Over a pure leaf of many classes, its mean is the class.
INLINE void record_leaf(const Batch& batch, u32 slot, u32 weight, u64 total) {
  u64 unit = CLASSIFY && batch.width == 0 ? SHARE_ONE : 1;
  bool is_one = CLASSIFY && total == weight;  // spares a common case the long division
  batch.slots[slot] = {weight, LEAF | (is_one ? u32(unit) : rounded_mean(total * unit, weight))};
}

// Notes only where the leaf's rows are. Its values are summed once there is a place for them.
INLINE void record_mixed_leaf(const Batch& batch, u32 slot, u32 depth, u32 start, u32 n_rows) {
  batch.slots[slot] = {depth << 31 | start, LEAF | MIXED | (n_rows - 1)};
  batch.marks[batch.n_positions + start] = 1;
}

template <u32 THREADS>
INLINE void make_leaf(const Batch& batch, const Item& item, bool is_mixed) {
  if (needs_values(batch, is_mixed)) {
    if (threadIdx.x == 0) record_mixed_leaf(batch, item.slot, item.depth, item.start, item.n_rows);
    return;
  }
  u64 weight = 0;
  u64 total = 0;
  for (u32 offset = threadIdx.x; offset < item.n_rows; offset += THREADS) {
    Entry entry = load_entry(batch, item.depth, item.start + offset);
    weight += count_of(batch, entry);
    total += u64(count_of(batch, entry)) * target_of(batch, entry, 0);
  }
  weight = block_scan<THREADS>(weight).total;
  total = block_scan<THREADS>(total).total;
  if (threadIdx.x == 0) record_leaf(batch, item.slot, weight, total);
}
