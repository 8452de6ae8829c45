// The stages that one block or one warp takes a node through.
#pragma once
#include "leaves.cuh"
#include "partition.cuh"

// Records a node's split and parts its rows, or makes it a leaf and returns no rows. `choose()`
// gives its best cut, and `locate(choice, feature)` that cut's `SplitBins`.
template <u32 THREADS, class Choose, class Locate>
INLINE Parting grow_node(const Batch& batch, const Item& item, const TreeState& tree, Choose choose,
                         Locate locate) {
  __shared__ Parting parting;
  Range positions{item.start, item.start + item.n_rows};
  bool is_mixed = targets_differ<THREADS>(batch, item, positions);
  Choice choice = is_mixed && may_split(batch, item.n_rows, item.depth) ? choose() : no_choice();
  if (!is_worth_making(choice, tree)) {
    make_leaf<THREADS>(batch, item, is_mixed);
    return {};
  }
  u32 feature = candidate(batch, item.key, chosen_candidate(choice));
  SplitBins bins = locate(choice, feature);
  if (threadIdx.x == 0) parting = {0, 0, MISSING_BIN};
  synchronize<THREADS>();
  partition<THREADS, SPARSE ? 8 : 4>(batch, item, positions, bins, choice, &parting);
  synchronize<THREADS>();
  if (threadIdx.x == 0) {
    u32 position = item.start + parting.n_left;
    record_split(batch, item.slot, feature, choice, position, parting.first_right);
  }
  return parting;
}
