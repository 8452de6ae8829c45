// Types, and sums and scans across a warp or a block.
//
// Names in capitals that no file here defines come from sources.py, which takes them from the
// Python modules that own them.
#pragma once

using u8 = unsigned char;
using i8 = signed char;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = ~0u;
constexpr bool IN_DATA_CENTRE = __CUDA_ARCH__ % 100 == 0 && __CUDA_ARCH__ <= 1000;

INLINE u32 lane() {
  return threadIdx.x % WARP;
}

INLINE u32 warp_index() {
  return threadIdx.x / WARP;
}

INLINE u32 lanes_below() {
  return (1u << lane()) - 1;
}

template <class Value>
INLINE Value* strided(Value* first, u32 index, u32 stride_bytes) {
  return (Value*)((u8*)first + u64(index) * stride_bytes);
}

// Hides how a value was found, or the compiler would find it again in the loops that see every row.
INLINE u32 settled(u32 value) {
  asm("" : "+r"(value));
  return value;
}

template <class Value>
INLINE Value* settled(Value* global) {
  asm("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
  return global;
}

INLINE double infinity() {
  return __longlong_as_double(0x7FF0000000000000);
}

// Of a number that is no denormal, and so needs none of a division's care.
INLINE float inverse(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// Exact for numbers as small as a block's threads, in a quarter of a division's instructions.
INLINE u32 small_quotient(u32 dividend, u32 divisor) {
  return (dividend + 0.5f) * inverse(divisor);
}

INLINE u32 vote(bool yes) {
  return __ballot_sync(ALL_LANES, yes);
}

INLINE bool any_lane(bool yes) {
  return __any_sync(ALL_LANES, yes);
}

template <class Value>
INLINE Value from_lane(Value value, u32 source) {
  return __shfl_sync(ALL_LANES, value, source);
}

// Adds the value of the lane that is `distance` below, if there is one. Only PTX can ask the
// shuffle whether there is, which halves a scan's instructions.
INLINE void add_lower(u32& value, u32 distance) {
  asm volatile(
      "{ .reg .b32 lower; .reg .pred found; shfl.sync.up.b32 lower|found, %0, %1, 0, -1;"
      "@found add.u32 %0, %0, lower; }"
      : "+r"(value)
      : "r"(distance));
}

INLINE void add_lower(u64& value, u32 distance) {
  asm volatile(
      "{ .reg .b32 low, high; .reg .b64 lower; .reg .pred found; mov.b64 {low, high}, %0;"
      "shfl.sync.up.b32 low|found, low, %1, 0, -1; shfl.sync.up.b32 high, high, %1, 0, -1;"
      "mov.b64 lower, {low, high}; @found add.u64 %0, %0, lower; }"
      : "+l"(value)
      : "r"(distance));
}

INLINE void add_lower(float& value, u32 distance) {
  float lower = __shfl_up_sync(ALL_LANES, value, distance);
  if (lane() >= distance) value += lower;
}

// The sum of this lane's value and those of the lanes below it.
template <class Value>
INLINE Value warp_scan(Value value) {
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    add_lower(value, distance);
  }
  return value;
}

template <class Value, class Combine>
INLINE Value warp_reduce(Value value, Combine combine) {
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

template <class Value>
INLINE Value warp_sum(Value value) {
  return warp_reduce(value, [](Value a, Value b) { return a + b; });
}

template <class Value>
INLINE Value warp_min(Value value) {
  return warp_reduce(value, [](Value a, Value b) { return b < a ? b : a; });
}

template <class Value>
INLINE Value warp_max(Value value) {
  return warp_reduce(value, [](Value a, Value b) { return b > a ? b : a; });
}

#if __CUDA_ARCH__ >= 800  // one instruction each
INLINE u32 warp_sum(u32 value) {
  return __reduce_add_sync(ALL_LANES, value);
}

INLINE u32 warp_min(u32 value) {
  return __reduce_min_sync(ALL_LANES, value);
}

INLINE u32 warp_max(u32 value) {
  return __reduce_max_sync(ALL_LANES, value);
}
#endif

template <u32 THREADS>
INLINE void synchronize() {
  if (THREADS == WARP) {
    __syncwarp();
  } else {
    __syncthreads();
  }
}

struct BlockSums {
  u64 through;  // this thread's value and those of the threads before it
  u64 total;
};

// Every thread of the block must call this.
template <u32 THREADS>
INLINE BlockSums block_scan(u64 value) {
  u64 through = warp_scan(value);
  if (THREADS == WARP) return {through, from_lane(through, WARP - 1)};
  __shared__ u64 by_warp[THREADS / WARP];
  __syncthreads();
  if (lane() == WARP - 1) by_warp[warp_index()] = through;
  __syncthreads();
  u64 own = lane() < THREADS / WARP ? by_warp[lane()] : 0;
  u64 warps = warp_scan(own);
  return {through + from_lane(warps - own, warp_index()), from_lane(warps, WARP - 1)};
}

// Whether a bin is on the left of a cut. When missing goes left, its bin turns from 255 to 0.
INLINE bool goes_left(u32 bin, u32 cut, u32 missing_left) {
  return ((bin + missing_left) & 0xFF) <= cut + missing_left;
}
