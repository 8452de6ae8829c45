// Moving a split node's rows into the ranges of its two children.
#pragma once
#include "choice.cuh"
#include "histogram.cuh"

// Where a split's bins are read: by position if they were stashed, and otherwise by row.
struct SplitBins {
  const u8* stash;
  Column column;
};

// Moves some of a node's `positions` to the other buffer. Left rows fill the node's range from its
// start and right rows from its end. Their order cannot affect the tree, so each warp reserves room
// with one atomic, and no scan across warps is needed.
template <u32 THREADS, u32 LANE_ROWS, class Stored>
INLINE void move_entries(const Batch& batch, const Item& item, Range positions,
                         const SplitBins& split, const Choice& choice, Parting* parting) {
  constexpr u32 TILE = WARP * LANE_ROWS;
  auto [stash, column] = split;
  const Stored* source = entries_at<Stored>(batch, item.depth);
  Stored* target = entries_at<Stored>(batch, item.depth + 1);
  u32 first_right = MISSING_BIN;
  for (u32 tile = positions.begin + warp_index() * TILE; tile < positions.end;
       tile += THREADS * LANE_ROWS) {
    u32 n_rows = min(positions.end - tile, TILE);
    Stored entries[LANE_ROWS];
    u32 bins[LANE_ROWS];
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      u32 position = tile + min(own * WARP + lane(), n_rows - 1);
      entries[own] = source[position];
      if (stash) bins[own] = stash[position];
    }
    if (!stash) {
#pragma unroll
      for (u32 own = 0; own < LANE_ROWS; own++) {
        bins[own] = bin_of(batch, entries[own], column);
      }
    }

    u32 lefts[LANE_ROWS];
    u32 n_left = 0;
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      bool is_left = goes_left(bins[own], chosen_bin(choice), sends_missing_left(choice));
      if (!is_left) first_right = min(first_right, bins[own]);
      lefts[own] = vote(is_left && own * WARP + lane() < n_rows);
      n_left += __popc(lefts[own]);
    }
    u32* filled = lane() ? &parting->n_right : &parting->n_left;
    u32 taken = lane() < 2 ? atomicAdd(filled, lane() ? n_rows - n_left : n_left) : 0;
    u32 left = item.start + from_lane(taken, 0);
    u32 right = item.start + item.n_rows - 1 - from_lane(taken, 1);
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      u32 lefts_before = __popc(lefts[own] & lanes_below());
      u32 position = lefts[own] >> lane() & 1 ? left + lefts_before : right - lane() + lefts_before;
      if (own * WARP + lane() < n_rows) {
        target[position] = entries[own];
        if (SPARSE) places_of(batch, item.start)[row_of(batch, entries[own])] = position;
      }
      left += __popc(lefts[own]);
      right -= WARP - __popc(lefts[own]);
    }
  }
  first_right = warp_min(first_right);
  if (lane() == 0) atomicMin(&parting->first_right, first_right);
}

template <u32 THREADS, u32 LANE_ROWS>
INLINE void partition(const Batch& batch, const Item& item, Range positions, const SplitBins& split,
                      const Choice& choice, Parting* parting) {
  if (has_wide_entries(batch)) {
    move_entries<THREADS, LANE_ROWS, u64>(batch, item, positions, split, choice, parting);
  } else {
    move_entries<THREADS, LANE_ROWS, u32>(batch, item, positions, split, choice, parting);
  }
}
