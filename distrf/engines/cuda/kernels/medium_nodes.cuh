// Medium nodes: one block or one warp takes a node through all its stages.
#pragma once
#include "filling.cuh"
#include "many_classes.cuh"
#include "node.cuh"
#include "output_sweep.cuh"
#include "partition.cuh"
#include "screening.cuh"
#include "sweep.cuh"

// One pass over the node's rows. Improves each thread's best with its cuts of the `candidates`.
template <u32 THREADS>
INLINE void try_group(const Batch& batch, const Item& item, Range candidates, u32* histograms,
                      WarpSearch& search) {
  fill_histograms<THREADS>(batch, item, {item.start, item.start + item.n_rows}, candidates,
                           histograms);
  if (THREADS > WARP && ONE_SET_OF_CLASSES && batch.scans_together) {
    scan_together(batch, item, candidates, histograms, search);
    return;
  }
  u32 own = THREADS == WARP ? candidates.begin : candidates.begin + warp_index();
  for (u32 index = own; index < candidates.end; index += THREADS / WARP) {
    const u32* histogram = histograms + (index - candidates.begin) * histogram_cells(batch);
    scan_candidate(batch, item, {index, histogram[bin_count_cell(batch)], histogram}, search);
  }
}

// Candidates are taken a group at a time.
template <u32 THREADS>
INLINE Choice find_split(const Batch& batch, const Item& item, const TreeState& tree,
                         u32* histograms) {
  bool screens = SQUARED_OUTPUTS && THREADS > WARP && batch.rough_group;
  Screen screen = screens ? make_screen(batch, item, tree) : Screen{};
  u32 group = screens ? WARP : group_size<THREADS>(batch, item, batch.block_group);
  return search_in_rounds<THREADS>(batch, tree, [&](Range round, WarpSearch& search) {
    for (u32 first = round.begin; first < round.end; first += group) {
      Range candidates{first, min(first + group, round.end)};
      if (screens) {
        screen_candidates(batch, item, screen, candidates, histograms, search);
      } else {
        try_group<THREADS>(batch, item, candidates, histograms, search);
      }
    }
  });
}

template <u32 THREADS>
INLINE Parting grow_dense_node(const Batch& batch, const Item& item, const TreeState& tree,
                               u32* histograms) {
  auto choose = [&] {
    bool sweeps = THREADS == WARP && batch.sweeps;
    if (ONE_SET_OF_CLASSES && sweeps) return sweep_for_split(batch, item, tree, histograms);
    if (SQUARED_OUTPUTS && sweeps) return sweep_outputs(batch, item, tree, histograms);
    return find_split<THREADS>(batch, item, tree, histograms);
  };
  auto part = [&](const Choice& choice, u32 feature, Parting* parting) {
    SplitBins bins{stash_of<THREADS>(batch, chosen_candidate(choice)),
                   column_of(batch, item, feature)};
    partition<THREADS, 4>(batch, item, {item.start, item.start + item.n_rows}, bins, choice,
                          parting);
  };
  return grow_node<THREADS>(batch, item, tree, choose, part);
}

// A node's smaller child is grown first, so each node that waits has twice the rows of the next.
constexpr u32 MOST_WAITING = 16;

// Splits a node, and then those of its descendants that have more than `least_rows`, depth first so
// that their rows stay in cache. `pass_on(child)` takes the others.
template <u32 THREADS, class PassOn>
INLINE void grow_down(const Batch& batch, const Item* root, u32 least_rows, u32* histograms,
                      PassOn pass_on) {
  __shared__ Item waiting[MOST_WAITING];
  if (threadIdx.x == 0) waiting[0] = *root;
  synchronize<THREADS>();
  const TreeState& tree = tree_of(batch, waiting[0]);
  for (u32 n_waiting = 1; n_waiting > 0;) {
    const Item& item = waiting[--n_waiting];
    Parting parting = grow_dense_node<THREADS>(batch, item, tree, histograms);
    Item child = child_of(item, parting, lane() % 2 ^ (parting.n_left < parting.n_right));
    bool has_child = lane() < 2 && parting.n_left;
    bool waits = has_child && child.n_rows > least_rows;
    synchronize<THREADS>();
    if (waits && threadIdx.x < WARP) waiting[n_waiting + lane()] = child;
    synchronize<THREADS>();
    if (has_child && !waits && threadIdx.x < WARP) pass_on(child);
    n_waiting += __popc(vote(waits));
  }
}

INLINE void grow_block_nodes(const Batch& batch, u32 step, u32* histograms) {
  bool is_after = step == AFTER_STEPS;
  step = is_after ? 0 : step;
  u32* next = is_after ? &batch.subtrees->next_block : &batch.steps[step].next_block;
  u32 n_items = is_after ? batch.subtrees->n_block : batch.steps[step].n_block;
  const Item* items =
      is_after ? batch.subtree_items : batch.block_items + (step & 1) * batch.block_capacity;
  for (u32 index; (index = take_ticket(next)) < n_items;) {
    grow_down<BLOCK_THREADS>(batch, items + index, is_after ? batch.warp_rows : ~0u, histograms,
                             [&](const Item& child) { queue(batch, step + 1, child); });
  }
}

// Any number of blocks, which take nodes in turn, with shared memory for `block_group` histograms.
// Makes each of this step's `block_items` a leaf, or splits it and queues its children.
// AFTER_STEPS, it takes `subtree_items` down to the nodes that suit a warp.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS,
                                        SEVERAL_OUTPUTS ? 2 : 3) void grow_blocks(BATCH, u32 step) {
  grow_block_nodes(batch, step, shared_histograms);
}

#if SEVERAL_OUTPUTS || (CRITERION <= ENTROPY && !TWO_CLASS_GINI)
// As `grow_blocks`, for more classes or outputs than shared memory holds. Each block has
// `block_group` histograms in `spilled_histograms`.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void grow_spilled_blocks(BATCH, u32 step) {
  __builtin_assume(batch.rough_group == 0);  // which spares the compiler its work
  u64 offset = u64(blockIdx.x) * batch.block_group * histogram_cells(batch);
  grow_block_nodes(batch, step, batch.spilled_histograms + offset);
}
#endif

// More would spill registers. Outside data centres, a multiprocessor may hold only 16 blocks.
constexpr u32 RESIDENT_WARPS = IN_DATA_CENTRE && !SEVERAL_OUTPUTS ? 20 : 16;

// Any number of one-warp blocks, with shared memory for `warp_group` histograms or a sweep. Each
// takes a node down to its tiny descendants.
extern "C" __global__ __launch_bounds__(WARP, RESIDENT_WARPS) void grow_warps(BATCH) {
  Subtrees& lengths = *batch.subtrees;
  for (u32 index; (index = take_ticket(&lengths.next_warp)) < lengths.n_warp;) {
    grow_down<WARP>(batch, batch.warp_items + index, batch.tiny_rows, shared_histograms,
                    [&](const Item& child) { queue_tiny(batch, child); });
  }
}
