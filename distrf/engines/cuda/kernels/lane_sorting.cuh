// Each lane of a warp sorts a node's rows by a feature of its own, with counts of one byte.
#pragma once
#include "histogram.cuh"

// A lane's bytes in shared memory, which is [index / 4][lane][index % 4], so that the lane has a
// bank to itself.
struct LaneBytes {
  u8* first;

  INLINE explicit LaneBytes(u32* shared) : first((u8*)(shared + lane())) {}

  INLINE u8& operator[](u32 index) const {
    return first[index + (index & ~3u) * (WARP - 1)];
  }

  INLINE u32& word(u32 index) const {
    return ((u32*)first)[index * WARP];
  }
};

// A node's rows, known by their offsets in it. Missing values come last.
struct LaneOrder {
  LaneBytes bins;  // by offset
  LaneBytes rows;  // by rank
  u32 n_present;
};

// A bin is counted in byte `bin / QUARTER` of word `bin % QUARTER`, so that one running sum over
// the words serves all four quarters of the bins.
constexpr u32 QUARTER = BIN_SLOTS / 4;

// Adds one to a bin's count. Returns what that was, plus the byte of `bases` for its quarter.
INLINE u32 count_bin(const LaneBytes& counts, u32 bin, u32 bases = 0) {
  u32 shift = bin / QUARTER * 8;
  return u8((atomicAdd(&counts.word(bin % QUARTER), 1 << shift) + bases) >> shift);
}

// Rows past the node's last count as missing, up to a multiple of SORTED_AT_ONCE.
INLINE void gather_bins(const Batch& batch, const Item& item, u32 feature, const LaneBytes& bins,
                        const LaneBytes& counts) {
  Column column{batch.bins + feature, batch.row_bytes};
  for (u32 first = 0; first < item.n_rows; first += SORTED_AT_ONCE) {
    u32 entry = load_entry(batch, item.depth, item.start + min(first + lane(), item.n_rows - 1));
    u32 found[SORTED_AT_ONCE];
#pragma unroll
    for (u32 own = 0; own < SORTED_AT_ONCE; own++) {
      found[own] = bin_of(batch, from_lane(entry, own), column);
    }
#pragma unroll
    for (u32 own = 0; own < SORTED_AT_ONCE; own++) {
      if (first + own >= item.n_rows) found[own] = MISSING_BIN;
      count_bin(counts, found[own]);
    }
#pragma unroll
    for (u32 own = 0; own < SORTED_AT_ONCE; own += 4) {
      bins.word(first / 4 + own / 4) =
          found[own] | found[own + 1] << 8 | found[own + 2] << 16 | found[own + 3] << 24;
    }
  }
}

// Turns counts into starts within their quarters, and returns where the quarters start.
INLINE u32 find_starts(const LaneBytes& counts) {
  u32 running = 0;
#pragma unroll 16
  for (u32 index = 0; index < QUARTER; index++) {
    u32 own = counts.word(index);
    counts.word(index) = running;
    running += own;
  }
  return running * 0x01010100;
}

// The words of shared memory that a `LaneOrder` takes.
INLINE u32 order_words(const Batch& batch) {
  return 2 * (batch.warp_rows / 4) * WARP;
}

// The caller guarantees that `warp_rows` is a multiple of SORTED_AT_ONCE and under 256. `shared`
// gets the order, and has a byte after it for each lane and bin, which is free again on return.
INLINE LaneOrder sort_in_lanes(const Batch& batch, const Item& item, u32 feature, u32* shared) {
  LaneOrder order{LaneBytes(shared), LaneBytes(shared + order_words(batch) / 2)};
  LaneBytes counts(shared + order_words(batch));
  __syncwarp();
  clear_cells<WARP>(shared + order_words(batch), QUARTER * WARP);
  __syncwarp();
  gather_bins(batch, item, feature, order.bins, counts);
  u32 bases = find_starts(counts);
  order.n_present = (counts.word(MISSING_BIN % QUARTER) + bases) >> MISSING_BIN / QUARTER * 8;
  constexpr u32 AT_ONCE = SORTED_AT_ONCE / 2;
  for (u32 first = 0; first < item.n_rows; first += AT_ONCE) {
    u32 ranks[AT_ONCE];
#pragma unroll
    for (u32 own = 0; own < AT_ONCE; own += 4) {
      u32 four = order.bins.word(first / 4 + own / 4);
#pragma unroll
      for (u32 part = 0; part < 4; part++) {
        ranks[own + part] = count_bin(counts, u8(four >> 8 * part), bases);
      }
    }
#pragma unroll
    for (u32 own = 0; own < AT_ONCE; own++) {
      order.rows[ranks[own]] = first + own;
    }
  }
  __syncwarp();
  return order;
}
