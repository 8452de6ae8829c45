// A block spares most candidates their exact histograms, for the squared error of several outputs.
//
// A *rough* histogram has one word for an output where an exact one has two, because the targets
// lose their low bits. It gives a bound on the candidate's gain. Candidates are then tried exactly,
// from the highest bound down, until none that is left can be the best.
#pragma once
#include "filling.cuh"
#include "lanes.cuh"
#include "many_outputs.cuh"
#include "rough_scan.cuh"

// Returns a bound for each of at most WARP `candidates`, one to a lane. It takes them in
// the order of their features, so that a group reads few of a row's sectors.
INLINE float bound_candidates(const Batch& batch, const Item& item, const Screen& screen,
                              Range candidates, u32* histograms) {
  __shared__ float bounds[WARP];
  __shared__ u32 indexes[WARP];
  u32 n_candidates = candidates.end - candidates.begin;
  bool has_one = lane() < n_candidates;
  if (warp_index() == 0) {
    u32 feature = has_one ? candidate(batch, item.key, candidates.begin + lane()) : 0;
    Ranking ranking = rank_bins(feature * BIN_SLOTS / batch.n_features, vote(has_one));
    if (has_one) indexes[__popc(ranking.before())] = candidates.begin + lane();
  }
  Range positions{item.start, item.start + item.n_rows};
  Precision precision{true, screen.dropped_bits};
  u32 group = group_size<BLOCK_THREADS>(batch, item, batch.rough_group);
  for (u32 first = 0; first < n_candidates; first += group) {
    Range places{first, min(first + group, n_candidates)};
    fill_histograms<BLOCK_THREADS>(batch, item, positions, places, histograms, precision, indexes);
    for (u32 place = first + warp_index(); place < places.end; place += BLOCK_THREADS / WARP) {
      const u32* own = histograms + (place - first) * histogram_cells(batch, precision);
      float bound = bound_candidate(batch, screen, own);
      if (lane() == 0) bounds[indexes[place] - candidates.begin] = bound;
    }
  }
  __syncthreads();
  return has_one ? bounds[lane()] : NOT_PROPOSED;
}

// Gives every thread the best cut of at most WARP `candidates`, unless it has a better one.
INLINE void screen_candidates(const Batch& batch, const Item& item, const Screen& screen,
                              Range candidates, u32* histograms, WarpSearch& search) {
  float bound = bound_candidates(batch, item, screen, candidates, histograms);
  for (float top; (top = warp_max(bound)) >= search.floor;) {
    u32 index = candidates.begin + __ffs(vote(bound == top)) - 1;
    if (index == candidates.begin + lane()) bound = NOT_PROPOSED;
    fill_histograms<BLOCK_THREADS>(batch, item, {item.start, item.start + item.n_rows},
                                   {index, index + 1}, histograms);
    scan_outputs_together(batch, index, histograms, search);
    search.best = agree<BLOCK_THREADS>(search.best);
    raise_floor(search);
  }
}
