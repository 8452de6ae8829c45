// Parting a sparse node's rows, in the time that the split's stored cells take.
//
// The rows on the other side from the zero bin *leave* for their own end of the node's range, and
// those that were there fill the holes. No other row moves:
//
//     before   | a b C d E f g |        C and E leave for the right
//     after    | a b f d g | E C |
//
// Both buffers hold the node's entries, before and after, so that its children find them.
#pragma once
#include "choice.cuh"
#include "stored_cells.cuh"

struct Peeling {
  u32 n_stored;
  u32 n_leaving;
  u32 n_holes;
  u32 n_filled;
};

// Numbers a node's positions from the end that rows leave for. Its two mappings are inverses.
struct End {
  u32 outermost;
  int inwards;

  INLINE End(const Item& item, bool is_right)
      : outermost(item.start + (item.n_rows - 1) * is_right), inwards(is_right ? -1 : 1) {}

  INLINE u32 position(u32 rank) const {
    return outermost + rank * inwards;
  }

  INLINE u32 rank(u32 position) const {
    return (position - outermost) * inwards;
  }
};

INLINE void settle(const Batch& batch, u32 position, Entry entry) {
  store_entry(batch, 0, position, entry);
  store_entry(batch, 1, position, entry);
  places_of(batch, position)[row_of(batch, entry)] = position;
}

// Every thread of a chain's block. Fills in `parting`, whose `first_right` starts as MISSING_BIN.
INLINE void peel(const Batch& batch, const Item& item, u32 feature, const Choice& choice,
                 Parting* parting) {
  __shared__ Peeling counts;
  if (threadIdx.x == 0) counts = {};
  __syncthreads();
  u32 cut = chosen_bin(choice);
  u32 zero_bin = batch.sparse_rows.zero_bins[feature];
  bool zeros_go_left = zero_bin <= cut;
  End end(item, zeros_go_left);

  // A row that leaves is 0 in the node's own buffer, and is listed at its end of the other.
  visit_stored<CHAIN_THREADS>(batch, item, feature, [&](const StoredCell& cell) {
    atomicAdd(&counts.n_stored, 1);
    if (cell.bin > cut) atomicMin(&parting->first_right, cell.bin);
    if (goes_left(cell.bin, cut, sends_missing_left(choice)) == zeros_go_left) return;
    store_entry(batch, item.depth, cell.position, 0);
    store_entry(batch, item.depth + 1, end.position(atomicAdd(&counts.n_leaving, 1)), cell.entry);
  });
  __syncthreads();

  u32 n_leaving = counts.n_leaving;
  u32* holes = batch.holes + item.start;
  for (u32 rank = threadIdx.x; rank < n_leaving; rank += CHAIN_THREADS) {
    Entry leaving = load_entry(batch, item.depth + 1, end.position(rank));
    u32 place = places_of(batch, item.start)[row_of(batch, leaving)];
    if (end.rank(place) >= n_leaving) holes[atomicAdd(&counts.n_holes, 1)] = place;
  }
  __syncthreads();

  for (u32 rank = threadIdx.x; rank < n_leaving; rank += CHAIN_THREADS) {
    Entry staying = load_entry(batch, item.depth, end.position(rank));
    settle(batch, end.position(rank), load_entry(batch, item.depth + 1, end.position(rank)));
    if (staying) settle(batch, holes[atomicAdd(&counts.n_filled, 1)], staying);
  }
  if (threadIdx.x > 0) return;
  parting->n_left = zeros_go_left ? item.n_rows - n_leaving : n_leaving;
  parting->n_right = item.n_rows - parting->n_left;
  bool has_zeros = counts.n_stored < item.n_rows;
  if (has_zeros && !zeros_go_left) parting->first_right = min(parting->first_right, zero_bin);
}
