// Large nodes: a block for each chunk of rows, and a kernel for each stage of a step.
#pragma once
#include "leaves.cuh"
#include "partition.cuh"
#include "scan.cuh"

INLINE Range chunk_positions(const Batch& batch, const Item& item, const Chunk& chunk) {
  return {chunk.start, min(chunk.start + batch.chunk_rows, item.start + item.n_rows)};
}

INLINE Chunk step_chunk(const Batch& batch, u32 step, u32 index) {
  return (batch.order_chunks ? batch.ordered_chunks : queued_chunks(batch, step))[index];
}

INLINE u32* large_histograms(const Batch& batch, u32 node) {
  return batch.large_histograms + u64(node) * batch.max_features * histogram_cells(batch);
}

INLINE u32 round_size(const Batch& batch, const LargeNode& node) {
  return min(batch.max_features, batch.n_features - node.n_tried);
}

INLINE u32 row_window(const Batch& batch, u32 step, const Chunk& chunk) {
  const Item& item = large_node(batch, step, chunk.node).item;
  Range positions = chunk_positions(batch, item, chunk);
  Entry middle = load_entry(batch, item.depth, (positions.begin + positions.end) / 2);
  return row_of(batch, middle) / (batch.n_rows / ROW_WINDOWS + 1);
}

// Any number of blocks. Counts this step's chunks by the window of the table that their rows are
// in.
//
// Parting keeps rows roughly in order. So if chunks are sorted by window, the blocks in flight,
// across all nodes and trees, gather from one window, which fits the L2 cache.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void count_windows(BATCH, u32 step) {
  u32* counted = batch.windows + 2 * step * ROW_WINDOWS;
  for (u32 index = blockIdx.x * BLOCK_THREADS + threadIdx.x; index < batch.steps[step].n_chunks;
       index += gridDim.x * BLOCK_THREADS) {
    atomicAdd(counted + row_window(batch, step, queued_chunks(batch, step)[index]), 1);
  }
}

// Any number of blocks, after `count_windows`. Writes `ordered_chunks`, sorted by window.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void order_chunks(BATCH, u32 step) {
  __shared__ u32 starts[ROW_WINDOWS];
  u32* counted = batch.windows + 2 * step * ROW_WINDOWS;
  u32* placed = counted + ROW_WINDOWS;
  u32 own = counted[threadIdx.x];
  starts[threadIdx.x] = block_scan<BLOCK_THREADS>(own).through - own;
  __syncthreads();
  for (u32 index = blockIdx.x * BLOCK_THREADS + threadIdx.x; index < batch.steps[step].n_chunks;
       index += gridDim.x * BLOCK_THREADS) {
    Chunk chunk = queued_chunks(batch, step)[index];
    u32 window = row_window(batch, step, chunk);
    batch.ordered_chunks[starts[window] + atomicAdd(placed + window, 1)] = chunk;
  }
}

// Any number of blocks, which take chunks in turn, with shared memory for `block_group` histograms.
// Adds each chunk's rows to its node's `large_histograms`, and notes whether its targets differ.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS, 4) void sum_chunks(BATCH, u32 step) {
  Step& lengths = batch.steps[step];
  for (u32 index; (index = take_ticket(&lengths.next_histogram)) < lengths.n_chunks;) {
    Chunk chunk = step_chunk(batch, step, index);
    LargeNode& node = large_node(batch, step, chunk.node);
    Item item = node.item;
    Range positions = chunk_positions(batch, item, chunk);
    bool is_mixed = targets_differ<BLOCK_THREADS>(batch, item, positions);
    if (is_mixed && threadIdx.x == 0) node.is_mixed = 1;
    u32 n_tried = node.n_tried;
    u32 n_candidates = round_size(batch, node);
    u32 group = group_size<BLOCK_THREADS>(batch, item);
    for (u32 first = 0; first < n_candidates; first += group) {
      u32 size = min(group, n_candidates - first);
      Range candidates{n_tried + first, n_tried + first + size};
      fill_histograms<BLOCK_THREADS>(batch, item, positions, candidates, shared_histograms);
      u32* totals = large_histograms(batch, chunk.node) + u64(first) * histogram_cells(batch);
      flush_histograms<BLOCK_THREADS>(batch, shared_histograms, size, totals);
    }
  }
}

// Any number of blocks; a block for each node, a warp for each candidate. A node is given its
// split, or becomes a leaf, or is queued again to try further candidates.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void choose_splits(BATCH, u32 step) {
  for (u32 index = blockIdx.x; index < batch.steps[step].n_large; index += gridDim.x) {
    LargeNode& node = large_node(batch, step, index);
    Item item = node.item;
    const TreeState& tree = tree_of(batch, item);
    u32 n_candidates = round_size(batch, node);
    WarpSearch search{tree.min_leaf_weight, 0, no_choice()};
    for (u32 member = warp_index(); member < n_candidates; member += BLOCK_THREADS / WARP) {
      u32* histogram = large_histograms(batch, index) + u64(member) * histogram_cells(batch);
      u32 tried = node.n_tried + member;
      u32 bin_count = batch.bin_counts[candidate(batch, item.key, tried)];
      scan_candidate(batch, item, {tried, bin_count, histogram}, search);
      __syncwarp();
      for (u32 cell = lane(); cell < histogram_cells(batch); cell += WARP) {
        histogram[cell] = 0;
      }
    }
    Choice best = agree<BLOCK_THREADS>(search.best);

    bool splits = node.is_mixed && is_worth_making(best, tree);
    if (threadIdx.x == 0) node.choice = splits ? best : no_choice();
    if (splits) continue;
    u32 n_tried = node.n_tried + n_candidates;
    if (!node.is_mixed || is_valid(best) || n_tried == batch.n_features) {
      make_leaf<BLOCK_THREADS>(batch, item, node.is_mixed);
    } else if (threadIdx.x == 0) {
      queue_large(batch, step + 1, item, n_tried);
    }
  }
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
    partition<BLOCK_THREADS, 8>(batch, item, positions, feature, choice, &node.parting);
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
    queue_children(batch, step, item, parting);
  }
}
