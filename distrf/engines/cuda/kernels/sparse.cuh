// Bins that are stored only where they differ from their feature's zero bin; see table/sparse.py.
#pragma once
#include "common.cuh"

struct SparseRows {
  const i64* starts;
  const u32* features;
  const u8* bins;
  const u8* zero_bins;
};

struct SparseColumns {
  const i64* starts;
  const u32* rows;
  const u8* bins;
};

// Is indexed as a dense row is.
struct SparseRow {
  const u32* features;
  const u8* bins;
  const u8* zero_bins;
  u32 n_stored;

  INLINE u32 operator[](u32 feature) const {
    u32 first = 0;
    for (u32 n_left = n_stored; n_left > 1; n_left -= n_left / 2) {
      if (__ldg(features + first + n_left / 2) <= feature) first += n_left / 2;
    }
    bool is_stored = n_stored && __ldg(features + first) == feature;
    return __ldg(is_stored ? bins + first : zero_bins + feature);
  }
};

INLINE SparseRow sparse_row(const SparseRows& rows, u64 row) {
  i64 start = __ldg(rows.starts + row);
  return {rows.features + start, rows.bins + start, rows.zero_bins,
          u32(__ldg(rows.starts + row + 1) - start)};
}
