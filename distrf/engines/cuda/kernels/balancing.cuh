// "balanced_subsample" for a batch of trees. table/rates.py explains a row's kind.
#pragma once
#include "drawing.cuh"

struct Balancing {
  const u32* targets;    // [row][output]
  const u32* n_classes;  // by output
  const u64* draw_keys;  // by tree
  u32* counts;           // [tree][row]
  u32* by_kind;          // [tree][kind]
  u32 n_rows;
  u32 n_outputs;
  u32 n_kinds;
};

// A grid of (any number, trees). Writes each row's kind to `counts`, and adds to `by_kind` how many
// rows are of each. The caller guarantees at most MOST_KINDS.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void find_kinds(Balancing job, Rates rates) {
  __shared__ u32 repeats[MOST_KINDS];
  for (u32 kind = threadIdx.x; kind < job.n_kinds; kind += BLOCK_THREADS) {
    repeats[kind] = 0;
  }
  __syncthreads();
  for (u32 row = blockIdx.x * BLOCK_THREADS + threadIdx.x; row < job.n_rows;
       row += gridDim.x * BLOCK_THREADS) {
    u32 kind = draw_count(rates, job.draw_keys[blockIdx.y], row);
    for (u32 output = 0; output < job.n_outputs; output++) {
      kind = kind * job.n_classes[output] + job.targets[u64(row) * job.n_outputs + output];
    }
    job.counts[u64(blockIdx.y) * job.n_rows + row] = kind;
    atomicAdd(repeats + kind, 1);
  }
  __syncthreads();
  for (u32 kind = threadIdx.x; kind < job.n_kinds; kind += BLOCK_THREADS) {
    if (repeats[kind]) atomicAdd(job.by_kind + blockIdx.y * job.n_kinds + kind, repeats[kind]);
  }
}

// The same grid, once `by_kind` holds new counts. Puts each row's in the place of its kind.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void count_by_kind(Balancing job) {
  u32* counts = job.counts + u64(blockIdx.y) * job.n_rows;
  for (u32 row = blockIdx.x * BLOCK_THREADS + threadIdx.x; row < job.n_rows;
       row += gridDim.x * BLOCK_THREADS) {
    counts[row] = job.by_kind[blockIdx.y * job.n_kinds + counts[row]];
  }
}
