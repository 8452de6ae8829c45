// Adding rows to a histogram.
#pragma once
#include "histogram.cuh"

// A thread takes some neighbouring positions at once. Their entries come in wide loads, their
// gathers and additions are in flight together, and their bins are stashed in one store.
template <class Stored, u32 ROWS>
struct __align__(ROWS * sizeof(Stored) < 16 ? ROWS * sizeof(Stored) : 16) Run {
  Stored entries[ROWS];  // 0 outside the node, which adds nothing; a row in the bag has a count
};

// A row's targets share a sector, which would leave the L1 cache between one output and the next.
constexpr u32 OUTPUTS_AT_ONCE = SEVERAL_OUTPUTS ? 8 : 1;

// Some outputs' targets, from the `first`.
template <u32 ROWS>
struct Targets {
  u32 by_output[OUTPUTS_AT_ONCE][ROWS] = {};

  template <class Stored>
  INLINE Targets(const Batch& batch, const Stored* entries, u32 first) {
    if constexpr (!SEVERAL_OUTPUTS) {
#pragma unroll
      for (u32 own = 0; own < ROWS; own++) {
        by_output[0][own] = target_of(batch, entries[own], 0);
      }
    } else if (batch.n_outputs % 4 == 0) {
#pragma unroll
      for (u32 own = 0; own < ROWS; own++) {
        load_fours(targets_of(batch, entries[own], first), batch.n_outputs - first, own);
      }
    } else {
#pragma unroll
      for (u32 own = 0; own < ROWS; own++) {
        load_each(targets_of(batch, entries[own], first), batch.n_outputs - first, own);
      }
    }
  }

  INLINE void load_fours(const u32* targets, u32 n_left, u32 own) {
#pragma unroll
    for (u32 offset = 0; offset + 4 <= OUTPUTS_AT_ONCE; offset += 4) {
      uint4 four = offset < n_left ? __ldg((const uint4*)(targets + offset)) : uint4{};
      by_output[offset][own] = four.x;
      by_output[offset + 1][own] = four.y;
      by_output[offset + 2][own] = four.z;
      by_output[offset + 3][own] = four.w;
    }
  }

  INLINE void load_each(const u32* targets, u32 n_left, u32 own) {
#pragma unroll
    for (u32 offset = 0; offset < OUTPUTS_AT_ONCE; offset++) {
      if (offset < n_left) by_output[offset][own] = __ldg(targets + offset);
    }
  }
};

template <class Stored, u32 ROWS>
INLINE void add_output(const Batch& batch, const Run<Stored, ROWS>& run, u32* const* cells,
                       const u32* targets, u32 output, Precision precision) {
  u32 highs[ROWS] = {};
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    u32 count = count_of(batch, run.entries[own]);
    if (CLASSIFY) {
      atomicAdd(planes_past(batch, cells[own], first_plane(batch, output) + targets[own]), count);
    } else if (precision.is_rough) {
      u32 amount = count * (targets[own] >> precision.dropped_bits);
      atomicAdd(planes_past(batch, cells[own], 1 + output), amount);
    } else {
      u64 amount = u64(count) * targets[own];
      u32 before = atomicAdd(planes_past(batch, cells[own], low_plane(output)), u32(amount));
      highs[own] = upper_half(amount + before);
    }
  }
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    if (highs[own]) atomicAdd(planes_past(batch, cells[own], low_plane(output) + 1), highs[own]);
  }
}

// `cells` has each row's place in a histogram's first plane. The caller asks for the first
// `targets` before it waits for the bins, so that both are in flight together.
template <class Stored, u32 ROWS>
INLINE void add_rows(const Batch& batch, const Run<Stored, ROWS>& run, u32* const* cells,
                     Targets<ROWS> targets, Precision precision = {}) {
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    if (!CLASSIFY) atomicAdd(cells[own], count_of(batch, run.entries[own]));
  }
  for (u32 first = 0; first < n_outputs(batch); first += OUTPUTS_AT_ONCE) {
    if (first > 0) targets = {batch, run.entries, first};
#pragma unroll
    for (u32 offset = 0; offset < OUTPUTS_AT_ONCE; offset++) {
      if (first + offset < n_outputs(batch))
        add_output(batch, run, cells, targets.by_output[offset], first + offset, precision);
    }
  }
  if (!batch.counts_rows || precision.is_rough) return;
#pragma unroll
  for (u32 own = 0; own < ROWS; own++) {
    atomicAdd(planes_past(batch, cells[own], batch.n_planes - 1), u32(run.entries[own] != 0));
  }
}
