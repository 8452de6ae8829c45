// Growing a batch of trees. Compiled once for each CRITERION, TWO_CLASS_GINI and SEVERAL_OUTPUTS.
//
// Nodes are tiered by their rows. Each step takes every large and medium node one level down; the
// tiny ones are finished afterwards. batch.cuh explains positions and slots.
#include "large.cuh"
#include "medium.cuh"
#include "numbering.cuh"
#include "planting.cuh"
#include "tiny.cuh"
