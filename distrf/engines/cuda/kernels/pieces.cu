// Sending a piece's in-bag rows to the open nodes of unfinished trees, to be counted or gathered.
// engines/counting.py describes routes, slots and histograms.
//
// Both kernels take a grid of (routes, tiles of rows). Routes come first, so that the blocks in
// flight share their rows in the cache, and spread their additions over many slots.
#include "walk.cuh"

struct Routing {
  // The piece.
  const u8* bins;  // row-major
  const u32* targets;
  Rates rates;
  u32 row_bytes;
  u32 n_rows;
  u32 n_outputs;

  // The routes, end to end.
  const uint2* nodes;
  const i64* node_starts;
  const i64* slot_starts;
  const u64* draw_keys;
  const u32* given;  // the counts of a lone route, or null if they are drawn
};

struct Routed {
  u32 slot;  // among its route's, or NO_SLOT
  u32 count;
};

INLINE Routed route_row(const Routing& piece, u32 row) {
  if (row >= piece.n_rows) return {NO_SLOT, 0};
  u32 count =
      piece.given ? piece.given[row] : draw_count(piece.rates, piece.draw_keys[blockIdx.x], row);
  if (count == 0) return {NO_SLOT, 0};
  const u8* bins = piece.bins + u64(row) * piece.row_bytes;
  return {descend(piece.nodes + piece.node_starts[blockIdx.x], bins).y, count};
}

struct Counting {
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

// A thread for each row, which it adds to its slot's histograms.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void count_rows(Routing piece,
                                                                       Counting job) {
  u32 row = blockIdx.y * BLOCK_THREADS + threadIdx.x;
  Routed routed = route_row(piece, row);
  if (routed.slot == NO_SLOT) return;

  const u8* bins = piece.bins + u64(row) * piece.row_bytes;
  u64 slot = piece.slot_starts[blockIdx.x] + routed.slot;
  u64 tally = u64(routed.count) << 32 | 1;
  for (u32 output = 0; output < piece.n_outputs; output++) {
    u32 target = piece.targets[u64(row) * piece.n_outputs + output];
    u32* reaches = job.reaches + 2 * (slot * piece.n_outputs + output);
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
      atomicAdd(cell + 1 + output, u64(routed.count) * target);
    }
  }
}

// The rows' new places are in the host's pinned memory.
struct Gathering {
  u32* bins;  // in rows as long as the piece's
  u32* targets;
  u32* counts;
  u32* ends;  // by slot: of its rows so far
};

// A tile's routed rows, sorted by slot.
struct Tile {
  u32 starts[GATHERED_SLOTS];     // by slot; at first, its number of rows
  u32 offsets[GATHERED_SLOTS];    // by slot: from a row's rank in the tile to its new place
  ushort2 listed[GATHERED_ROWS];  // by rank: its row in the tile, and its slot
  u32 counts[GATHERED_ROWS];
};

// Takes room for each slot's rows, and returns the number of all.
INLINE u32 reserve_places(Tile& tile, u32* ends) {
  u32 n_listed = 0;
  for (u32 slot = threadIdx.x; slot < GATHERED_SLOTS; slot += BLOCK_THREADS) {
    u32 size = tile.starts[slot];
    BlockSums sums = block_scan<BLOCK_THREADS>(size);
    tile.starts[slot] = n_listed + sums.through - size;
    if (size) tile.offsets[slot] = atomicAdd(ends + slot, size) - tile.starts[slot];
    n_listed += sums.total;
  }
  return n_listed;
}

// Neighbouring threads write neighbouring words, which cross the bus together.
INLINE void copy_rows(const Tile& tile, u32 n_listed, const u32* source, u32 n_words, u32* target) {
  source += u64(blockIdx.y) * GATHERED_ROWS * n_words;
  for (u32 index = threadIdx.x; index < n_listed * n_words; index += BLOCK_THREADS) {
    u32 rank = index / n_words;
    u32 word = index % n_words;
    auto [row, slot] = tile.listed[rank];
    target[u64(tile.offsets[slot] + rank) * n_words + word] = source[u64(row) * n_words + word];
  }
}

// A block for each GATHERED_ROWS rows, which it appends to their slots' in any order. The caller
// guarantees that no route has more than GATHERED_SLOTS slots, and that each has room.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void gather_rows(Routing piece,
                                                                        Gathering job) {
  constexpr u32 LANE_ROWS = GATHERED_ROWS / BLOCK_THREADS;
  __shared__ Tile tile;
  for (u32 slot = threadIdx.x; slot < GATHERED_SLOTS; slot += BLOCK_THREADS) {
    tile.starts[slot] = 0;
  }
  __syncthreads();
  Routed routed[LANE_ROWS];
  u32 ranks[LANE_ROWS];
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    routed[own] = route_row(piece, blockIdx.y * GATHERED_ROWS + own * BLOCK_THREADS + threadIdx.x);
    if (routed[own].slot != NO_SLOT) ranks[own] = atomicAdd(tile.starts + routed[own].slot, 1);
  }
  __syncthreads();
  u32 n_listed = reserve_places(tile, job.ends + piece.slot_starts[blockIdx.x]);
  __syncthreads();
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    if (routed[own].slot == NO_SLOT) continue;
    u32 rank = tile.starts[routed[own].slot] + ranks[own];
    tile.listed[rank] = make_ushort2(own * BLOCK_THREADS + threadIdx.x, routed[own].slot);
    tile.counts[rank] = routed[own].count;
  }
  __syncthreads();
  copy_rows(tile, n_listed, (const u32*)piece.bins, piece.row_bytes / 4, job.bins);
  copy_rows(tile, n_listed, piece.targets, piece.n_outputs, job.targets);
  for (u32 rank = threadIdx.x; rank < n_listed; rank += BLOCK_THREADS) {
    job.counts[tile.offsets[tile.listed[rank].y] + rank] = tile.counts[rank];
  }
}
