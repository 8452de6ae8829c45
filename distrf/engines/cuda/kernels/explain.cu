// Path-dependent SHAP values. engines/edges.py has the method, and describes an edge.
#include "common.cuh"

struct Edge {
  double share;
  u32 test;
  u32 player;
  u32 level;
  u32 parent;
  u32 previous;
  u32 node;
  u32 is_right;
  u32 is_leaf;
};

struct Explaining {
  const u8* bins;  // row-major
  u32 row_bytes;
  u32 n_rows;

  const Edge* edges;
  const i64* starts;
  const double* values;  // by edge, for one output
  const double* points;  // [chunk][2][EXPLAINED_POINTS]: points, then their weights
  u32 n_trees;
  u32 n_chunks;
  u32 n_levels;

  double* stacks;   // [block][level][STACK_PLANES][thread]
  double* credits;  // [player][row]
};

// One thread's part of a level of the stack.
struct Frame {
  double* first;

  INLINE double& product(u32 point) const {
    return first[point * EXPLAIN_THREADS];
  }
  INLINE double& total(u32 point) const {
    return product(EXPLAINED_POINTS + point);
  }
  INLINE double& follows() const {
    return product(2 * EXPLAINED_POINTS);
  }
};

INLINE Frame frame_at(const Explaining& job, u32 level) {
  u64 index = u64(blockIdx.x) * job.n_levels + level;
  return {job.stacks + index * STACK_PLANES * EXPLAIN_THREADS + threadIdx.x};
}

INLINE double factor(double share, double follows, double t) {
  return share + t * (follows - share);
}

// Credits a leaf's edge and those above it that it completes. `sums` is its value times its
// product.
INLINE void come_up(const Explaining& job, const Edge* edges, Edge edge, const double* points,
                    double* sums, u32 row) {
  while (true) {
    const Edge& old = edges[edge.previous];
    Frame own = frame_at(job, edge.level);
    double old_follows = frame_at(job, old.level).follows(), follows = own.follows();
    if (old_follows != 0) {
      double integral = 0;
#pragma unroll
      for (u32 point = 0; point < EXPLAINED_POINTS; point++) {
        double both =
            factor(edge.share, follows, points[point]) * factor(old.share, 1, points[point]);
        integral += sums[point] * points[EXPLAINED_POINTS + point] / both;
      }
      double credit = integral * (follows * old.share - edge.share);
      atomicAdd(job.credits + u64(edge.player) * job.n_rows + row, credit);
    }
#pragma unroll
    for (u32 point = 0; point < EXPLAINED_POINTS; point++) {
      if (edge.is_right) {
        sums[point] += own.total(point);
      } else {
        own.total(point) = sums[point];
      }
    }
    if (!edge.is_right || edge.level == 1) return;
    edge = edges[edge.parent];
  }
}

INLINE void walk_tree(const Explaining& job, u32 tree, const double* points, u32 row) {
  const Edge* edges = job.edges + job.starts[tree];
  const u8* bins = job.bins + u64(row) * job.row_bytes;
  u32 n_edges = job.starts[tree + 1] - job.starts[tree];
  for (u32 index = 1; index < n_edges; index++) {
    Edge edge = edges[index];
    const Edge& old = edges[edge.previous];
    Frame own = frame_at(job, edge.level), above = frame_at(job, edge.level - 1);
    bool is_left =
        goes_left(bins[edge.test >> FEATURE_SHIFT], edge.test & 0xFF, edge.test >> 8 & 1);
    double old_follows = frame_at(job, old.level).follows();
    double follows = own.follows() = is_left == bool(edge.is_right) ? 0 : old_follows;
    double value = job.values[job.starts[tree] + index], sums[EXPLAINED_POINTS];
#pragma unroll
    for (u32 point = 0; point < EXPLAINED_POINTS; point++) {
      double t = points[point];
      double step = factor(edge.share, follows, t) / factor(old.share, old_follows, t);
      double product = above.product(point) * step;
      if (!edge.is_leaf) own.product(point) = product;
      sums[point] = value * product;
    }
    if (edge.is_leaf) come_up(job, edges, edge, points, sums, row);
  }
}

// Any number of blocks, each with a stack. A thread takes one row through one tree at a time, for
// one chunk of the points. Threads share only `credits`, which they add to.
extern "C" __global__ __launch_bounds__(EXPLAIN_THREADS) void explain_rows(Explaining job) {
  Frame root = frame_at(job, 0);
  root.follows() = 1;
  for (u32 point = 0; point < EXPLAINED_POINTS; point++)
    root.product(point) = 1;

  u64 n_runs = (job.n_rows + EXPLAIN_THREADS - 1) / EXPLAIN_THREADS;
  for (u64 task = blockIdx.x; task < n_runs * job.n_chunks * job.n_trees; task += gridDim.x) {
    u32 row = task % n_runs * EXPLAIN_THREADS + threadIdx.x;
    u32 chunk = task / n_runs % job.n_chunks, tree = task / n_runs / job.n_chunks;
    if (row < job.n_rows) walk_tree(job, tree, job.points + chunk * 2 * EXPLAINED_POINTS, row);
  }
}
