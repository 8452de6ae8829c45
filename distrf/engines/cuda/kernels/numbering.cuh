// Turning a finished batch's `slots` into the node and value arrays of forest/trees.py.
#pragma once
#include "batch.cuh"

struct MixedLeaf {
  u32 start;  // with its buffer in the top bit
  u32 n_rows;
  u32 node;
};

struct Output {
  const u32* bits;        // a bit for each mark
  const u32* ranks;       // the marks before each word of `bits`
  const i64* bin_starts;  // if SPARSE, where each feature's bounds start; else they are padded
  const double* lows;
  const double* highs;
  const double* edges;
  uint2* nodes;
  MixedLeaf* mixed_leaves;
  u32* values;
  u32 n_mixed;
};

struct Tally {
  const uint4* marks;
  u32* bits;
  u32* block_counts;
  u32* ranks;
  u32* tree_ranks;  // the rank at every `tree_words` words
  u32 n_words;
  u32 tree_words;
};

INLINE u32 pack_marks(const uint4* marks, u32 word) {
  uint4 first = marks[2 * word];
  uint4 second = marks[2 * word + 1];
  u32 fours[] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
  u32 found = 0;
#pragma unroll
  for (u32 mark = 0; mark < 32; mark++) {
    found |= u32((fours[mark / 4] >> 8 * (mark % 4) & 0xFF) != 0) << mark;
  }
  return found;
}

// A thread for each 32 marks. Writes `bits` and `block_counts`.
extern "C" __global__ __launch_bounds__(WIDE_THREADS) void count_marks(Tally tally) {
  u32 word = blockIdx.x * WIDE_THREADS + threadIdx.x;
  u32 bits = 0;
  if (word < tally.n_words) bits = tally.bits[word] = pack_marks(tally.marks, word);
  u32 count = block_scan<WIDE_THREADS>(__popc(bits)).total;
  if (threadIdx.x == 0) tally.block_counts[blockIdx.x] = count;
}

// The same grid, which reaches one word past the last. Writes `ranks` and `tree_ranks`.
extern "C" __global__ __launch_bounds__(WIDE_THREADS) void rank_marks(Tally tally) {
  u32 word = blockIdx.x * WIDE_THREADS + threadIdx.x;
  u32 earlier = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += WIDE_THREADS) {
    earlier += tally.block_counts[block];
  }
  u32 count = word < tally.n_words ? __popc(tally.bits[word]) : 0;
  BlockSums sums = block_scan<WIDE_THREADS>(u64(earlier) << 32 | count);
  if (word > tally.n_words) return;
  u32 rank = tally.ranks[word] = upper_half(sums.total) + u32(sums.through) - count;
  if (word % tally.tree_words == 0) tally.tree_ranks[word / tally.tree_words] = rank;
}

INLINE u32 rank(const Output& output, u32 mark) {
  return output.ranks[mark / 32] + __popc(output.bits[mark / 32] & ((1u << mark % 32) - 1));
}

// The edge nearest the midpoint, by value, of the occupied bins on either side.
INLINE u32 centre_cut(const Batch& batch, const Output& output, u32 feature, u32 last_left,
                      u32 first_right) {
  if (first_right == MISSING_BIN) return MISSING_BIN - 1;
  u32 low = last_left;
  u32 high = first_right - 1;
  if (batch.random_cuts || low == high) return low;
  u64 base = SPARSE ? output.bin_starts[feature] : u64(feature) * BIN_SLOTS;
  double middle = output.highs[base + last_left] * 0.5 + output.lows[base + first_right] * 0.5;
  const double* edges = output.edges + base;
  while (low < high) {
    u32 probe = (low + high) / 2;
    if (middle >= edges[probe] * 0.5 + edges[probe + 1] * 0.5) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  return low;
}

INLINE void write_node(const Batch& batch, const Output& output, u32 slot, u32 tree) {
  u32 tree_start = tree * batch.span;
  u32 index = 2 * rank(output, slot / 2) + slot % 2 - (tree + 1);  // each root's twin is left out
  uint2 node = batch.slots[slot];
  if (node.y < LEAF) {
    u32 cut =
        centre_cut(batch, output, node.x >> FEATURE_SHIFT, node.x & 0xFF, batch.marks[node.y]);
    node = {(node.x & ~0xFFu) | cut, 2 * (rank(output, node.y) - rank(output, tree_start)) - 1};
  } else if (batch.width > 0 && node.y & MIXED) {
    u32 own_rank = rank(output, batch.n_positions + (node.x & ~(1u << 31)));
    u32 n_rows = (node.y & (MIXED - 1)) + 1;
    output.mixed_leaves[own_rank - rank(output, batch.n_positions)] = {node.x, n_rows, index};
    node.y = LEAF | MIXED | (own_rank - rank(output, batch.n_positions + tree_start));
  }
  output.nodes[index] = node;
}

// A warp for each 32 words of marks. It visits the words that have any, a lane to a position.
extern "C" __global__ void write_nodes(BATCH, Output output) {
  u32 word = blockIdx.x * blockDim.x + threadIdx.x;
  u32 bits = word < batch.n_positions / 32 ? output.bits[word] : 0;
  for (u32 busy = vote(bits); busy; busy &= busy - 1) {
    u32 source = __ffs(busy) - 1;
    u32 position = (word - lane() + source) * 32 + lane();
    if (!(from_lane(bits, source) >> lane() & 1)) continue;
    u32 tree = position / batch.span;
    if (position != tree * batch.span) write_node(batch, output, 2 * position, tree);
    write_node(batch, output, 2 * position + 1, tree);
  }
}

// A warp for each mixed leaf. Fills its row of `values`, which starts as zeros, and its weight.
extern "C" __global__ void fill_values(BATCH, Output output) {
  u32 index = blockIdx.x * (blockDim.x / WARP) + warp_index();
  if (index >= output.n_mixed) return;
  MixedLeaf leaf = output.mixed_leaves[index];
  u32 start = leaf.start & ~(1u << 31);
  u32* values = output.values + u64(index) * batch.width;
  u32 weight = 0;
  u64 kept = 0;  // a lane takes an output's total, so that a warp divides many at once
  for (u32 own = 0; own < n_outputs(batch); own++) {
    u64 total = 0;
    weight = 0;
    for (u32 offset = lane(); offset < leaf.n_rows; offset += WARP) {
      Entry entry = load_entry(batch, leaf.start >> 31, start + offset);
      u32 count = count_of(batch, entry);
      u32 target = target_of(batch, entry, own);
      weight += count;
      total += u64(count) * target;
      if (CLASSIFY) atomicAdd(values + first_plane(batch, own) + target, count);
    }
    weight = warp_sum(weight);
    if (CLASSIFY) continue;
    total = warp_sum(total);
    u32 keeper = own % WARP;
    if (lane() == keeper) kept = total;
    bool is_last = keeper == WARP - 1 || own + 1 == n_outputs(batch);
    if (is_last && lane() <= keeper) values[own - keeper + lane()] = rounded_mean(kept, weight);
  }
  if (lane() == 0) output.nodes[leaf.node].x = weight;
  if (!CLASSIFY) return;
  __threadfence();
  __syncwarp();
  for (u32 column = lane(); column < batch.width; column += WARP) {
    u32 count = __ldcg(values + column);
    if (count) values[column] = rounded_mean(u64(count) * SHARE_ONE, weight);
  }
}
