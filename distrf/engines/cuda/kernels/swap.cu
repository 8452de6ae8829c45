// Walking trees' out-of-bag rows again, with one column at a time taken from another row.
// cpu/swapping.py explains forks, and engines/swaps.py the totals.
#include "walk.cuh"

constexpr u32 SHARED_TOTALS = 1024;  // a tree's later ones are many, and so seldom contended

struct Swapping {
  const u32* targets;       // [row][output]
  const u8* donors;         // row-major
  const u64* donor_keys;    // by tree
  const uint2* readers;     // by feature: its one or two columns
  const u32* first_planes;  // where each output's classes start; null for values
  u64* errors;              // [tree][column][error][upper, lower half]
  u64* n_left_out;          // by tree
  u32 n_donors;
  u32 n_features;
  u32 n_columns;
  u32 n_outputs;
  u32 n_errors;
};

// A row and its donor, in one tree.
struct Pair {
  const uint2* nodes;
  const u32* values;
  const u32* targets;
  RowBins own;
  const u8* donor;
};

INLINE bool reads(const Swapping& job, uint2 split, u32 column) {
  uint2 readers = __ldg(job.readers + feature_of(split));
  return readers.x == column || readers.y == column;
}

// Returns the payload that the row reaches from a node, with a column swapped.
INLINE u32 walk_fork(const Swapping& job, const Pair& pair, u32 index, u32 column) {
  uint2 node = __ldg(pair.nodes + index);
  while (node.y < LEAF) {
    u32 feature = feature_of(node);
    u32 bin = reads(job, node, column) ? pair.donor[feature] : pair.own[feature];
    node = __ldg(pair.nodes + child_for(node, bin));
  }
  return node.y - LEAF;
}

// Whether the row has parted from its donor on a column, above a split on its path.
INLINE bool forks_above(const Swapping& job, const Pair& pair, uint2 split, u32 column) {
  for (uint2 node = __ldg(pair.nodes); node.y != split.y;) {
    u32 child = child_for(node, pair.own[feature_of(node)]);
    if (child != child_for(node, pair.donor[feature_of(node)]) && reads(job, node, column))
      return true;
    node = __ldg(pair.nodes + child);
  }
  return false;
}

// A leaf predicts its mean, or the first of its likeliest classes.
INLINE i64 error_of(const Swapping& job, const Pair& pair, u32 width, u32 payload, u32 term) {
  const u32* values = pair.values + u64(payload % MIXED) * width;
  if (!job.first_planes) {
    i64 miss = i64(width ? values[term] : payload) - pair.targets[term];
    return miss * miss;
  }
  if (width == 0) return (2 * u64(payload) > SHARE_ONE) != pair.targets[0];
  if (payload < MIXED) return payload != pair.targets[0];
  bool is_wrong = false;
  for (u32 output = 0; output < job.n_outputs; output++) {
    u32 truth = job.first_planes[output] + pair.targets[output];
    for (u32 plane = job.first_planes[output]; plane < job.first_planes[output + 1]; plane++) {
      is_wrong |= values[plane] + (plane < truth) > values[truth];
    }
  }
  return is_wrong;
}

// One tree's part of `errors`, of which a block keeps the first in shared memory.
struct Totals {
  u64* first;
  u64* all;

  INLINE void add(u32 index, i64 amount) const {
    if (amount == 0) return;
    if (index < SHARED_TOTALS) {
      atomicAdd(first + index, u64(amount));
    } else {
      atomicAdd(all + index, u64(amount));
    }
  }
};

INLINE void add_forks(const Swapping& job, const Pair& pair, u32 width, const Totals& totals) {
  u32 own_payload = descend(pair.nodes, pair.own).y;
  u64 forked = 0;  // a bit for each column, modulo 64
  for (uint2 node = __ldg(pair.nodes); node.y < LEAF;) {
    u32 child = child_for(node, pair.own[feature_of(node)]);
    u32 other = child_for(node, pair.donor[feature_of(node)]);
    uint2 readers = __ldg(job.readers + feature_of(node));
    u32 n_readers = other == child ? 0 : 1 + (readers.x != readers.y);
    for (u32 side = 0; side < n_readers; side++) {
      u32 column = side ? readers.y : readers.x;
      bool may_have_forked = forked >> column % 64 & 1;
      if (may_have_forked && (job.n_columns <= 64 || forks_above(job, pair, node, column)))
        continue;
      forked |= 1ull << column % 64;
      u32 payload = walk_fork(job, pair, other, column);
      for (u32 term = 0; term < job.n_errors; term++) {
        i64 before = error_of(job, pair, width, own_payload, term);
        i64 rise = error_of(job, pair, width, payload, term) - before;
        totals.add(2 * (column * job.n_errors + term), rise >> HALF_BITS);
        totals.add(2 * (column * job.n_errors + term) + 1, rise & ((1u << HALF_BITS) - 1));
      }
    }
    node = __ldg(pair.nodes + child);
  }
}

// A grid of (tiles of SWAPPED_ROWS rows, any number), with the trees shared out along y. A block
// lists the rows that a tree left out, so that every lane has one, and adds to that tree's totals.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void swap_columns(Walk walk, Bag bag,
                                                                         Swapping job) {
  __shared__ u64 first_totals[SHARED_TOTALS];
  __shared__ u32 listed[SWAPPED_ROWS];
  __shared__ u32 n_listed;
  u32 n_totals = 2 * job.n_columns * job.n_errors;
  u32 end = min(u32(walk.n_rows), (blockIdx.x + 1) * SWAPPED_ROWS);
  for (u32 tree = blockIdx.y; tree < walk.n_trees; tree += gridDim.y) {
    Totals totals{first_totals, job.errors + u64(tree) * n_totals};
    for (u32 index = threadIdx.x; index < SHARED_TOTALS; index += BLOCK_THREADS) {
      first_totals[index] = 0;
    }
    if (threadIdx.x == 0) n_listed = 0;
    __syncthreads();
    for (u32 row = blockIdx.x * SWAPPED_ROWS + threadIdx.x; row < end; row += BLOCK_THREADS) {
      if (is_left_out(bag, tree, row)) listed[atomicAdd(&n_listed, 1)] = row;
    }
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(job.n_left_out + tree, u64(n_listed));
    for (u32 index = threadIdx.x; index < n_listed; index += BLOCK_THREADS) {
      u64 row = listed[index];
      u64 donor = below(mix(job.donor_keys[tree], bag.rates.first_row + row), job.n_donors);
      Pair pair{walk.nodes + walk.node_starts[tree],
                walk.values + walk.value_starts[tree] * walk.width,
                job.targets + row * job.n_outputs, row_bins(walk, row),
                job.donors + donor * job.n_features};
      add_forks(job, pair, walk.width, totals);
    }
    __syncthreads();
    for (u32 index = threadIdx.x; index < SHARED_TOTALS; index += BLOCK_THREADS) {
      if (first_totals[index]) atomicAdd(totals.all + index, first_totals[index]);
    }
  }
}
