// Comparing cuts, and recording the one that wins.
#pragma once
#include "batch.cuh"

constexpr u32 SENDS_MISSING_LEFT = 1u << 31;

INLINE Choice no_choice() {
  return {no_gain(), ~0u, 0};
}

INLINE u32 cut_order(u32 candidate_index, u32 last_left, bool missing_left) {
  return candidate_index << 9 | last_left << 1 | !missing_left;
}

INLINE u32 chosen_candidate(const Choice& choice) {
  return choice.order >> 9;
}

INLINE u32 chosen_bin(const Choice& choice) {
  return choice.order >> 1 & 0xFF;
}

INLINE bool sends_missing_left(const Choice& choice) {
  return choice.weight & SENDS_MISSING_LEFT;
}

INLINE bool is_valid(const Choice& choice) {
  return choice.gain > no_gain();
}

INLINE bool beats(const Choice& choice, const Choice& other) {
  return (choice.gain > other.gain) | ((choice.gain == other.gain) & (choice.order < other.order));
}

// One way to part a node's rows.
struct Cut {
  u32 order;
  u32 left_rows;
  u32 n_rows;
  u32 left_weight;
  u32 weight;
  bool has_missing;
};

INLINE bool is_allowed(const Batch& batch, const Cut& cut, u32 min_leaf_weight) {
  return min(cut.left_rows, cut.n_rows - cut.left_rows) >= batch.min_leaf_rows &&
         min(cut.left_weight, cut.weight - cut.left_weight) >= min_leaf_weight;
}

// Lowers the gain of a cut whose means are against `direction`. `left` and `total` are sums of
// count times target, where a target of two classes is 0 or 1.
INLINE double directed_gain(double gain, int direction, const Cut& cut, u64 left, u64 total) {
  double right_weight = cut.weight - cut.left_weight;
  double fall = double(left) * right_weight - double(total - left) * double(cut.left_weight);
  return direction * fall > 0 ? fmin(gain, CONTRARY) : gain;
}

// A node that saw no missing value sends them to its heavier child.
INLINE void consider(Choice& best, const Cut& cut, double gain) {
  u32 goes_right =
      cut.has_missing ? cut.order << 31 : 2 * cut.left_weight - cut.weight;  // its top bit
  Choice choice{gain, cut.order, cut.weight | (~goes_right & SENDS_MISSING_LEFT)};
  if (beats(choice, best)) best = choice;
}

INLINE bool is_worth_making(const Choice& choice, const TreeState& tree) {
  double weight = choice.weight & ~SENDS_MISSING_LEFT;
  return choice.gain > CONTRARY && (tree.min_gain == 0 || choice.gain >= tree.min_gain * weight);
}

INLINE Choice from_lane(const Choice& choice, u32 source) {
  return {from_lane(choice.gain, source), from_lane(choice.order, source),
          from_lane(choice.weight, source)};
}

// Gains are compared as integers, a half at a time, which takes one instruction on most GPUs.
INLINE Choice best_in_warp(const Choice& own) {
  u64 bits = __double_as_longlong(own.gain + 0.0);  // adding 0 drops a zero's sign
  u64 key = bits ^ (i64(bits) >> 63 | 1ull << 63);
  bool is_top = upper_half(key) == warp_max(upper_half(key));
  is_top &= u32(key) == warp_max(is_top ? u32(key) : 0);
  is_top &= own.order == warp_min(is_top ? own.order : ~0u);
  return from_lane(own, 31 - __clz(vote(is_top)));
}

// Gives every thread the best of all the threads' choices.
template <u32 THREADS>
INLINE Choice agree(Choice own) {
  Choice best = best_in_warp(own);
  if (THREADS == WARP) return best;
  __shared__ Choice by_warp[THREADS / WARP];
  __syncthreads();
  if (lane() == 0) by_warp[warp_index()] = best;
  __syncthreads();
  return best_in_warp(by_warp[lane() % (THREADS / WARP)]);
}

INLINE void record_split(const Batch& batch, u32 slot, u32 feature, const Choice& choice,
                         u32 position, u32 first_right) {
  u32 missing = sends_missing_left(choice) ? MISSING_LEFT : 0;
  batch.slots[slot] = {feature << FEATURE_SHIFT | missing | chosen_bin(choice), position};
  batch.marks[position] = first_right;
}

INLINE Item child_of(const Item& item, const Parting& parting, u32 side) {
  u32 position = item.start + parting.n_left;
  u32 start = side ? position : item.start;
  u32 n_rows = side ? parting.n_right : parting.n_left;
  return {mix(item.key, side), start, n_rows, 2 * position + side, item.depth + 1};
}

// Threads 0 and 1 queue a child each.
INLINE void queue_children(const Batch& batch, u32 step, const Item& item, const Parting& parting) {
  if (threadIdx.x < 2) queue(batch, step + 1, child_of(item, parting, threadIdx.x));
}
