// Reading users' floats, and ordering them as integers.
#pragma once
#include "common.cuh"

constexpr u64 SIGN_BIT = 1ull << 63;
constexpr u64 MISSING_KEY = ~0ull;

struct Matrix {
  const u8* data;
  i64 row_stride;  // in bytes
  i64 column_stride;
  u64 n_rows;
  u32 n_columns;
  u32 is_double;
};

INLINE double value_at(const Matrix& matrix, u64 row, u32 column) {
  const u8* cell = matrix.data + i64(row) * matrix.row_stride + column * matrix.column_stride;
  return matrix.is_double ? *(const double*)cell : double(*(const float*)cell);
}

// Keys order as their values do, with NaN last. Both zeros have one key.
INLINE u64 key_of(double value) {
  if (value != value) return MISSING_KEY;
  u64 bits = value == 0 ? 0 : __double_as_longlong(value);
  return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

INLINE double value_of(u64 key) {
  return __longlong_as_double(key & SIGN_BIT ? key ^ SIGN_BIT : ~key);
}
