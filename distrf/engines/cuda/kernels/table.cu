// Making the table: extremes, bins, their column-major copy, counts and the checksum.
#include "balancing.cuh"
#include "binning.cuh"
#include "drawing.cuh"
#include "sorting.cuh"
#include "sparse.cuh"

constexpr u32 READ_ROWS = 16;  // read together, so that column-major input uses whole sectors too

// A grid of (tiles of 32 columns, any number). Writes [blockIdx.y][least, greatest][column], NaN
// where the block saw no value.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void find_extremes(Matrix matrix,
                                                                          double* extremes) {
  constexpr u32 WARPS = BLOCK_THREADS / WARP;
  __shared__ double by_warp[2][WARPS][WARP];
  u32 column = blockIdx.x * WARP + lane();
  bool in_range = column < matrix.n_columns;
  double least = value_of(MISSING_KEY);
  double greatest = least;
  for (u64 first = (blockIdx.y * WARPS + warp_index()) * READ_ROWS;
       in_range && first < matrix.n_rows; first += gridDim.y * WARPS * READ_ROWS) {
#pragma unroll
    for (u32 offset = 0; offset < READ_ROWS; offset++) {
      double value = value_at(matrix, min(first + offset, matrix.n_rows - 1), column);
      least = fmin(least, value);
      greatest = fmax(greatest, value);
    }
  }
  by_warp[0][warp_index()][lane()] = least;
  by_warp[1][warp_index()][lane()] = greatest;
  __syncthreads();
  if (warp_index() > 0 || !in_range) return;
  for (u32 other = 1; other < WARPS; other++) {
    least = fmin(least, by_warp[0][other][lane()]);
    greatest = fmax(greatest, by_warp[1][other][lane()]);
  }
  extremes[u64(2 * blockIdx.y) * matrix.n_columns + column] = least;
  extremes[u64(2 * blockIdx.y + 1) * matrix.n_columns + column] = greatest;
}

// A thread for each of the sample's rows. Writes its number, as `rows_by_strata` finds it.
extern "C" __global__ void sample_rows(u64 n_rows, u32 size, u64* rows) {
  u64 stratum = blockIdx.x * blockDim.x + threadIdx.x;
  if (stratum >= size) return;
  u64 first = stratum * n_rows / size;
  rows[stratum] = first + mix(SAMPLE_KEY, stratum) % ((stratum + 1) * n_rows / size - first);
}

// A grid of (columns, any number). Writes each column as a row of `sample`, and adds to
// `n_missing`.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void lay_out(Matrix matrix, double* sample,
                                                                    u64 stride, u32* n_missing) {
  u32 column = blockIdx.x;
  u32 missing = 0;
  for (u64 row = blockIdx.y * BLOCK_THREADS + threadIdx.x; row < matrix.n_rows;
       row += gridDim.y * BLOCK_THREADS) {
    double value = sample[column * stride + row] = value_at(matrix, row, column);
    missing += value != value;
  }
  if (missing) atomicAdd(n_missing + column, missing);
}

// A grid of (tiles of BIN_COLUMNS columns, any number). Writes each value's bin to the row-major
// `bins`. `edges` is [column][BIN_SLOTS].
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void assign_bins(Matrix matrix,
                                                                        const double* edges,
                                                                        u8* bins, u64 row_bytes) {
  constexpr u32 BLOCK_ROWS = BLOCK_THREADS / BIN_COLUMNS;
  constexpr u32 AHEAD = 4;
  __shared__ double tile_edges[BIN_SLOTS][BIN_COLUMNS];
  u32 own = threadIdx.x % BIN_COLUMNS;
  u32 column = blockIdx.x * BIN_COLUMNS + own;
  bool in_range = column < matrix.n_columns;
  for (u32 bin = threadIdx.x / BIN_COLUMNS; in_range && bin < BIN_SLOTS; bin += BLOCK_ROWS) {
    tile_edges[bin][own] = edges[u64(column) * BIN_SLOTS + bin];
  }
  __syncthreads();
  for (u64 first = (blockIdx.y * BLOCK_ROWS + threadIdx.x / BIN_COLUMNS) * AHEAD;
       in_range && first < matrix.n_rows; first += gridDim.y * BLOCK_ROWS * AHEAD) {
    double values[AHEAD];
#pragma unroll
    for (u32 offset = 0; offset < AHEAD; offset++) {
      values[offset] = value_at(matrix, min(first + offset, matrix.n_rows - 1), column);
    }
#pragma unroll
    for (u32 offset = 0; offset < AHEAD; offset++) {
      u32 bin = 0;
#pragma unroll
      for (u32 step = BIN_SLOTS / 2; step > 0; step /= 2) {
        if (tile_edges[bin + step - 1][own] < values[offset]) bin += step;
      }
      if (values[offset] != values[offset]) bin = MISSING_BIN;
      if (first + offset < matrix.n_rows) bins[(first + offset) * row_bytes + column] = bin;
    }
  }
}

