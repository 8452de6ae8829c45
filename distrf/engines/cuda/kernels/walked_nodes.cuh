// The two forms in which a prediction reads a tree's nodes.
#pragma once
#include "walk.cuh"

// Nodes as forest/trees.py has them.
struct LongNodes {
  using Node = uint2;
  const Node* all;

  INLINE static u32 link(Node node) {
    return node.y;
  }

  INLINE static Node no_node() {
    return {0, LEAF};
  }

  INLINE const Node* of_tree(u32 tree, u64 start) const {
    return all + start;
  }

  INLINE u32 root(bool in_order) const {
    return 0;
  }

  INLINE u32 feature(Node split) const {
    return feature_of(split);
  }

  INLINE u32 child(Node split, u32 bin) const {
    return child_for(split, bin);
  }
};

// Where a tree's words start among `ShortNodes`, given where its nodes do.
INLINE u64 first_word(u32 tree, u64 node_start, u32 heap_words) {
  return node_start + u64(tree) * (heap_words + 1);
}

// Nodes of one word, so that twice as many stay in cache. A leaf is its link. A split is
//
//     0 | pair of children | missing_left | 255 - cut | feature
//
// so that adding a bin to the cut's byte carries into the flag if the bin goes right. Pair p is
// words 2p and 2p + 1 of the tree's own, which are
//
//     unused | its top levels, as a heap from word 1 | unused | all its nodes, in order
//
// The heap ends at `heap_words`. It repeats the nodes that every row meets, which would otherwise
// have a cache line for each pair.
template <bool MAY_BE_MISSING>
struct ShortNodes {
  using Node = u32;
  const Node* all;
  u32 heap_words;
  u32 feature_mask;
  u32 bin_unit;
  u32 flag;
  u32 flag_shift;

  INLINE explicit ShortNodes(const Walk& walk)
      : all(walk.short_nodes),
        heap_words(walk.heap_words),
        feature_mask(settled((1u << walk.feature_bits) - 1)),
        bin_unit(settled(1u << walk.feature_bits)),
        flag(settled(MISSING_LEFT << walk.feature_bits)),
        flag_shift(settled(walk.feature_bits + FEATURE_SHIFT - 1)) {}

  INLINE static u32 link(Node node) {
    return node;
  }

  INLINE static Node no_node() {
    return LEAF;
  }

  INLINE const Node* of_tree(u32 tree, u64 start) const {
    return all + first_word(tree, start, heap_words);
  }

  // Where the root is among all the nodes, or else in the heap.
  INLINE u32 root(bool in_order) const {
    return in_order ? heap_words + 1 : 1;
  }

  INLINE u32 feature(Node split) const {
    return split & feature_mask;
  }

  INLINE u32 child(Node split, u32 bin) const {
    u32 carried = MAY_BE_MISSING && bin == MISSING_BIN ? flag : split + bin * bin_unit;
    return (split ^ (carried & flag)) >> flag_shift;
  }
};

// Returns the index of the node at a word of the heap, or that of the leaf above it.
INLINE u32 heap_node(const uint2* nodes, u32 word) {
  u32 index = 0;
  for (int bit = 30 - __clz(word); bit >= 0 && nodes[index].y < LEAF; bit--) {
    index = nodes[index].y + (word >> bit & 1);
  }
  return index;
}

struct Shortening {
  const uint2* nodes;
  const i64* node_starts;
  u32* short_nodes;
  u32 feature_bits;
  u32 heap_words;
};

// A grid of (trees, any number). The caller guarantees that every split fits a word.
extern "C" __global__ void shorten_nodes(Shortening job) {
  u32 tree = blockIdx.x;
  u32 heap_words = job.heap_words;
  const uint2* nodes = job.nodes + job.node_starts[tree];
  u32* words = job.short_nodes + first_word(tree, job.node_starts[tree], heap_words);
  u32 n_words = heap_words + 1 + job.node_starts[tree + 1] - job.node_starts[tree];
  for (u32 word = blockIdx.y * blockDim.x + threadIdx.x; word < n_words;
       word += gridDim.y * blockDim.x) {
    uint2 node = nodes[word > heap_words ? word - heap_words - 1 : heap_node(nodes, word)];
    u32 pair = word < heap_words / 2 ? word : (heap_words + 1 + node.y) / 2;
    u32 test = (node.x ^ MISSING_BIN) % (1u << FEATURE_SHIFT);
    u32 split = (pair << FEATURE_SHIFT | test) << job.feature_bits | feature_of(node);
    words[word] = node.y >= LEAF ? node.y : split;
  }
}
