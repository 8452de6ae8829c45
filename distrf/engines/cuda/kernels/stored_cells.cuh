// Visiting the cells that a node's rows have in one column of a sparse table.
#pragma once
#include "batch.cuh"

constexpr u32 CELLS_AHEAD = 8;  // whose loads a thread has in flight
constexpr u32 SEARCH_COST = 6;  // of finding a cell in its row, in cells of a column

struct StoredCell {
  u32 position;
  Entry entry;
  u32 bin;
};

// A team of threads visits a node's stored cells of one feature, by column or, for few rows, by
// row.
template <u32 THREADS, class Visit>
INLINE void visit_stored(const Batch& batch, const Item& item, u32 feature, Visit visit) {
  const SparseColumns& columns = batch.sparse_columns;
  i64 start = __ldg(columns.starts + feature);
  u32 n_cells = __ldg(columns.starts + feature + 1) - start;
  if (n_cells / SEARCH_COST > item.n_rows) {
    for (u32 offset = threadIdx.x % THREADS; offset < item.n_rows; offset += THREADS) {
      Entry entry = load_entry(batch, item.depth, item.start + offset);
      u32 bin = bin_of(batch, entry, feature);
      if (bin != batch.sparse_rows.zero_bins[feature])
        visit(StoredCell{item.start + offset, entry, bin});
    }
    return;
  }
  const u32* places = places_of(batch, item.start);
  for (u32 first = threadIdx.x % THREADS; first < n_cells; first += THREADS * CELLS_AHEAD) {
    StoredCell cells[CELLS_AHEAD];
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      i64 cell = start + min(first + own * THREADS, n_cells - 1);
      cells[own] = {places[__ldg(columns.rows + cell)], 0, __ldg(columns.bins + cell)};
    }
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      bool is_inside =
          first + own * THREADS < n_cells && cells[own].position - item.start < item.n_rows;
      if (is_inside) cells[own].entry = load_entry(batch, item.depth, cells[own].position);
    }
#pragma unroll
    for (u32 own = 0; own < CELLS_AHEAD; own++) {
      if (cells[own].entry) visit(cells[own]);
    }
  }
}
