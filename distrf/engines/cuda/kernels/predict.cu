// Routing binned rows through trees. Every kernel takes a grid of (tiles of rows, any number), with
// the trees shared out along y, and blocks of whole warps. A thread has WALKED_ROWS rows, a block's
// width apart, which it takes down a tree together so that their loads overlap.
#include "walked_nodes.cuh"

// Short rows are copied here as [feature][pair of warps][lane][warp][own row], so that a lane has a
// bank to itself.
extern __shared__ u8 shared_rows[];

// That a multiprocessor holds. Outside data centres it has room for fewer threads.
constexpr u32 WALKING_BLOCKS = (IN_DATA_CENTRE ? 2048 : 1024) / WALK_THREADS;

INLINE u64 own_row(u32 own) {
  return (u64(blockIdx.x) * WALKED_ROWS + own) * blockDim.x + threadIdx.x;
}

// Past the last row a thread takes that one, so that whole warps keep together.
INLINE RowBins own_bins(const Walk& walk, u32 own) {
  return row_bins(walk, min(own_row(own), walk.n_rows - 1));
}

INLINE u32 staged_offset() {
  static_assert(2 * WALKED_ROWS == sizeof(u32));
  return ((warp_index() / 2 * WARP + lane()) * 2 + warp_index() % 2) * WALKED_ROWS;
}

struct StagedRows {
  u32 first;
  u32 feature_bytes;
  bool has_missing = false;

  INLINE explicit StagedRows(const Walk& walk)
      : first(settled(staged_offset())), feature_bytes(settled(blockDim.x * WALKED_ROWS)) {
    for (u32 own = 0; own < WALKED_ROWS; own++) {
      const u32* words =
          (const u32*)(walk.bins + min(own_row(own), walk.n_rows - 1) * walk.row_bytes);
      for (u32 feature = 0; feature < walk.n_staged; feature += 4) {
        u32 word = words[feature / 4];
        has_missing |= __vcmpeq4(word, MISSING_BIN * 0x01010101) != 0;
#pragma unroll
        for (u32 offset = 0; offset < 4; offset++) {
          (*this)(own, feature + offset) = word >> 8 * offset;
        }
      }
    }
  }

  INLINE u8& operator()(u32 own, u32 feature) const {
    return (shared_rows + own)[feature * feature_bytes + first];
  }
};

struct PlainRows {
  RowBins bins[WALKED_ROWS];

  INLINE explicit PlainRows(const Walk& walk) {
#pragma unroll
    for (u32 own = 0; own < WALKED_ROWS; own++) {
      bins[own] = own_bins(walk, own);
    }
  }

  INLINE u32 operator()(u32 own, u32 feature) const {
    return bins[own][feature];
  }
};

constexpr u32 NO_LEAF = ~0u;
constexpr u32 LEVELS_AT_ONCE = 2;  // between two looks at whether a thread's rows have arrived

// Calls `use(tree, own, leaf, payload)` on all lanes together, for each of their rows and trees. A
// row that `is_wanted(tree, row)` refuses, or that is past the last, gets NO_LEAF and payload 0.
// Only with NAMES_LEAVES is any other `leaf` the node's index.
template <bool NAMES_LEAVES, class Rows, class Nodes, class IsWanted, class Use>
INLINE void walk_rows(const Walk& walk, const Rows& rows, const Nodes& nodes, IsWanted is_wanted,
                      Use use) {
  for (u32 tree = blockIdx.y; tree < walk.n_trees; tree += gridDim.y) {
    auto* all = settled(nodes.of_tree(tree, walk.node_starts[tree]));
    u32 root = nodes.root(NAMES_LEAVES);
    __syncthreads();  // warps that are in one tree share its nodes in the L1 cache
    typename Nodes::Node at[WALKED_ROWS];
    u32 leaves[WALKED_ROWS];
#pragma unroll
    for (u32 own = 0; own < WALKED_ROWS; own++) {
      bool walks = own_row(own) < walk.n_rows && is_wanted(tree, own_row(own));
      at[own] = walks ? __ldg(all + root) : nodes.no_node();
      leaves[own] = walks ? root : NO_LEAF;
    }
    for (u32 all_links = 0; all_links < LEAF;) {
#pragma unroll
      for (u32 turn = 0; turn < LEVELS_AT_ONCE * WALKED_ROWS; turn++) {
        u32 own = turn % WALKED_ROWS;
        if (nodes.link(at[own]) >= LEAF) continue;
        leaves[own] = nodes.child(at[own], rows(own, nodes.feature(at[own])));
        at[own] = __ldg(all + leaves[own]);
      }
      all_links = LEAF;
#pragma unroll
      for (u32 own = 0; own < WALKED_ROWS; own++) {
        all_links &= nodes.link(at[own]);
      }
    }
#pragma unroll
    for (u32 own = 0; own < WALKED_ROWS; own++) {
      use(tree, own, leaves[own] == NO_LEAF ? NO_LEAF : leaves[own] - root,
          nodes.link(at[own]) - LEAF);
    }
  }
}

