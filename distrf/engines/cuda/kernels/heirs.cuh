// Large nodes' histograms, and sparing the larger child a pass over its rows.
//
// A node has a histogram for each candidate or, if the batch `subtracts`, for every feature. Then
// only the smaller child's rows are summed, and the larger, its parent's *heir*, has what is left.
#pragma once
#include "chunks.cuh"
#include "histogram.cuh"

INLINE u32 large_width(const Batch& batch) {
  return batch.subtracts ? batch.n_features : batch.max_features;
}

// Parents' and children's alternate, as the lists of nodes do.
INLINE u32* large_histograms(const Batch& batch, u32 step, u32 node) {
  u64 index = (step & batch.subtracts) * batch.large_capacity + node;
  return batch.large_histograms + index * large_width(batch) * histogram_cells(batch);
}

// The positions that a chunk adds to its node's histograms. An heir's chunks add those of a
// sibling that has none of its own.
INLINE Range summed_positions(const Batch& batch, const LargeNode& node, const Chunk& chunk) {
  if (node.heir.parent == NO_PARENT) return chunk_positions(batch, node.item, chunk);
  if (node.heir.summed != chunk.node) return {0, 0};
  u32 begin = node.heir.sibling.begin + (chunk.start - node.item.start);
  return {begin, min(begin + batch.chunk_rows, node.heir.sibling.end)};
}

INLINE uint4 minus(uint4 a, uint4 b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}

// A whole block gives an heir its parent's histograms less its sibling's.
INLINE void inherit(const Batch& batch, u32 step, u32 index, const Heir& heir) {
  const uint4* parent = (const uint4*)large_histograms(batch, step + 1, heir.parent);
  const uint4* sibling = (const uint4*)large_histograms(batch, step, heir.summed);
  uint4* own = (uint4*)large_histograms(batch, step, index);
  u32 plane_quads = plane_cells(batch) / 4;
  u64 n_quads = u64(batch.n_features) * batch.n_planes * plane_quads;
  for (u64 quad = threadIdx.x; quad < n_quads; quad += BLOCK_THREADS) {
    u32 plane = CLASSIFY ? 0 : quad / plane_quads % batch.n_planes;
    if (plane && is_low_plane(batch, plane - 1)) continue;  // a high word goes with its low one
    uint4 whole = parent[quad];
    uint4 part = sibling[quad];
    own[quad] = minus(whole, part);
    if (!is_low_plane(batch, plane)) continue;
    uint4 borrowed{whole.x < part.x, whole.y < part.y, whole.z < part.z, whole.w < part.w};
    u64 high = quad + plane_quads;
    own[high] = minus(minus(parent[high], sibling[high]), borrowed);
  }
  __syncthreads();
}

// Returns the node whose histograms the smaller child's rows will be added to, or NO_PARENT.
INLINE u32 queue_with_heir(const Batch& batch, u32 step, u32 parent, const Item& smaller,
                           const Item& larger) {
  if (!is_large(batch, smaller)) queue(batch, step, smaller);
  if (!is_large(batch, larger)) {
    queue(batch, step, larger);
    return NO_PARENT;
  }
  u32 heir = queue_large(batch, step, larger, 0);
  u32 summed = is_large(batch, smaller) ? queue_large(batch, step, smaller, 0) : heir;
  large_node(batch, step, heir).heir = {
      parent, summed, {smaller.start, smaller.start + smaller.n_rows}};
  return summed;
}

// A block's first warp queues both children of a large node, and clears what they will add to.
INLINE void bequeath(const Batch& batch, u32 step, u32 index, const Item& item,
                     const Parting& parting) {
  u32 side = parting.n_right < parting.n_left;
  Item smaller = child_of(item, parting, side);
  Item larger = child_of(item, parting, !side);
  u32 summed = from_lane(lane() ? 0 : queue_with_heir(batch, step + 1, index, smaller, larger), 0);
  if (summed == NO_PARENT) return;
  clear_cells<WARP>(large_histograms(batch, step + 1, summed),
                    batch.n_features * histogram_cells(batch));
}
