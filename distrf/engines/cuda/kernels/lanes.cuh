// Sums and searches over sets of lanes, for a warp that holds one row in each.
//
// Several nodes share the warp, so each lane passes its own node's mask. All lanes must make every
// call together.
#pragma once
#include "common.cuh"

// The lanes of one node. With the warp sorted by node, `offset` lanes would come before them.
struct Lanes {
  u32 mask;
  u32 offset;
};

INLINE Lanes place_lanes(u32 mask) {
  u32 first = __ffs(mask) - 1;
  u32 size = lane() == first ? __popc(mask) : 0;
  return {mask, from_lane(warp_scan(size) - size, first)};
}

// Sums the counts of any set of lanes from their bits, a vote for each.
struct Weigher {
  static constexpr u32 KEPT_BITS = 3;  // a bootstrap count is seldom larger
  u32 count;
  u32 n_bits;
  u32 votes[KEPT_BITS];

  INLINE explicit Weigher(u32 own_count) : count(own_count), n_bits(32 - __clz(warp_max(count))) {
#pragma unroll
    for (u32 bit = 0; bit < KEPT_BITS; bit++) {
      votes[bit] = vote(count >> bit & 1);
    }
  }

  INLINE u32 operator()(u32 lanes) const {
    u32 weight = 0;
#pragma unroll
    for (u32 bit = 0; bit < KEPT_BITS; bit++) {
      weight += __popc(lanes & votes[bit]) << bit;
    }
#pragma unroll 1
    for (u32 bit = KEPT_BITS; bit < n_bits; bit++) {
      weight += __popc(lanes & vote(count >> bit & 1)) << bit;
    }
    return weight;
  }
};

// The lanes of a node whose bins are less than this lane's, and those whose bins equal it.
struct Ranking {
  u32 less;
  u32 equal;

  INLINE u32 before() const {
    return less | (equal & lanes_below());
  }

  INLINE u32 through() const {
    return less | equal;
  }
};

// From the lowest bit up, so that the last one to differ decides.
INLINE Ranking rank_bins(u32 bin, u32 mask) {
  u32 less = 0;
  u32 through = ALL_LANES;
#pragma unroll
  for (u32 bit = 0; 1 << bit < BIN_SLOTS; bit++) {
    u32 own = settled(int(settled(bin << (31 - bit))) >> 31);  // all ones, or none
    u32 zeros = vote(own == 0);
    less = (zeros & own) | (less & (zeros | own));
    through = (zeros & own) | (through & (zeros | own));
  }
  return {less & mask, through & ~less & mask};
}

struct RankedSums {
  u64 through;  // over the lanes ranked with this one or before it
  u64 total;    // over the node
};

// Sorts the lanes' values by node and rank in `sorted`, a shared slot for each lane, and scans
// them.
INLINE RankedSums sum_ranked(u64 value, const Lanes& node, const Ranking& ranking, u64* sorted) {
  __syncwarp();
  sorted[node.offset + __popc(ranking.before())] = value;
  __syncwarp();
  u64 running = warp_scan(sorted[lane()]);
  u64 earlier_nodes = from_lane(running, node.offset - 1);
  if (node.offset == 0) earlier_nodes = 0;
  return {from_lane(running, node.offset + __popc(ranking.through()) - 1) - earlier_nodes,
          from_lane(running, node.offset + __popc(node.mask) - 1) - earlier_nodes};
}

// Gives each lane the best value in its node. The node's lanes form a ring, along which each looks
// twice as far in every round.
template <class Value, class IsBetter>
INLINE Value best_in_node(Value value, u32 mask, u32 largest_node, IsBetter is_better) {
  u32 later = mask & ~lanes_below() << 1;
  u32 partner = __ffs(later ? later : mask) - 1;
  for (u32 reach = 1; reach < largest_node; reach *= 2) {
    Value other = from_lane(value, partner);
    if (is_better(other, value)) value = other;
    partner = from_lane(partner, partner);
  }
  return value;
}