template <bool NAMES_LEAVES, class IsWanted, class Use>
INLINE void walk_rows(const Walk& walk, IsWanted is_wanted, Use use) {
  if (SPARSE || !walk.n_staged) {
    walk_rows<NAMES_LEAVES>(walk, PlainRows(walk), LongNodes{walk.nodes}, is_wanted, use);
    return;
  }
  StagedRows rows(walk);
  if (!walk.short_nodes) {
    walk_rows<NAMES_LEAVES>(walk, rows, LongNodes{walk.nodes}, is_wanted, use);
  } else if (__syncthreads_or(rows.has_missing)) {
    walk_rows<NAMES_LEAVES>(walk, rows, ShortNodes<true>(walk), is_wanted, use);
  } else {
    walk_rows<NAMES_LEAVES>(walk, rows, ShortNodes<false>(walk), is_wanted, use);
  }
}

INLINE bool always(u32 tree, u64 row) {
  return true;
}

// Writes `leaves`, which is [row][tree].
extern "C" __global__ __launch_bounds__(WALK_THREADS) void find_leaves(Walk walk, u32* leaves) {
  walk_rows<true>(walk, always, [&](u32 tree, u32 own, u32 leaf, u32) {
    if (leaf != NO_LEAF) leaves[own_row(own) * walk.n_trees + tree] = leaf;
  });
}

// Adds each row's payloads to `sums`, for trees whose payloads are their values. This is the usual
// prediction, and has a kernel to itself so that it needs few registers.
extern "C" __global__ __launch_bounds__(WALK_THREADS,
                                        SPARSE ? 1 : WALKING_BLOCKS) void add_payloads(Walk walk,
                                                                                       u64* sums) {
  u64 totals[WALKED_ROWS] = {};
  walk_rows<false>(walk, always, [&](u32, u32 own, u32, u32 payload) { totals[own] += payload; });
#pragma unroll
  for (u32 own = 0; own < WALKED_ROWS; own++) {
    if (totals[own]) atomicAdd(sums + own_row(own), totals[own]);
  }
}

// The whole warp reads each lane's row of values in turn, a lane to a column.
INLINE void add_mixed(const Walk& walk, u32 tree, u64 row, u32 payload, u64* sums) {
  for (u32 waiting = vote(payload >= MIXED); waiting; waiting &= waiting - 1) {
    u32 source = __ffs(waiting) - 1;
    u64 leaf = walk.value_starts[tree] + from_lane(payload, source) - MIXED;
    u64* row_sums = sums + (row - lane() + source) * walk.width;
    for (u32 column = lane(); column < walk.width; column += WARP) {
      u32 value = walk.values[leaf * walk.width + column];
      if (value) atomicAdd(row_sums + column, u64(value));
    }
  }
}

// Adds each row's leaves to `sums`, which is [row][max(width, 1)], and out of bag counts them in
// `votes`.
extern "C" __global__ __launch_bounds__(WALK_THREADS) void add_leaves(Walk walk, Bag bag, u64* sums,
                                                                      u64* votes) {
  u64 totals[WALKED_ROWS] = {};
  u32 n_votes[WALKED_ROWS] = {};
  auto is_wanted = [&](u32 tree, u64 row) { return is_left_out(bag, tree, row); };
  walk_rows<false>(walk, is_wanted, [&](u32 tree, u32 own, u32 leaf, u32 payload) {
    n_votes[own] += leaf != NO_LEAF;
    totals[own] += payload;
    if (walk.width == 0) return;
    u64* row_sums = sums + own_row(own) * walk.width;
    if (leaf != NO_LEAF && payload < MIXED) atomicAdd(row_sums + payload, u64(SHARE_ONE));
    add_mixed(walk, tree, own_row(own), payload, sums);
  });
#pragma unroll
  for (u32 own = 0; own < WALKED_ROWS; own++) {
    if (n_votes[own] && walk.width == 0) atomicAdd(sums + own_row(own), totals[own]);
    if (n_votes[own] && votes) atomicAdd(votes + own_row(own), u64(n_votes[own]));
  }
}

struct Listing {
  const u32* targets;  // [row][output]
  u64* keys;           // node << 32 | first target, with the nodes numbered through the trees
  u32* counts;
  u64* n_listed;
  u32 n_outputs;
};

// Appends each tree's in-bag rows, in any order. The caller guarantees room for them.
extern "C" __global__ __launch_bounds__(WALK_THREADS) void list_targets(Walk walk, Bag bag,
                                                                        Listing job) {
  auto count_of = [&](u32 tree, u64 row) {
    return draw_count(bag.rates, bag.draw_keys[tree], row);
  };
  walk_rows<true>(walk, count_of, [&](u32 tree, u32 own, u32 leaf, u32) {
    u32 listing = vote(leaf != NO_LEAF);
    u64 first = from_lane(lane() ? 0 : atomicAdd(job.n_listed, u64(__popc(listing))), 0);
    if (leaf == NO_LEAF) return;
    u64 place = first + __popc(listing & lanes_below());
    job.keys[place] =
        (walk.node_starts[tree] + leaf) << 32 | job.targets[own_row(own) * job.n_outputs];
    job.counts[place] = count_of(tree, own_row(own));
  });
}
