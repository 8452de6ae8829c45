// Random draws, made by hashing a key. cpu/drawing.py has the same functions.
#pragma once
#include "common.cuh"

// Each row's expected count in units of 2^-32 or, without bootstrap, its exact count.
struct Rates {
  const u64* values;
  u32 stride;  // 0 when one value serves all rows
  u32 poisson;
  u32 first_row;  // the number of row 0 in its whole table
};

INLINE u64 mix(u64 key, u64 value) {
  u64 z = key + (value + 1) * MIX_STEP;
  z = (z ^ z >> 30) * MIX_FIRST;
  z = (z ^ z >> 27) * MIX_SECOND;
  return z ^ z >> 31;
}

INLINE u32 upper_half(u64 hashed) {
  return hashed >> 32;
}

// A number in [0, limit).
INLINE u32 below(u64 hashed, u32 limit) {
  return __umulhi(upper_half(hashed), limit);
}

INLINE u32 unit_draw(u64 hashed) {
  constexpr u32 limits[] = {UNIT_DRAW_LIMITS};
  u32 count = 0;
#pragma unroll
  for (u32 index = 0; index < sizeof(limits) / sizeof(u32); index++) {
    count += upper_half(hashed) >= limits[index];
  }
  return count;
}

// How often a row is drawn: a Poisson(1) draw for each whole unit of its rate, and a thinned one
// for the fraction. Without bootstrap, the rate itself.
INLINE u32 draw_count(const Rates& rates, u64 key, u32 row) {
  u64 rate = rates.values[row * rates.stride];
  if (!rates.poisson) return upper_half(rate);
  u64 hashed = mix(key, rates.first_row + row);
  u32 count = 0;
  u32 fraction = rate;
  for (u32 units = upper_half(rate); units > 0; units--) {
    count += unit_draw(hashed);
    if (units > 1 || fraction) hashed = mix(hashed, 0);
  }
  for (u32 points = fraction ? unit_draw(hashed) : 0; points > 0; points--) {
    count += upper_half(mix(hashed, points)) < fraction;
  }
  return count;
}

// Element `index` of the key's permutation of the features.
INLINE u32 shuffled(u64 key, u32 index, u32 n_features, u32 bits) {
  u32 mask = (1u << bits) - 1;
  u32 shift = bits / 2;
  u32 value = index;
  do {
#pragma unroll
    for (u32 round = 0; round < SHUFFLE_ROUNDS; round++) {
      u32 salt = key >> 8 * round;
      value = (value + salt) * (salt >> 4 | 1) & mask;
      value ^= value >> shift;
    }
  } while (value >= n_features);
  value += below(key, n_features);
  return value >= n_features ? value - n_features : value;
}

// The cut of an extra tree, given a node's lowest and highest bins that are not missing.
INLINE u32 random_cut(u64 key, u32 feature, u32 lowest, u32 highest, bool has_missing) {
  return lowest + below(mix(key, 2 + feature), highest - lowest + has_missing);
}
