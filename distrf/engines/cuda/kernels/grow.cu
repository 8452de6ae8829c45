// Growing a batch of trees. Compiled once for each variant in sources.py.
//
// Nodes are tiered by their rows. Each step takes the largest one level down. Blocks and then warps
// finish the subtrees that are left. batch.cuh explains positions and slots.
#if SPARSE
#include "chains.cuh"
#else
#include "large_nodes.cuh"
#include "medium_nodes.cuh"
#endif
#include "numbering.cuh"
#include "roots.cuh"
#include "tiny_nodes.cuh"
