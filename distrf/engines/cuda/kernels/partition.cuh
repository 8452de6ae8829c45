// Moving a split node's rows into the ranges of its two children.
#pragma once
#include "choice.cuh"

// Where a split's bins are read: by position if they were stashed, and otherwise by row.
struct SplitBins {
  const u8* stash;
  Column column;
};

// What a warp knows while it moves a node's rows. Bins are counted from the first after the cut, so
// those on the left wrap around to the top.
template <class Stored>
struct Mover {
  const Stored* source;
  Stored* target;
  SplitBins split;
  u32 after_cut;
  u32 right_bins;
  u32 nearest;  // the lowest of them that this lane has seen
};

// Left rows fill the node's range from its start and right rows from its end. Their order cannot
// affect the tree, so a warp reserves room with one atomic, and no scan across warps is needed.
template <u32 LANE_ROWS, bool IS_WHOLE, class Stored>
INLINE void move_tile(const Batch& batch, const Item& item, u32 tile, u32 n_rows,
                      Mover<Stored>& mover, Parting* parting) {
  int reach = n_rows - lane();
  auto is_inside = [&](u32 own) { return IS_WHOLE || int(own * WARP) < reach; };
  Stored entries[LANE_ROWS] = {};
  u32 bins[LANE_ROWS] = {};  // which is on the left
  const Stored* own_entries = mover.source + (tile + lane());
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    if (is_inside(own)) entries[own] = own_entries[own * WARP];
  }
  if (mover.split.stash) {
    const u8* own_bins = mover.split.stash + (tile + lane());
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      if (is_inside(own)) bins[own] = own_bins[own * WARP];
    }
  } else {
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      if (is_inside(own)) bins[own] = bin_of(batch, entries[own], mover.split.column);
    }
  }

  int offsets[LANE_ROWS];  // from the start of the room on the left, or from the end of that on the
                           // right
  u32 n_right = 0;
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    u32 bin = bins[own] - mover.after_cut;
    mover.nearest = min(mover.nearest, bin);
    bool is_right = bin < mover.right_bins;
    u32 rights = vote(is_right);
    offsets[own] =
        (is_right ? ~0u : own * WARP + lane()) - n_right - __popc(rights & lanes_below());
    n_right += __popc(rights);
  }
  u32* filled = lane() ? &parting->n_right : &parting->n_left;
  u32 taken = lane() < 2 ? atomicAdd(filled, lane() ? n_right : n_rows - n_right) : 0;
  u32 left = item.start + from_lane(taken, 0);
  u32 right = item.start + item.n_rows - from_lane(taken, 1);
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    u32 position = (offsets[own] < 0 ? right : left) + offsets[own];
    if (is_inside(own)) mover.target[position] = entries[own];
  }
}

// Moves some of a node's `positions` to the other buffer.
template <u32 THREADS, u32 LANE_ROWS, class Stored>
INLINE void move_entries(const Batch& batch, const Item& item, Range positions,
                         const SplitBins& split, const Choice& choice, Parting* parting) {
  constexpr u32 TILE = WARP * LANE_ROWS;
  u32 after_cut = chosen_bin(choice) + 1;
  Mover<Stored> mover{entries_at<Stored>(batch, item.depth),
                      settled(entries_at<Stored>(batch, item.depth + 1)),
                      split,
                      after_cut,
                      BIN_SLOTS - after_cut - sends_missing_left(choice),
                      MISSING_BIN - after_cut};
  for (u32 tile = positions.begin + warp_index() * TILE; tile < positions.end;
       tile += THREADS * LANE_ROWS) {
    if (LANE_ROWS >= RUN_ROWS && positions.end - tile >= TILE) {  // short tiles' checks cost little
      move_tile<LANE_ROWS, true>(batch, item, tile, TILE, mover, parting);
    } else {
      move_tile<LANE_ROWS, false>(batch, item, tile, min(positions.end - tile, TILE), mover,
                                  parting);
    }
  }
  u32 nearest = warp_min(mover.nearest);
  if (lane() == 0) atomicMin(&parting->first_right, after_cut + nearest);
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
