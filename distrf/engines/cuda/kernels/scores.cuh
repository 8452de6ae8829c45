// The gains of a lane's cuts.
//
// An exact gain is dear, and most cuts are far from the best. So each kind of score also gives a
// `bound`: a float32, not negative, that the gain cannot pass. A gain needs weight on either side.
// Without it the bound is negative or NaN, and so reaches no floor.
#pragma once
#include "running_sums.cuh"

constexpr float NOT_PROPOSED = -1;
constexpr float SLACK = 0x1p-19f;  // 32 roundings of float32, where a bound makes about 10

INLINE float rough(u32 value) {
  return value;
}

INLINE float rough(u64 value) {  // two conversions of 32 bits are quicker than one of 64
  return __fmaf_rn(upper_half(value), 0x1p32f, u32(value));
}

INLINE bool parts_rows(const Running<u32>& weights, u32 own) {
  return weights.left[own] != 0 && weights.left[own] != weights.total;
}

template <class Sum>
struct ValueScores {
  Running<u32> weights;
  Running<Sum> sums;

  INLINE double gain(u32 own) const {
    u32 weight = pick(weights.left, own);
    Sum left = pick(sums.left, own);
    return value_gain(left, sums.total - left, weight, weights.total - weight);
  }

  INLINE float bound(u32 own) const {
    if (CRITERION > SQUARED_ERROR) return parts_rows(weights, own) ? infinity() : NOT_PROPOSED;
    float left_weight = rough(weights.left[own]);
    float right_weight = rough(weights.total - weights.left[own]);
    float left = rough(sums.left[own]) * right_weight;
    float right = rough(sums.total - sums.left[own]) * left_weight;
    float spread = __fmaf_rn(left + right, SLACK, fabsf(left - right));
    return spread * inverse(left_weight * right_weight) * spread;
  }
};

struct ClassScores {
  Running<u32> weights;
  u64 left[LANE_BINS];  // sums of `concentration`
  u64 right[LANE_BINS];
  u64 whole;

  INLINE double gain(u32 own) const {
    u32 weight = pick(weights.left, own);
    return class_gain(pick(left, own), pick(right, own), whole, weight, weights.total - weight);
  }

  INLINE float bound(u32 own) const {
    if (CRITERION != GINI) return parts_rows(weights, own) ? infinity() : NOT_PROPOSED;
    float left_weight = rough(weights.left[own]);
    float right_weight = rough(weights.total - weights.left[own]);
    float children = rough(left[own]) * right_weight + rough(right[own]) * left_weight;
    float scale = rough(weights.total) * (1 + SLACK);
    return children * inverse(left_weight * right_weight) * scale - rough(whole);
  }
};

// Over several outputs.
struct SummedScores {
  Running<u32> weights;
  double gains[LANE_BINS];

  INLINE double gain(u32 own) const {
    return pick(gains, own);
  }

  INLINE float bound(u32 own) const {
    return parts_rows(weights, own) ? fmaxf(__double2float_ru(gains[own]), 0) : NOT_PROPOSED;
  }
};

INLINE ClassScores score_classes(const Batch& batch, const Pass& pass, u32 output) {
  ClassScores scores{};
  u32 end = batch.first_planes[output + 1];
  for (u32 plane = first_plane(batch, output); plane < end; plane++) {
    Cells<u32> cells = load_plane<u32>(batch, pass, plane);
    if (is_empty(cells)) continue;
    Running<u32> counts = run_up(cells, pass);
    scores.whole += concentration(counts.total);
    scores.weights.before += counts.before;
    scores.weights.total += counts.total;
#pragma unroll
    for (u32 own = 0; own < LANE_BINS; own++) {
      scores.weights.left[own] += counts.left[own];
      scores.left[own] += concentration(counts.left[own]);
      scores.right[own] += concentration(counts.total - counts.left[own]);
    }
  }
  return scores;
}

INLINE Running<u64> run_up_targets(const Batch& batch, const Pass& pass, u32 output) {
  Cells<u64> low = load_plane<u64>(batch, pass, low_plane(output));
  Cells<u64> high = load_plane<u64>(batch, pass, low_plane(output) + 1);
  return run_up(add_scaled(low, high, 1ull << 32), pass);
}

// Of the one output, where a target of two classes is 0 or 1.
INLINE Running<u64> run_up_values(const Batch& batch, const Pass& pass) {
  return CLASSIFY ? run_up(load_plane<u64>(batch, pass, 1), pass) : run_up_targets(batch, pass, 0);
}

template <class Scores>
INLINE void add_scores(SummedScores& sum, const Scores& scores) {
  sum.weights = scores.weights;
#pragma unroll
  for (u32 own = 0; own < LANE_BINS; own++) {
    if (parts_rows(scores.weights, own)) sum.gains[own] += scores.gain(own);
  }
}

// Whether a cut's squared error over several outputs may reach `floor`. Even the running sums are
// float32 here, so a side's sum may be out by SLACK of the total.
INLINE bool may_reach(const Batch& batch, const Pass& pass, float floor) {
  Running<u32> weights = run_up(load_plane<u32>(batch, pass, 0), pass);
  float weight = rough(weights.total);
  float squares[LANE_BINS] = {};
#pragma unroll 2
  for (u32 output = 0; output < batch.n_outputs; output++) {
    Cells<float> cells = load_plane<float>(batch, pass, low_plane(output));
    Cells<float> high = load_plane<float>(batch, pass, low_plane(output) + 1);
    Running<float> sums = run_up(add_scaled(cells, high, 0x1p32f), pass);
    float error = 2 * SLACK * sums.total * weight;
#pragma unroll
    for (u32 own = 0; own < LANE_BINS; own++) {
      float spread =
          fabsf(__fmaf_rn(sums.left[own], weight, -sums.total * rough(weights.left[own]))) + error;
      spread *= 0x1p-32f;  // or its square could overflow
      squares[own] = __fmaf_rn(spread, spread, squares[own]);
    }
  }
  bool reaches = false;
#pragma unroll
  for (u32 own = 0; own < LANE_BINS; own++) {
    float product = rough(weights.left[own]) * rough(weights.total - weights.left[own]);
    float scale = 0x1p64f * (1 + SLACK * batch.n_outputs);
    reaches |= parts_rows(weights, own) && squares[own] * inverse(product) * scale >= floor;
  }
  return any_lane(reaches);
}

INLINE auto score_cuts(const Batch& batch, const Pass& pass) {
#if TWO_CLASS_GINI
  Cells<u32> ones = load_plane<u32>(batch, pass, 1);
  Cells<u32> all = add_scaled(load_plane<u32>(batch, pass, 0), ones, 1u);
  return ValueScores<u32>{run_up(all, pass), run_up(ones, pass)};
#elif SEVERAL_OUTPUTS
  SummedScores sum{};
  if (!CLASSIFY) sum.weights = run_up(load_plane<u32>(batch, pass, 0), pass);
  for (u32 output = 0; output < batch.n_outputs; output++) {
    if (CLASSIFY) {
      add_scores(sum, score_classes(batch, pass, output));
    } else {
      add_scores(sum, ValueScores<u64>{sum.weights, run_up_targets(batch, pass, output)});
    }
  }
  return sum;
#elif CRITERION <= ENTROPY
  return score_classes(batch, pass, 0);
#else
  Running<u32> weights = run_up(load_plane<u32>(batch, pass, 0), pass);
  return ValueScores<u64>{weights, run_up_targets(batch, pass, 0)};
#endif
}
