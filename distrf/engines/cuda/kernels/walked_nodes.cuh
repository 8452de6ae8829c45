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

  INLINE u32 feature(Node split) const {
    return feature_of(split);
  }

  INLINE u32 child(Node split, u32 bin) const {
    return child_for(split, bin);
  }
};

// Nodes of one word, so that twice as many stay in cache. A leaf is its link. A split is its test,
// and above that the number of its pair of children.
struct ShortNodes {
  using Node = u32;
  const Node* all;
  u32 pair_shift;
  u32 test_mask;

  INLINE static u32 link(Node node) {
    return node;
  }

  INLINE static Node no_node() {
    return LEAF;
  }

  INLINE u32 feature(Node split) const {
    return (split & test_mask) >> FEATURE_SHIFT;
  }

  INLINE u32 child(Node split, u32 bin) const {
    return 2 * (split >> pair_shift) + side_for(split, bin) + 1;
  }
};

// A thread for each node. The caller guarantees that every split fits.
extern "C" __global__ void shorten_nodes(const uint2* nodes, u64 n_nodes, u32 pair_shift,
                                         u32* short_nodes) {
  u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= n_nodes) return;
  uint2 node = nodes[index];
  short_nodes[index] = node.y >= LEAF ? node.y : node.y / 2 << pair_shift | node.x;
}
