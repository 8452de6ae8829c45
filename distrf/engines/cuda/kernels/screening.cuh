// Sparing most candidates their exact histograms, for the squared error of several outputs.
//
// A *rough* histogram has one word for an output where an exact one has two, because the targets
// lose their low bits. It gives a bound on the candidate's gain. Candidates are then tried exactly,
// from the highest bound down, until none that is left can be the best.
#pragma once
#include "filling.cuh"
#include "lanes.cuh"
#include "rough_scan.cuh"

constexpr bool MAY_SCREEN = SEVERAL_OUTPUTS && CRITERION == SQUARED_ERROR;

// A block returns a bound for each of at most WARP `candidates`, one to a lane. It takes them in
// the order of their features, so that a group reads few of a row's sectors.
template <u32 THREADS>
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
  u32 group = group_size<THREADS>(batch, item, batch.rough_group);
  for (u32 first = 0; first < n_candidates; first += group) {
    Range places{first, min(first + group, n_candidates)};
    fill_histograms<THREADS>(batch, item, positions, places, histograms, screen.precision, indexes);
    for (u32 place = first + warp_index(); place < places.end; place += THREADS / WARP) {
      const u32* own = histograms + (place - first) * histogram_cells(batch, screen.precision);
      float bound = bound_candidate(batch, screen, own);
      if (lane() == 0) bounds[indexes[place] - candidates.begin] = bound;
    }
  }
  __syncthreads();
  return has_one ? bounds[lane()] : NOT_PROPOSED;
}

// A warp has one rough histogram, and would read its rows' targets again for each candidate. So it
// keeps what each row adds after that histogram, as [four outputs][row].
INLINE void stage_row(const Batch& batch, const Screen& screen, Entry entry, uint4* staged) {
  auto amount = [&](u32 output) {
    auto kept = [&](Entry own) {
      return target_of(batch, own, min(output, batch.n_outputs - 1)) >>
             screen.precision.dropped_bits;
    };
    return count_of(batch, entry) * (kept(entry) - kept(screen.first));
  };
#pragma unroll 1
  for (u32 first = 0; first < batch.n_outputs; first += 4, staged += STAGED_ROWS) {
    *staged = {amount(first), amount(first + 1), amount(first + 2), amount(first + 3)};
  }
}

INLINE void add_staged(const Batch& batch, u32 count, const uint4* staged, u32* cell) {
  u32 n_left = batch.n_outputs;
  uint4 four = *staged;
  atomicAdd(cell, count);
  auto add = [&](u32 amount) { atomicAdd(cell = planes_past(batch, cell, 1), amount); };
#pragma unroll 1
  for (; n_left >= 4; n_left -= 4) {
    uint4 own = four;
    if (n_left > 4) four = *(staged += STAGED_ROWS);
    add(own.x);
    add(own.y);
    add(own.z);
    add(own.w);
  }
  if (n_left == 0) return;
  add(four.x);
  if (n_left > 1) add(four.y);
  if (n_left > 2) add(four.z);
}

// The same for a warp, whose node has at most STAGED_ROWS rows. It gathers a candidate's bins while
// it scans the one before.
template <>
INLINE float bound_candidates<WARP>(const Batch& batch, const Item& item, const Screen& screen,
                                    Range candidates, u32* histogram) {
  constexpr u32 LANE_ROWS = STAGED_ROWS / WARP;
  u32 n_cells = histogram_cells(batch, screen.precision);
  uint4* staged = (uint4*)(histogram + n_cells) + lane();
  u32 feature = candidate(batch, item.key, min(candidates.begin + lane(), candidates.end - 1));
  Entry entries[LANE_ROWS];
  u32 bins[LANE_ROWS];
  auto gather = [&](u32 member) {
    u32 wanted = from_lane(feature, member);
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      bins[own] = bin_of(batch, entries[own], wanted);
    }
  };
  __syncwarp();
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    u32 offset = own * WARP + lane();
    entries[own] = offset < item.n_rows ? load_entry(batch, item.depth, item.start + offset) : 0;
  }
  gather(0);
#pragma unroll
  for (u32 own = 0; own < LANE_ROWS; own++) {
    if (entries[own]) stage_row(batch, screen, entries[own], staged + own * WARP);
  }
  float bound = NOT_PROPOSED;
  for (u32 member = 0; member < candidates.end - candidates.begin; member++) {
    clear_cells<WARP>(histogram, n_cells);
    __syncwarp();
#pragma unroll
    for (u32 own = 0; own < LANE_ROWS; own++) {
      if (own * WARP >= item.n_rows) break;
      u32* cell = histogram + cell_of(batch, bins[own]);
      if (entries[own]) add_staged(batch, count_of(batch, entries[own]), staged + own * WARP, cell);
    }
    gather(member + 1);
    __syncwarp();
    float found = bound_candidate(batch, screen, histogram);
    if (lane() == member) bound = found;
    __syncwarp();
  }
  return bound;
}

// Takes the candidate of the highest bound, as a range, unless that bound is under the `floor`.
INLINE Range take_likeliest(float& bound, u32 first, float floor) {
  float top = warp_max(bound);
  u32 member = __ffs(vote(bound == top)) - 1;
  if (lane() == member) bound = NOT_PROPOSED;
  return {first + member, first + member + (top >= floor)};
}
