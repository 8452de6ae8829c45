// Taking a binned row down a tree, whose nodes are those of forest/trees.py.
#pragma once
#include "drawing.cuh"
#include "sparse.cuh"

struct Walk {
  const u8* bins;          // row-major; `row_bytes` is a multiple of 4
  SparseRows sparse_rows;  // in their place, if SPARSE
  const uint2* nodes;
  const u32* short_nodes;  // the same as `ShortNodes`, or null
  const i64* node_starts;
  const u32* values;
  const i64* value_starts;
  u64 n_rows;
  u32 row_bytes;
  u32 n_staged;      // of a row's bytes, that are copied to shared memory; all of them, or 0
  u32 feature_bits;  // of `short_nodes`
  u32 heap_words;
  u32 n_trees;
  u32 width;
};

#if SPARSE
using RowBins = SparseRow;

INLINE RowBins row_bins(const Walk& walk, u64 row) {
  return sparse_row(walk.sparse_rows, row);
}
#else
using RowBins = const u8*;

INLINE RowBins row_bins(const Walk& walk, u64 row) {
  return walk.bins + row * walk.row_bytes;
}
#endif

// Leaves out the trees that drew a row. With no `draw_keys`, every tree counts.
struct Bag {
  Rates rates;
  const u64* draw_keys;
  const u8* saw_table;
};

INLINE bool is_left_out(const Bag& bag, u32 tree, u32 row) {
  if (!bag.draw_keys || !bag.saw_table[tree]) return true;
  return draw_count(bag.rates, bag.draw_keys[tree], row) == 0;
}

INLINE u32 feature_of(uint2 split) {
  return split.x >> FEATURE_SHIFT;
}

// 1 for the right. A value is compared with the cut, and a missing one with the flag just above.
INLINE u32 side_for(u32 test, u32 bin) {
  static_assert(MISSING_LEFT == MISSING_BIN + 1);
  return ((test & max(bin + 1, MISSING_BIN)) - bin) >> 31;
}

INLINE u32 child_for(uint2 split, u32 bin) {
  return split.y + side_for(split.x, bin);
}

// Returns the leaf's index and its payload.
INLINE uint2 descend(const uint2* nodes, const RowBins& bins) {
  u32 index = 0;
  uint2 node = __ldg(nodes);
  while (node.y < LEAF) {
    index = child_for(node, bins[feature_of(node)]);
    node = __ldg(nodes + index);
  }
  return {index, node.y - LEAF};
}
