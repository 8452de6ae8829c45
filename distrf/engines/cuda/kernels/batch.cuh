// The state of a batch of trees, and its work lists.
//
// The trees share one range of positions, `span` to each. A node owns a range of positions, whose
// entries lie in buffer (depth & 1); its children part that range in the other buffer:
//
//     buffer 0   | a b c d e f g h |        a node cut at position 3
//     buffer 1   | c a f | h g b e d |      slots 2 * 3 and 2 * 3 + 1 hold its children
//
// No two nodes are cut at one position, and the position does not depend on scheduling. So it names
// the pair of children, and ranking the positions in use gives the final numbering.
#pragma once
#include "drawing.cuh"
#include "gains.cuh"
#include "sparse.cuh"

// An in-bag row: target | count | row, from the top down. Stored in 32 bits where it fits.
using Entry = u64;

struct Item {
  u64 key;
  u32 start;
  u32 n_rows;
  u32 slot;
  u32 depth;
};

// The best cut so far. Equal gains go to the lower `order`.
struct Choice {
  double gain;
  u32 order;   // candidate << 9 | last bin on the left << 1 | 0 if missing values were sent left
  u32 weight;  // the node's, with the top bit set if missing values go left
};

// What the warps that part a node's rows tell one another.
struct Parting {
  u32 n_left;
  u32 n_right;
  u32 first_right;  // the lowest bin on the right
};

struct Range {
  u32 begin;
  u32 end;
};

// How the larger of two children comes by its histograms, if the batch `subtracts`.
struct Heir {
  u32 parent;     // among the last step's large nodes; NO_PARENT for a node that sums its own rows
  u32 summed;     // the node whose histograms get the sibling's rows: the sibling if it is large
  Range sibling;  // its positions
};

constexpr u32 NO_PARENT = ~0u;

// A node that several blocks share.
struct LargeNode {
  Item item;
  Choice choice;
  Parting parting;
  u32 n_tried;  // candidates that had no valid cut
  u32 is_mixed;
  u32 n_chunks_done;
  Heir heir;
};

struct Chunk {
  u32 node;
  u32 start;
};

// The lengths of one step's work lists, and how far each has been taken.
struct Step {
  u32 n_large;
  u32 n_block;
  u32 n_chunks;
  u32 next_block;
  u32 next_histogram;
  u32 next_partition;
};

// The same for the lists that wait until all steps are done.
struct Subtrees {
  u32 n_block;
  u32 n_warp;
  u32 n_tiny;
  u32 next_block;
  u32 next_warp;
  u32 next_tiny;
};

struct TreeState {
  u64 root_key;
  u64 draw_key;
  double min_gain;  // of a split, over its node's weight
  u32 min_leaf_weight;
  u32 n_rows;
  u32 weight;
};

struct Batch {
  // The table.
  const u8* bins;          // row-major
  const u8* columns;       // the same, column-major, or null
  SparseRows sparse_rows;  // in place of those two, if SPARSE
  SparseColumns sparse_columns;
  const u32* targets;       // [row][output]
  const u32* first_planes;  // where each output's classes start, and the last one's end
  const u32* bin_counts;
  const i8* directions;  // by feature, if MONOTONE
  u32 row_bytes;
  u32 n_rows;
  u32 n_features;
  u32 n_outputs;

  // The rules.
  u32 max_features;
  u32 shuffle_bits;
  u32 max_depth;
  u32 min_split_rows;
  u32 min_leaf_rows;
  u32 random_cuts;
  u32 width;  // of a row of leaf values

  // Entries.
  u32 row_bits;
  u32 count_bits;
  u32 wide_entries;
  u32 inline_targets;  // an entry has room for its target

  // Histograms: [candidate][plane][n_bins cells, the missing cell, padding].
  u32 n_bins;
  u32 n_planes;
  u32 plane_bytes;
  u32 counts_rows;  // the last plane counts distinct rows
  u32 block_group;  // the candidates that fit a block's shared memory
  u32 warp_group;
  u32 chunk_group;
  u32 rough_group;     // a block's rough histograms, or 0 if candidates are not screened
  u32 subtracts;       // large nodes have every feature's histogram, so that a child can inherit
  u32 scans_together;  // a block's group is too small to give its warps a candidate each
  u32 sweeps;          // warps sort their rows, and need no histogram

