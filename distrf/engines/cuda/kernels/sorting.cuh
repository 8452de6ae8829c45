// Sorting each feature's sample with a bitonic network.
//
// Every exchange puts the lesser key first, so the padding up to a power of two need not exist.
#pragma once
#include "floats.cuh"

// The first step of a merge compares mirror images; the others compare at a fixed distance.
INLINE void exchange(u64* keys, u32 n_keys, u32 pair, u32 distance, bool mirrored) {
  u32 first = 2 * pair - (pair & (distance - 1));
  u32 second = mirrored ? first ^ (2 * distance - 1) : first + distance;
  if (second >= n_keys) return;
  u64 a = keys[first];
  u64 b = keys[second];
  if (b < a) {
    keys[first] = b;
    keys[second] = a;
  }
}

// A grid of (features, tiles of SORT_TILE values). With `from_values` it turns a tile's float64
// values into keys and sorts them; otherwise it ends a merge whose wider steps are done.
extern "C" __global__ __launch_bounds__(WIDE_THREADS) void sort_tiles(u64* keys, u32 n_values,
                                                                      u32 from_values) {
  __shared__ u64 tile[SORT_TILE];
  u64* own = keys + u64(blockIdx.x) * n_values + blockIdx.y * SORT_TILE;
  u32 n_keys = min(SORT_TILE, n_values - blockIdx.y * SORT_TILE);
  for (u32 index = threadIdx.x; index < n_keys; index += WIDE_THREADS) {
    tile[index] = from_values ? key_of(__longlong_as_double(own[index])) : own[index];
  }
  for (u32 half = from_values ? 1 : SORT_TILE / 2; half < SORT_TILE; half *= 2) {
    if (from_values && half >= n_keys) break;
    for (u32 distance = half; distance > 0; distance /= 2) {
      __syncthreads();
      for (u32 pair = threadIdx.x; pair < SORT_TILE / 2; pair += WIDE_THREADS) {
        exchange(tile, n_keys, pair, distance, from_values && distance == half);
      }
    }
  }
  __syncthreads();
  for (u32 index = threadIdx.x; index < n_keys; index += WIDE_THREADS) {
    own[index] = tile[index];
  }
}

// A grid of (features, blocks of pairs): one step of a merge that is wider than a tile.
extern "C" __global__ void merge_step(u64* keys, u32 n_values, u32 distance, u32 mirrored) {
  u32 pair = blockIdx.y * blockDim.x + threadIdx.x;
  exchange(keys + u64(blockIdx.x) * n_values, n_values, pair, distance, mirrored);
}