struct Rows {
  const u8* bins;
  SparseRows sparse_rows;  // in their place, if it has starts
  const u32* targets;
  u32 row_bytes;
  u32 n_rows;
  u32 n_features;
  u32 n_outputs;
};

// A grid of (tiles of TURNED_CELLS rows, tiles of as many features). Writes [feature][row].
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void transpose_bins(Rows rows, u8* columns) {
  __shared__ u8 tile[TURNED_CELLS][TURNED_CELLS + 4];
  u32 minor = threadIdx.x % TURNED_CELLS;
  u32 first_row = blockIdx.x * TURNED_CELLS;
  u32 first_feature = blockIdx.y * TURNED_CELLS;
  constexpr u32 STRIDE = BLOCK_THREADS / TURNED_CELLS;
#pragma unroll
  for (u32 turn = 0; turn < TURNED_CELLS / STRIDE; turn++) {
    u32 major = turn * STRIDE + threadIdx.x / TURNED_CELLS;
    u64 row = min(first_row + major, rows.n_rows - 1);
    u32 feature = min(first_feature + minor, rows.n_features - 1);
    tile[major][minor] = rows.bins[row * rows.row_bytes + feature];
  }
  __syncthreads();
  for (u32 major = threadIdx.x / TURNED_CELLS; major < TURNED_CELLS; major += STRIDE) {
    u64 feature = first_feature + major;
    u32 row = first_row + minor;
    if (feature < rows.n_features && row < rows.n_rows)
      columns[feature * rows.n_rows + row] = tile[minor][major];
  }
}

// A thread for each row of a sparse table. Lists its cells with their features', in any order.
// `ends` comes as where each feature's cells start.
extern "C" __global__ void list_by_feature(SparseRows table, u32 n_rows, u64* ends, u32* rows,
                                           u8* bins) {
  u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  SparseRow stored = sparse_row(table, row);
  for (u32 cell = 0; cell < stored.n_stored; cell++) {
    u64 place = atomicAdd(ends + stored.features[cell], 1ull);
    rows[place] = row;
    bins[place] = stored.bins[cell];
  }
}

// A thread for each row. Writes how often the draw with this key counts it.
extern "C" __global__ void draw_counts(Rates rates, u64 key, u32 n_rows, u32* counts) {
  u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < n_rows) counts[row] = draw_count(rates, key, row);
}

// Of a sparse row, less what a row of zero bins would give.
INLINE u64 hash_bins(const Rows& rows, u64 row) {
  u64 hashed = 0;
  if (!rows.sparse_rows.starts) {
    for (u32 feature = 0; feature < rows.n_features; feature++) {
      hashed += mix(0, feature) * rows.bins[row * rows.row_bytes + feature];
    }
    return hashed;
  }
  SparseRow stored = sparse_row(rows.sparse_rows, row);
  for (u32 cell = 0; cell < stored.n_stored; cell++) {
    u32 feature = stored.features[cell];
    hashed += mix(0, feature) * (u64(stored.bins[cell]) - stored.zero_bins[feature]);
  }
  return hashed;
}

// A thread for each row. Adds the rows' hashes to `checksum`. `zeros` is 0 for a dense table.
extern "C" __global__ __launch_bounds__(BLOCK_THREADS) void hash_rows(Rows rows, Rates rates,
                                                                      u64 zeros, u64* checksum) {
  u64 row = blockIdx.x * BLOCK_THREADS + threadIdx.x;
  u64 hashed = 0;
  if (row < rows.n_rows) {
    hashed = rates.values[row * rates.stride];
    for (u32 output = 0; output < rows.n_outputs; output++) {
      hashed = mix(hashed, rows.targets[row * rows.n_outputs + output]);
    }
    hashed = mix(hashed + zeros + hash_bins(rows, row), rates.first_row + row);
  }
  u64 total = block_scan<BLOCK_THREADS>(hashed).total;
  if (threadIdx.x == 0) atomicAdd(checksum, total);
}