  // Tiers.
  u32 tiny_rows;     // the most rows in a node that a warp passes on; TINY_ROWS or fewer
  u32 warp_rows;     // for one warp
  u32 subtree_rows;  // for a block that takes the node's descendants too
  u32 block_rows;    // and for one that takes the node alone
  u32 chunk_rows;
  u32 order_chunks;
  u32 column_rows;  // the fewest for which a node reads `columns`

  // The workspace. Lists of one step alternate with those of the next, `capacity` items apart.
  u32 span;
  u32 n_positions;
  u32 large_capacity;
  u32 block_capacity;
  u32 chunk_capacity;
  TreeState* trees;
  Step* steps;
  Subtrees* subtrees;
  u8* entries;
  u8* stash;    // [candidate][position] or null: bins kept to spare the partition a second gather
  u32* places;  // [tree][row] if SPARSE: its position when it last left a block, or NO_PLACE
  u32* holes;   // by position if SPARSE; see peeling.cuh
  LargeNode* large_nodes;
  Item* block_items;
  Item* subtree_items;
  Item* warp_items;
  Item* tiny_items;
  Chunk* queued_chunks;
  Chunk* ordered_chunks;
  u32* windows;             // [step][to sum, to part][counted, placed][ROW_WINDOWS] chunks
  u32* large_histograms;    // zero before any rows are added to them
  u32* spilled_histograms;  // a block's, where shared memory is too small
  uint2* slots;             // a split is {test with its last left bin, position of its cut}
  u8* marks;  // by position: a split's first right bin; then again, 1 where a mixed leaf starts
};

constexpr u32 NO_PLACE = ~0u;

#define BATCH const __grid_constant__ Batch batch

template <class Stored>
INLINE Stored* entries_at(const Batch& batch, u32 depth) {
  return (Stored*)batch.entries + (depth & 1) * batch.n_positions;
}

// The loops that see every row are compiled for each width of entry, and choose once.
INLINE bool has_wide_entries(const Batch& batch) {
  return (!CLASSIFY && !SEVERAL_OUTPUTS) || batch.wide_entries;
}

INLINE Entry load_entry(const Batch& batch, u32 depth, u32 position) {
  if (has_wide_entries(batch)) return entries_at<u64>(batch, depth)[position];
  return entries_at<u32>(batch, depth)[position];
}

INLINE void store_entry(const Batch& batch, u32 depth, u32 position, Entry entry) {
  if (has_wide_entries(batch)) {
    entries_at<u64>(batch, depth)[position] = entry;
  } else {
    entries_at<u32>(batch, depth)[position] = entry;
  }
}

INLINE u32 row_of(const Batch& batch, Entry entry) {
  return u32(entry) & ((1u << batch.row_bits) - 1);
}

template <class Stored>
INLINE u32 count_of(const Batch& batch, Stored entry) {
  return u32(entry >> batch.row_bits) & ((1u << batch.count_bits) - 1);
}

INLINE u32 n_outputs(const Batch& batch) {
  return SEVERAL_OUTPUTS ? batch.n_outputs : 1;
}

INLINE const u32* targets_of(const Batch& batch, Entry entry, u32 first_output) {
  return strided(batch.targets + first_output, row_of(batch, entry), 4 * n_outputs(batch));
}

// One of two classes always fits an entry, and an entry is only narrow if its target fits.
template <class Stored>
INLINE u32 target_of(const Batch& batch, Stored entry, u32 output) {
  if (!SEVERAL_OUTPUTS && (sizeof(Stored) == 4 || TWO_CLASS_GINI || batch.inline_targets)) {
    return entry >> (batch.row_bits + batch.count_bits);
  }
  return __ldg(targets_of(batch, entry, output));
}

INLINE u32 first_plane(const Batch& batch, u32 output) {
  return output == 0 ? 0 : batch.first_planes[output];
}

