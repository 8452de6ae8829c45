// Large nodes: a block for each chunk of rows, and a kernel for each stage of a step.
#pragma once
#include "heirs.cuh"
#include "leaves.cuh"
#include "partition.cuh"
#include "scan.cuh"
#include "totals.cuh"

INLINE u32 round_size(const Batch& batch, u32 n_tried) {
  return min(batch.max_features, batch.n_features - n_tried);
}

// Adds some of a node's rows to its `large_histograms` for the `members` of its round.
INLINE void sum_members(const Batch& batch, const LargeNode& node, Range positions, Range members,
                        u32* totals) {
  Item item = node.item;
  u32 n_tried = node.n_tried;
  u32 group = batch.subtracts ? batch.chunk_group
                              : group_size<BLOCK_THREADS>(batch, item, batch.chunk_group);
  for (u32 first = members.begin; first < members.end; first += group) {
    u32 size = min(group, members.end - first);
    Range candidates{n_tried + first, n_tried + first + size};
    if (batch.subtracts) {
      fill_in_order(batch, item, positions, candidates, shared_histograms);
    } else {
      fill_histograms<BLOCK_THREADS>(batch, item, positions, candidates, shared_histograms);
    }
    flush_histograms<BLOCK_THREADS>(batch, shared_histograms, size,
                                    totals + u64(first) * histogram_cells(batch));
  }
}

// Any number of blocks, with shared memory for `chunk_group` histograms. They take a group of a
// chunk in turn, so that the chunk's rows are read together. Adds each chunk's rows to its node's
// `large_histograms`, and notes whether its targets differ.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS,
                                        SEVERAL_OUTPUTS ? 3 : 4) void sum_chunks(BATCH, u32 step) {
  Step& lengths = batch.steps[step];
  u32 n_groups = (large_width(batch) - 1) / batch.chunk_group + 1;
  for (u32 ticket; (ticket = take_ticket(&lengths.next_histogram)) / n_groups < lengths.n_chunks;) {
    Chunk chunk = step_chunk(batch, step, ticket / n_groups);
    LargeNode& node = large_node(batch, step, chunk.node);
    u32 first = ticket % n_groups * batch.chunk_group;
    if (first == 0 &&
        targets_differ<BLOCK_THREADS>(batch, node.item, chunk_positions(batch, node.item, chunk)) &&
        threadIdx.x == 0) {
      node.is_mixed = 1;
    }
    Range positions = summed_positions(batch, node, chunk);
    if (positions.begin >= positions.end) continue;
    u32 n_members = batch.subtracts ? batch.n_features : round_size(batch, node.n_tried);
    Range members{first, min(first + batch.chunk_group, n_members)};
    sum_members(batch, node, positions, members, large_histograms(batch, step, chunk.node));
  }
}

// A warp for each candidate after the first `n_tried`. Histograms that none inherits are cleared.
INLINE Choice scan_round(const Batch& batch, const Item& item, u32 n_tried, u32* histograms) {
  WarpSearch search{tree_of(batch, item).min_leaf_weight, 0, no_choice()};
  for (u32 member = warp_index(); member < round_size(batch, n_tried);
       member += BLOCK_THREADS / WARP) {
    u32 feature = candidate(batch, item.key, n_tried + member);
    u32* histogram = histograms + u64(batch.subtracts ? feature : member) * histogram_cells(batch);
    scan_candidate(batch, item, {n_tried + member, batch.bin_counts[feature], histogram}, search);
    __syncwarp();
    for (u32 cell = lane(); !batch.subtracts && cell < histogram_cells(batch); cell += WARP) {
      histogram[cell] = 0;
    }
  }
  return agree<BLOCK_THREADS>(search.best);
}

// Any number of blocks; a block for each node. A node is given its split, or becomes a leaf, or is
// queued again to sum further candidates.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void choose_splits(BATCH, u32 step) {
  for (u32 index = blockIdx.x; index < batch.steps[step].n_large; index += gridDim.x) {
    LargeNode& node = large_node(batch, step, index);
    Item item = node.item;
    if (node.heir.parent != NO_PARENT) inherit(batch, step, index, node.heir);
    u32 n_tried = node.n_tried;
    Choice best;
    bool is_settled;
    do {
      best = scan_round(batch, item, n_tried, large_histograms(batch, step, index));
      n_tried += round_size(batch, n_tried);
      is_settled = !node.is_mixed || is_valid(best) || n_tried == batch.n_features;
    } while (batch.subtracts && !is_settled);

    bool splits = node.is_mixed && is_worth_making(best, tree_of(batch, item));
    if (threadIdx.x == 0) node.choice = splits ? best : no_choice();
    if (splits) continue;
    if (is_settled) {
      make_leaf<BLOCK_THREADS>(batch, item, node.is_mixed);
    } else if (threadIdx.x == 0) {
      queue_large(batch, step + 1, item, n_tried);
    }
  }
}

INLINE SplitBins large_split_bins(const Batch& batch, const Item& item, const Choice& choice,
                                  u32 feature) {
  if (batch.subtracts && batch.columns) return {nullptr, in_columns(batch, feature)};
  const u8* stash = stash_of<BLOCK_THREADS>(batch, chosen_candidate(choice));
  return {batch.subtracts ? nullptr : stash, column_of(batch, item, feature)};
}

// Any number of blocks, which take chunks in turn and move their rows to the chosen split's sides.
// A node's last chunk records the split and queues the children.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void part_chunks(BATCH, u32 step) {
  Step& lengths = batch.steps[step];
  for (u32 index; (index = take_ticket(&lengths.next_partition)) < lengths.n_chunks;) {
    Chunk chunk = step_chunk(batch, step, index);
    LargeNode& node = large_node(batch, step, chunk.node);
    Item item = node.item;
    Choice choice = node.choice;
    if (!is_valid(choice)) continue;
    u32 feature = candidate(batch, item.key, chosen_candidate(choice));
    Range positions = chunk_positions(batch, item, chunk);
    SplitBins bins = large_split_bins(batch, item, choice, feature);
    partition<BLOCK_THREADS, RUN_ROWS>(batch, item, positions, bins, choice, &node.parting);
    __syncthreads();
    if (warp_index() > 0) continue;
    __threadfence();
    bool is_last =
        lane() == 0 && atomicAdd(&node.n_chunks_done, 1) + 1 == count_chunks(batch, item);
    if (!any_lane(is_last)) continue;
    __threadfence();
    const volatile Parting& parted = node.parting;
    Parting parting{parted.n_left, parted.n_right, parted.first_right};
    u32 position = item.start + parting.n_left;
    if (lane() == 0) record_split(batch, item.slot, feature, choice, position, parting.first_right);
    if (batch.subtracts) {
      bequeath(batch, step, chunk.node, item, parting);
    } else {
      queue_children(batch, step, item, parting);
    }
  }
}
