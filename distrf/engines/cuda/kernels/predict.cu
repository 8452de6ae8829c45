// Routing binned rows through trees: a thread for each row, and the trees shared out along y.
#include "walk.cuh"

// Short rows are copied to shared memory, an odd number of words apart to spread them over banks.
extern __shared__ u32 shared_rows[];

INLINE u64 own_row() {
  return u64(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
}

// Threads past the last row take that one, so that whole warps keep together.
INLINE RowBins stage_row(const Walk& walk) {
  RowBins bins = row_bins(walk, min(own_row(), walk.n_rows - 1));
#if SPARSE
  return bins;
#else
  if (walk.row_bytes > SHARED_ROW_BYTES) return bins;
  u32* staged = shared_rows + threadIdx.x * (walk.row_bytes / 4 | 1);
  for (u32 word = 0; word < walk.row_bytes / 4; word++) {
    staged[word] = ((const u32*)bins)[word];
  }
  return (const u8*)staged;
#endif
}

// A grid of (blocks of rows, any number). Writes `leaves`, which is [row][tree].
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void find_leaves(Walk walk, u32* leaves) {
  RowBins bins = stage_row(walk);
  if (own_row() >= walk.n_rows) return;
  for (u32 tree = blockIdx.y; tree < walk.n_trees; tree += gridDim.y) {
    leaves[own_row() * walk.n_trees + tree] = descend(walk.nodes + walk.node_starts[tree], bins).x;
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
                                                                       u64* sums, u64* votes) {
  RowBins bins = stage_row(walk);
  u64 row = own_row();
  u64 total = 0;
  u32 n_votes = 0;
  for (u32 tree = blockIdx.y; tree < walk.n_trees; tree += gridDim.y) {
    bool counts = row < walk.n_rows && is_left_out(bag, tree, row);
    __syncthreads();  // warps that are in one tree share its nodes in the L1 cache
    u32 payload = counts ? descend(walk.nodes + walk.node_starts[tree], bins).y : 0;
    n_votes += counts;
    total += payload;
    if (walk.width == 0) continue;
    if (counts && payload < MIXED) atomicAdd(sums + row * walk.width + payload, u64(SHARE_ONE));
    add_mixed(walk, tree, payload, payload >= MIXED, sums);
  }
  if (n_votes == 0) return;
  if (walk.width == 0) atomicAdd(sums + row, total);
  if (votes) atomicAdd(votes + row, u64(n_votes));
}
