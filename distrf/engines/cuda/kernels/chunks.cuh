// The chunks that large nodes' rows are cut into, and the order in which blocks take them.
//
// Parting keeps rows roughly in order. So if chunks are sorted by the window of the table that they
// read, the blocks in flight, across all nodes and trees, gather from one that fits the L2 cache.
#pragma once
#include "choice.cuh"

INLINE Range chunk_positions(const Batch& batch, const Item& item, const Chunk& chunk) {
  return {chunk.start, min(chunk.start + batch.chunk_rows, item.start + item.n_rows)};
}

INLINE Chunk step_chunk(const Batch& batch, u32 step, u32 index) {
  return (batch.order_chunks ? batch.ordered_chunks : queued_chunks(batch, step))[index];
}

// Sums read the table by rows, and parting reads its column-major copy.
INLINE u32 window_of(const Batch& batch, u32 step, u32 stage, const Chunk& chunk) {
  const LargeNode& node = large_node(batch, step, chunk.node);
  Range positions = chunk_positions(batch, node.item, chunk);
  Entry middle = load_entry(batch, node.item.depth, (positions.begin + positions.end) / 2);
  u32 window = row_of(batch, middle) / (batch.n_rows / ROW_WINDOWS + 1);
  if (stage == SUMMING || !is_valid(node.choice)) return window;
  u32 feature = candidate(batch, node.item.key, chosen_candidate(node.choice));
  return (feature * ROW_WINDOWS + window) / batch.n_features;
}

INLINE u32* window_counts(const Batch& batch, u32 step, u32 stage) {
  return batch.windows + 2 * (2 * step + stage) * ROW_WINDOWS;
}

// Any number of blocks. Counts this step's chunks by window, for SUMMING or for PARTING.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void count_windows(BATCH, u32 step,
                                                                          u32 stage) {
  u32* counted = window_counts(batch, step, stage);
  for (u32 index = blockIdx.x * BLOCK_THREADS + threadIdx.x; index < batch.steps[step].n_chunks;
       index += gridDim.x * BLOCK_THREADS) {
    atomicAdd(counted + window_of(batch, step, stage, queued_chunks(batch, step)[index]), 1);
  }
}

// Any number of blocks, after `count_windows`. Writes `ordered_chunks`, sorted by window.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void order_chunks(BATCH, u32 step,
                                                                         u32 stage) {
  __shared__ u32 starts[ROW_WINDOWS];
  u32* counted = window_counts(batch, step, stage);
  u32* placed = counted + ROW_WINDOWS;
  u32 own = counted[threadIdx.x];
  starts[threadIdx.x] = block_scan<BLOCK_THREADS>(own).through - own;
  __syncthreads();
  for (u32 index = blockIdx.x * BLOCK_THREADS + threadIdx.x; index < batch.steps[step].n_chunks;
       index += gridDim.x * BLOCK_THREADS) {
    Chunk chunk = queued_chunks(batch, step)[index];
    u32 window = window_of(batch, step, stage, chunk);
    batch.ordered_chunks[starts[window] + atomicAdd(placed + window, 1)] = chunk;
  }
}
