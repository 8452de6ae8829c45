// Routing binned rows through trees: a thread for each row, and the trees shared out along y.
#include "drawing.cuh"

struct Walk {
  const u8* bins;  // row-major; `row_bytes` is a multiple of 4
  const uint2* nodes;
  const i64* node_starts;
  const u32* values;
  const i64* value_starts;
  u64 n_rows;
  u32 row_bytes;
  u32 n_trees;
  u32 width;
};

// Leaves out the trees that drew a row. With no `draw_keys`, every tree counts.
struct Bag {
  Rates rates;
  const u64* draw_keys;
  const u8* saw_table;
  u64* votes;
};

// Short rows are copied to shared memory, an odd number of words apart to spread them over banks.
extern __shared__ u32 shared_rows[];

INLINE u64 own_row() {
  return u64(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
}

// Threads past the last row take that one, so that whole warps keep together.
INLINE const u8* stage_row(const Walk& walk) {
  const u8* bins = walk.bins + min(own_row(), walk.n_rows - 1) * walk.row_bytes;
  if (walk.row_bytes > SHARED_ROW_BYTES) return bins;
  u32* staged = shared_rows + threadIdx.x * (walk.row_bytes / 4 | 1);
  for (u32 word = 0; word < walk.row_bytes / 4; word++) {
    staged[word] = ((const u32*)bins)[word];
  }
  return (const u8*)staged;
}

// Returns the leaf's index and its second word.
INLINE uint2 descend(const Walk& walk, u32 tree, const u8* bins) {
  const uint2* nodes = walk.nodes + walk.node_starts[tree];
  u32 index = 0;
  uint2 node = __ldg(nodes);
  while (node.y < LEAF) {
    index = node.y + !goes_left(bins[node.x >> FEATURE_SHIFT], node.x & 0xFF, node.x >> 8 & 1);
    node = __ldg(nodes + index);
  }
  return {index, node.y};
}

// A grid of (blocks of rows, any number). Writes `leaves`, which is [row][tree].
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void find_leaves(Walk walk, u32* leaves) {
  const u8* bins = stage_row(walk);
  if (own_row() >= walk.n_rows) return;
  for (u32 tree = blockIdx.y; tree < walk.n_trees; tree += gridDim.y) {
    leaves[own_row() * walk.n_trees + tree] = descend(walk, tree, bins).x;
  }
}

// The whole warp reads each lane's row of values in turn, a lane to a column.
INLINE void add_mixed(const Walk& walk, u32 tree, u32 payload, bool is_mixed, u64* sums) {
  for (u32 waiting = vote(is_mixed); waiting; waiting &= waiting - 1) {
    u32 source = __ffs(waiting) - 1;
    u64 leaf = walk.value_starts[tree] + from_lane(payload, source) - MIXED;
    u64* row_sums = sums + (own_row() - lane() + source) * walk.width;
    for (u32 column = lane(); column < walk.width; column += WARP) {
      u32 value = walk.values[leaf * walk.width + column];
      if (value) atomicAdd(row_sums + column, u64(value));
    }
  }
}

// The same grid. Adds each row's leaves to `sums`, which is [row][max(width, 1)], and out of bag
// counts them in `votes`.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void add_leaves(Walk walk, Bag bag,
                                                                       u64* sums) {
  const u8* bins = stage_row(walk);
  u64 row = own_row();
  u64 total = 0;
  u32 n_votes = 0;
  for (u32 tree = blockIdx.y; tree < walk.n_trees; tree += gridDim.y) {
    bool counts = row < walk.n_rows;
    if (counts && bag.draw_keys && bag.saw_table[tree]) {
      counts = draw_count(bag.rates, bag.draw_keys[tree], row) == 0;
    }
    __syncthreads();  // warps that are in one tree share its nodes in the L1 cache
    u32 payload = counts ? descend(walk, tree, bins).y - LEAF : 0;
    n_votes += counts;
    total += payload;
    if (walk.width == 0) continue;
    if (counts && payload < MIXED) atomicAdd(sums + row * walk.width + payload, u64(SHARE_ONE));
    add_mixed(walk, tree, payload, payload >= MIXED, sums);
  }
  if (n_votes == 0) return;
  if (walk.width == 0) atomicAdd(sums + row, total);
  if (bag.draw_keys) atomicAdd(bag.votes + row, u64(n_votes));
}
