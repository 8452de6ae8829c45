// The criteria, operation for operation as in cpu/gains.py. Compiled without FMA.
#pragma once
#include "common.cuh"

constexpr bool CLASSIFY = CRITERION == GINI || CRITERION == ENTROPY;
// Scans that suit any number of classes may be used. They do not check a cut's direction.
constexpr bool ONE_SET_OF_CLASSES = CLASSIFY && !TWO_CLASS_GINI && !SEVERAL_OUTPUTS && !MONOTONE;
// Cheap sums bound a gain, so that few cuts need their exact one.
constexpr bool SQUARED_OUTPUTS = SEVERAL_OUTPUTS && CRITERION == SQUARED_ERROR;
// The gain of a valid cut against `monotonic_cst`: any other beats it, and it is not made.
constexpr double CONTRARY = -1e300;

INLINE double no_gain() {
  return -infinity();
}

INLINE double logarithm(double x) {
  int exponent;
  double fraction = frexp(x, &exponent);
  if (fraction < ROOT_HALF) {
    fraction *= 2.0;
    exponent--;
  }
  double ratio = (fraction - 1.0) / (fraction + 1.0);
  double square = ratio * ratio;
  double series = 0.0;
#pragma unroll
  for (int term = LOG_TERMS - 1; term >= 0; term--) {
    series = series * square + 1.0 / (2 * term + 1);
  }
  return exponent * LN2 + 2.0 * ratio * series;
}

__device__ __noinline__ u64 count_log_count(u32 count) {
  return count < 2 ? 0 : u64(double(count) * logarithm(count) * ENTROPY_UNIT);
}

#if CRITERION == ENTROPY
__device__ u64 small_counts[TABULATED_COUNTS];

// A thread for each count. It must have run before any kernel that finds a gain.
extern "C" __global__ void tabulate_counts() {
  u32 count = blockIdx.x * blockDim.x + threadIdx.x;
  small_counts[count] = count_log_count(count);
}
#endif

// count^2 for Gini, or count * log(count) for entropy, as an exactly summable integer.
INLINE u64 concentration(u32 count) {
#if CRITERION == ENTROPY
  return count < TABULATED_COUNTS ? __ldg(small_counts + count) : count_log_count(count);
#else
  return u64(count) * count;
#endif
}

// `left`, `right` and `whole` are sums of `concentration` over the classes.
INLINE double class_gain(u64 left, u64 right, u64 whole, u32 left_weight, u32 right_weight) {
  u32 weight = left_weight + right_weight;
  if (CRITERION == GINI) {
    double product = double(left_weight) * double(right_weight);
    double children = double(left) * double(right_weight) + double(right) * double(left_weight);
    return (children * double(weight) - double(whole) * product) / product;
  }
  i64 parent = concentration(weight) - whole;
  i64 left_part = concentration(left_weight) - left;
  i64 right_part = concentration(right_weight) - right;
  return double(parent - left_part - right_part) * double(weight);
}

// `left` and `right` are sums of count times target. Gini on two classes comes here too.
template <class Sum>
INLINE double value_gain(Sum left, Sum right, u32 left_weight, u32 right_weight) {
  double spread = double(left) * double(right_weight) - double(right) * double(left_weight);
  if (CRITERION <= SQUARED_ERROR) {
    return spread * spread / (double(left_weight) * double(right_weight));
  }
  if (left == 0 || right == 0) return left == right ? 0.0 : no_gain();
  double total = left + right;
  double weight = left_weight + right_weight;
  if (CRITERION == INVERSE_GAUSSIAN) {
    return spread * spread * weight / (double(left) * double(right) * total);
  }
  double left_log = logarithm(double(left) * weight / (double(left_weight) * total));
  double right_log = logarithm(double(right) * weight / (double(right_weight) * total));
  if (CRITERION == POISSON) return (double(left) * left_log + double(right) * right_log) * weight;
  return -(double(left_weight) * left_log + double(right_weight) * right_log) * weight;
}

INLINE u32 rounded_mean(u64 total, u32 weight) {
  return (total + weight / 2) / weight;
}
