// Medium nodes: one block or one warp takes a node through all its stages.
#pragma once
#include "many_classes.cuh"
#include "node.cuh"
#include "screening.cuh"
#include "sweep.cuh"

// Tries `max_features` candidates at a time, a group to a pass over the rows, until one is valid.
template <u32 THREADS>
INLINE Choice find_split(const Batch& batch, const Item& item, const TreeState& tree,
                         u32* histograms) {
  Range positions{item.start, item.start + item.n_rows};
  u32 group = group_size<THREADS>(batch, item, batch.block_group);
  WarpSearch search{tree.min_leaf_weight, 0, no_choice()};
  for (u32 tried = 0; tried < batch.n_features && !is_valid(search.best);
       tried += batch.max_features) {
    u32 end = min(tried + batch.max_features, batch.n_features);
    for (u32 first = tried; first < end; first += group) {
      Range candidates{first, min(first + group, end)};
      fill_histograms<THREADS>(batch, item, positions, candidates, histograms);
      if (THREADS > WARP && ONE_SET_OF_CLASSES && batch.scans_together) {
        scan_together(batch, item, candidates, histograms, search);
        continue;
      }
      u32 own = THREADS == WARP ? first : first + warp_index();
      for (u32 index = own; index < candidates.end; index += THREADS / WARP) {
        const u32* histogram = histograms + (index - first) * histogram_cells(batch);
        scan_candidate(batch, item, {index, histogram[bin_count_cell(batch)], histogram}, search);
      }
    }
    search.best = agree<THREADS>(search.best);
  }
  return search.best;
}

template <u32 THREADS>
INLINE Parting grow_dense_node(const Batch& batch, const Item& item, const TreeState& tree,
                               u32* histograms) {
  auto choose = [&] {
    if (MAY_SCREEN && batch.rough_block_group) {
      return screen_for_split<THREADS>(batch, item, tree, histograms);
    }
    bool sweeps = THREADS == WARP && ONE_SET_OF_CLASSES && batch.sweeps;
    return sweeps ? sweep_for_split(batch, item, tree, histograms)
                  : find_split<THREADS>(batch, item, tree, histograms);
  };
  auto locate = [&](const Choice& choice, u32 feature) {
    return SplitBins{stash_of<THREADS>(batch, chosen_candidate(choice)),
                     column_of(batch, item, feature)};
  };
  return grow_node<THREADS>(batch, item, tree, choose, locate);
}

INLINE void grow_block_nodes(const Batch& batch, u32 step, u32* histograms) {
  Step& lengths = batch.steps[step];
  const Item* items = batch.block_items + (step & 1) * batch.block_capacity;
  for (u32 index; (index = take_ticket(&lengths.next_block)) < lengths.n_block;) {
    Item item = items[index];
    Parting parting = grow_dense_node<BLOCK_THREADS>(batch, item, tree_of(batch, item), histograms);
    if (parting.n_left) queue_children(batch, step, item, parting);
  }
}

// Any number of blocks, which take nodes in turn, with shared memory for `block_group` histograms.
// Makes each of this step's `block_items` a leaf, or splits it and queues its children.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS,
                                        SEVERAL_OUTPUTS ? 2 : 3) void grow_blocks(BATCH, u32 step) {
  grow_block_nodes(batch, step, shared_histograms);
}

#if SEVERAL_OUTPUTS || (CRITERION <= ENTROPY && !TWO_CLASS_GINI)
// As `grow_blocks`, for more classes or outputs than shared memory holds. Each block has
// `block_group` histograms in `spilled_histograms`.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void grow_spilled_blocks(BATCH, u32 step) {
  u64 offset = u64(blockIdx.x) * batch.block_group * histogram_cells(batch);
  grow_block_nodes(batch, step, batch.spilled_histograms + offset);
}
#endif

// More would spill registers. Outside data centres, a multiprocessor may hold only 16 blocks.
constexpr u32 RESIDENT_WARPS = IN_DATA_CENTRE && !SEVERAL_OUTPUTS ? 20 : 16;

// A node's smaller child is grown first, so each node that waits has twice the rows of the next.
constexpr u32 MOST_WAITING = 16;

// Any number of one-warp blocks, with shared memory for `warp_group` histograms or a `Sweep`. Each
// takes a node down to its tiny descendants, depth first, so that its rows stay in cache.
extern "C" __global__ __launch_bounds__(WARP, RESIDENT_WARPS) void grow_warps(BATCH) {
  __shared__ Item waiting[MOST_WAITING];
  Subtrees& lengths = *batch.subtrees;
  for (u32 index; (index = take_ticket(&lengths.next_warp)) < lengths.n_warp;) {
    Item item = batch.warp_items[index];
    const TreeState& tree = tree_of(batch, item);
    for (u32 n_waiting = 0;; item = waiting[--n_waiting]) {
      Parting parting = grow_dense_node<WARP>(batch, item, tree, shared_histograms);
      Item child = child_of(item, parting, lane() % 2 ^ (parting.n_left < parting.n_right));
      bool has_child = lane() < 2 && parting.n_left;
      bool waits = has_child && child.n_rows > TINY_ROWS;
      __syncwarp();
      if (waits) waiting[n_waiting + lane()] = child;
      if (has_child && !waits) queue_tiny(batch, child);
      __syncwarp();
      n_waiting += __popc(vote(waits));
      if (n_waiting == 0) break;
    }
  }
}
