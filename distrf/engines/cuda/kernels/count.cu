// Adding a piece's in-bag rows to the histograms of unfinished trees' open nodes.
// engines/counting.py describes routes, slots and histograms.
#include "walk.cuh"

struct Counting {
  // The piece.
  const u8* bins;  // row-major
  const u32* targets;
  u32 row_bytes;
  u32 n_rows;
  u32 n_outputs;

  // The routes, end to end.
  const uint2* nodes;
  const i64* node_starts;
  const i64* slot_starts;
  const u64* draw_keys;
  const u32* given;  // the counts of a lone route, or null if they are drawn

  // The histograms.
  const u32* features;      // [slot][candidate]
  const u32* first_planes;  // where each output's classes start; null for values
  u64* cells;               // [slot][candidate][bin][column]
  u32* reaches;             // [slot][output][2]
  u32 n_candidates;
  u32 n_columns;
};

// Reads first, since few rows raise it.
INLINE void raise_to(u32* reach, u32 value) {
  if (*reach < value) atomicMax(reach, value);
}

// A grid of (routes, blocks of rows), with a thread for each row. Routes come first, so that the
// blocks in flight share their rows in the cache and spread their additions over many histograms.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void count_rows(Counting job, Rates rates) {
  u32 route = blockIdx.x;
  u32 row = blockIdx.y * BLOCK_THREADS + threadIdx.x;
  if (row >= job.n_rows) return;
  u64 count = job.given ? job.given[row] : draw_count(rates, job.draw_keys[route], row);
  if (count == 0) return;
  const u8* bins = job.bins + u64(row) * job.row_bytes;
  u32 own_slot = descend(job.nodes + job.node_starts[route], bins).y;
  if (own_slot == NO_SLOT) return;

  u64 slot = job.slot_starts[route] + own_slot;
  u64 tally = count << 32 | 1;
  for (u32 output = 0; output < job.n_outputs; output++) {
    u32 target = job.targets[u64(row) * job.n_outputs + output];
    u32* reaches = job.reaches + 2 * (slot * job.n_outputs + output);
    raise_to(reaches, target);
    raise_to(reaches + 1, MOST_TARGET - target);
    for (u32 member = 0; member < job.n_candidates; member++) {
      u64 histogram = slot * job.n_candidates + member;
      u32 bin = bins[job.features[histogram]];
      u64* cell = job.cells + (histogram * BIN_SLOTS + bin) * job.n_columns;
      if (job.first_planes) {
        atomicAdd(cell + job.first_planes[output] + target, tally);
        continue;
      }
      if (output == 0) atomicAdd(cell, tally);
      atomicAdd(cell + 1 + output, count * target);
    }
  }
}
