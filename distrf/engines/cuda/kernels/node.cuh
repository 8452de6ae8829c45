// The stages that one block or one warp takes a node through.
#pragma once
#include "choice.cuh"
#include "leaves.cuh"

// Records a node's split and parts its rows, or makes it a leaf and returns no rows. `choose()`
// gives its best cut, and `part(choice, feature, parting)` moves the rows.
template <u32 THREADS, class Choose, class Part>
INLINE Parting grow_node(const Batch& batch, const Item& item, const TreeState& tree, Choose choose,
                         Part part) {
  __shared__ Parting parting;
  bool is_mixed = targets_differ<THREADS>(batch, item, {item.start, item.start + item.n_rows});
  Choice choice = is_mixed && may_split(batch, item.n_rows, item.depth) ? choose() : no_choice();
  if (!is_worth_making(choice, tree)) {
    make_leaf<THREADS>(batch, item, is_mixed);
    return {};
  }
  u32 feature = candidate(batch, item.key, chosen_candidate(choice));
  if (threadIdx.x == 0) parting = {0, 0, MISSING_BIN};
  synchronize<THREADS>();
  part(choice, feature, &parting);
  synchronize<THREADS>();
  if (threadIdx.x == 0) {
    u32 position = item.start + parting.n_left;
    record_split(batch, item.slot, feature, choice, position, parting.first_right);
  }
  return parting;
}