INLINE u32 bin_of(const Batch& batch, Entry entry, u32 feature) {
  if (SPARSE) return sparse_row(batch.sparse_rows, row_of(batch, entry))[feature];
  return __ldg(strided(batch.bins + feature, row_of(batch, entry), batch.row_bytes));
}

// One feature's bins, in the copy of the table that a node reads.
struct Column {
  const u8* first;
  u32 stride;
};

INLINE bool reads_columns(const Batch& batch, const Item& item) {
  return batch.columns && item.n_rows >= batch.column_rows;
}

INLINE Column in_columns(const Batch& batch, u32 feature) {
  return {batch.columns + u64(feature) * batch.n_rows, 1};
}

INLINE Column column_of(const Batch& batch, const Item& item, u32 feature) {
  if (reads_columns(batch, item)) return in_columns(batch, feature);
  return {batch.bins + feature, batch.row_bytes};
}

INLINE u32 bin_of(const Batch& batch, Entry entry, const Column& column) {
  return __ldg(strided(column.first, row_of(batch, entry), column.stride));
}

INLINE u32 candidate(const Batch& batch, u64 key, u32 index) {
  return shuffled(key, index, batch.n_features, batch.shuffle_bits);
}

INLINE const TreeState& tree_of(const Batch& batch, const Item& item) {
  return batch.trees[item.start / batch.span];
}

INLINE u32* places_of(const Batch& batch, u32 position) {
  return batch.places + u64(position / batch.span) * batch.n_rows;
}

INLINE bool may_split(const Batch& batch, u32 n_rows, u32 depth) {
  return depth < batch.max_depth && n_rows >= batch.min_split_rows;
}

INLINE u32 count_chunks(const Batch& batch, const Item& item) {
  return (item.n_rows - 1) / batch.chunk_rows + 1;
}

INLINE LargeNode& large_node(const Batch& batch, u32 step, u32 index) {
  return batch.large_nodes[(step & 1) * batch.large_capacity + index];
}

INLINE Chunk* queued_chunks(const Batch& batch, u32 step) {
  return batch.queued_chunks + (step & 1) * batch.chunk_capacity;
}

// Returns its index.
INLINE u32 queue_large(const Batch& batch, u32 step, const Item& item, u32 n_tried) {
  u32 index = atomicAdd(&batch.steps[step].n_large, 1);
  large_node(batch, step, index) = {item, {}, {0, 0, MISSING_BIN}, n_tried,
                                    0,    0,  {NO_PARENT, index}};
  u32 n_chunks = count_chunks(batch, item);
  Chunk* chunks = queued_chunks(batch, step) + atomicAdd(&batch.steps[step].n_chunks, n_chunks);
  for (u32 chunk = 0; chunk < n_chunks; chunk++) {
    chunks[chunk] = {index, item.start + chunk * batch.chunk_rows};
  }
  return index;
}

INLINE void queue_tiny(const Batch& batch, const Item& item) {
  batch.tiny_items[atomicAdd(&batch.subtrees->n_tiny, 1)] = item;
}

INLINE bool is_large(const Batch& batch, const Item& item) {
  return item.n_rows > batch.block_rows && may_split(batch, item.n_rows, item.depth);
}

// Puts a node on the list of its tier.
INLINE void queue(const Batch& batch, u32 step, const Item& item) {
  Step& lengths = batch.steps[step];
  if (item.n_rows <= TINY_ROWS) {
    queue_tiny(batch, item);
  } else if (item.n_rows <= batch.warp_rows) {
    batch.warp_items[atomicAdd(&batch.subtrees->n_warp, 1)] = item;
  } else if (item.n_rows <= batch.subtree_rows) {
    batch.subtree_items[atomicAdd(&batch.subtrees->n_block, 1)] = item;
  } else if (!is_large(batch, item)) {
    batch.block_items[(step & 1) * batch.block_capacity + atomicAdd(&lengths.n_block, 1)] = item;
  } else {
    queue_large(batch, step, item, 0);
  }
}

// Gives the whole block the next index of a list.
INLINE u32 take_ticket(u32* next) {
  __shared__ u32 ticket;
  __syncthreads();
  if (threadIdx.x == 0) ticket = atomicAdd(next, 1);
  __syncthreads();
  return ticket;
}
