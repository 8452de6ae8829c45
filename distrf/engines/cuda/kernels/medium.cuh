// Medium nodes: one block or one warp takes a node through all its stages.
#pragma once
#include "leaves.cuh"
#include "partition.cuh"
#include "scan.cuh"

// Tries `max_features` candidates at a time, `group` to a pass over the rows, until one is valid.
template <u32 THREADS>
INLINE Choice find_split(const Batch& batch, const Item& item, u32 group, u32* histograms) {
  Range positions{item.start, item.start + item.n_rows};
  u32 min_leaf_weight = tree_of(batch, item).min_leaf_weight;
  Choice best = no_choice();
  for (u32 tried = 0; tried < batch.n_features && !is_valid(best); tried += batch.max_features) {
    u32 end = min(tried + batch.max_features, batch.n_features);
    for (u32 first = tried; first < end; first += group) {
      Range candidates{first, min(first + group, end)};
      fill_histograms<THREADS>(batch, item, positions, candidates, histograms);
      for (u32 index = first + warp_index(); index < candidates.end; index += THREADS / WARP) {
        const u32* histogram = histograms + (index - first) * histogram_cells(batch);
        scan_candidate(batch, item, index, histogram, min_leaf_weight, best);
      }
    }
    best = agree<THREADS>(best);
  }
  return best;
}

template <u32 THREADS>
INLINE void grow_node(const Batch& batch, u32 step, Item item, u32 group, u32* histograms) {
  __shared__ Parting parting;
  Range positions{item.start, item.start + item.n_rows};
  bool is_mixed = targets_differ<THREADS>(batch, item, positions);
  Choice choice = no_choice();
  if (is_mixed && may_split(batch, item.n_rows, item.depth)) {
    choice = find_split<THREADS>(batch, item, group, histograms);
  }
  if (!is_worth_making(choice, tree_of(batch, item))) {
    make_leaf<THREADS>(batch, item, is_mixed);
    return;
  }
  if (threadIdx.x == 0) parting = {0, 0, MISSING_BIN};
  synchronize<THREADS>();
  u32 feature = candidate(batch, item.key, chosen_candidate(choice));
  partition<THREADS, 4>(batch, item, positions, feature, choice, &parting);
  synchronize<THREADS>();
  branch(batch, step, item, feature, choice, parting);
}

INLINE void grow_block_nodes(const Batch& batch, u32 step, u32* histograms) {
  Step& lengths = batch.steps[step];
  const Item* items = batch.block_items + (step & 1) * batch.block_capacity;
  for (u32 index; (index = take_ticket(&lengths.next_block)) < lengths.n_block;) {
    grow_node<BLOCK_THREADS>(batch, step, items[index], batch.block_group, histograms);
  }
}

// Any number of blocks, which take nodes in turn, with shared memory for `block_group` histograms.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS, 4) void grow_blocks(BATCH, u32 step) {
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

// Data-centre GPUs hold 32 blocks on a multiprocessor, and others as few as 16.
constexpr u32 RESIDENT_WARPS = __CUDA_ARCH__ % 100 == 0 && __CUDA_ARCH__ <= 1000 ? 28 : 16;

// Any number of one-warp blocks, with shared memory for `warp_group` histograms.
extern "C" __global__ __launch_bounds__(WARP, RESIDENT_WARPS) void grow_warps(BATCH, u32 step) {
  const Item* items = batch.warp_items + (step & 1) * batch.warp_capacity;
  for (u32 index = blockIdx.x; index < batch.steps[step].n_warp; index += gridDim.x) {
    grow_node<WARP>(batch, step, items[index], batch.warp_group, shared_histograms);
  }
}
