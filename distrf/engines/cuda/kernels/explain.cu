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

// A warp's rows all take one edge, and differ only in whether they follow it and its player's last
// one. So each lane divides for one of those cases at one point, and the others read its result.
enum Case : u32 { STRAYS_HERE, FOLLOWS, HAS_STRAYED };
static_assert((HAS_STRAYED + 1) * EXPLAINED_POINTS <= WARP);

// One thread's part of a level of the stack.
struct Frame {
  double* first;

  INLINE double& product(u32 point) const {
    return first[point * EXPLAIN_THREADS];
  }
  INLINE double& total(u32 point) const {
    return product(EXPLAINED_POINTS + point);
  }
  INLINE Case& taken() const {
    return ((Case*)(&product(2 * EXPLAINED_POINTS) - threadIdx.x))[threadIdx.x];
  }
};

INLINE Frame frame_at(const Explaining& job, u32 level) {
  u64 index = u64(blockIdx.x) * job.n_levels + level;
  return {job.stacks + index * STACK_PLANES * EXPLAIN_THREADS + threadIdx.x};
}

INLINE double factor(double share, double follows, double t) {
  return share + t * (follows - share);
}

struct LaneTerm {
  double t;
  double weight;
  double follows;
  double old_follows;
};

INLINE LaneTerm lane_term(const double* points) {
  u32 point = lane() % EXPLAINED_POINTS;
  u32 own = lane() / EXPLAINED_POINTS;
  return {points[point], points[EXPLAINED_POINTS + point], double(own == FOLLOWS),
          double(own < HAS_STRAYED)};
}

INLINE double for_case(double by_lane, Case own, u32 point) {
  return from_lane(by_lane, own * EXPLAINED_POINTS + point);
}

// Credits a leaf's edge and those above it that it completes. `sums` is its value times its
// product. Lanes past the last row have no `credits`.
INLINE void come_up(const Explaining& job, const Edge* edges, Edge edge, const LaneTerm& term,
                    double* sums, double* credits) {
  while (true) {
    Frame own = frame_at(job, edge.level);
    Case taken = own.taken();
    if (any_lane(taken != HAS_STRAYED)) {
      double old_share = edges[edge.previous].share;
      double both = factor(edge.share, term.follows, term.t) * factor(old_share, 1, term.t);
      double scale = term.weight * (term.follows * old_share - edge.share) / both;
      double credit = 0;
#pragma unroll
      for (u32 point = 0; point < EXPLAINED_POINTS; point++) {
        credit = fma(sums[point], for_case(scale, taken, point), credit);
      }
      if (credits && taken != HAS_STRAYED)
        atomicAdd(credits + u64(edge.player) * job.n_rows, credit);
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

// A left edge comes straight after its parent, whose product is then still in registers.
INLINE void walk_tree(const Explaining& job, u32 tree, const LaneTerm& term, u32 row) {
  const Edge* edges = job.edges + job.starts[tree];
  const u8* bins = job.bins + u64(min(row, job.n_rows - 1)) * job.row_bytes;
  double* credits = row < job.n_rows ? job.credits + row : nullptr;
  u32 n_edges = job.starts[tree + 1] - job.starts[tree];
  double products[EXPLAINED_POINTS];
  for (u32 index = 1; index < n_edges; index++) {
    Edge edge = edges[index];
    const Edge& old = edges[edge.previous];
    Frame own = frame_at(job, edge.level);
    u32 bin = bins[edge.test >> FEATURE_SHIFT];
    bool strays = goes_left(bin, edge.test & 0xFF, edge.test >> 8 & 1) == bool(edge.is_right);
    bool has_strayed = frame_at(job, old.level).taken() != FOLLOWS;
    Case taken = own.taken() = has_strayed ? HAS_STRAYED : strays ? STRAYS_HERE : FOLLOWS;
    double step =
        factor(edge.share, term.follows, term.t) / factor(old.share, term.old_follows, term.t);
    double value = job.values[job.starts[tree] + index];
#pragma unroll
    for (u32 point = 0; point < EXPLAINED_POINTS; point++) {
      if (edge.is_right || index == 1)
        products[point] = frame_at(job, edge.level - 1).product(point);
      products[point] *= for_case(step, taken, point);
      if (edge.is_leaf) {
        products[point] *= value;
      } else {
        own.product(point) = products[point];
      }
    }
    if (edge.is_leaf) come_up(job, edges, edge, term, products, credits);
  }
}

// Any number of blocks, each with a stack. A thread takes one row through one tree at a time, for
// one chunk of the points. Threads share only `credits`, which they add to.
extern "C" __global__ __launch_bounds__(EXPLAIN_THREADS) void explain_rows(Explaining job) {
  Frame root = frame_at(job, 0);
  root.taken() = FOLLOWS;
  for (u32 point = 0; point < EXPLAINED_POINTS; point++)
    root.product(point) = 1;

  u64 n_runs = (job.n_rows + EXPLAIN_THREADS - 1) / EXPLAIN_THREADS;
  for (u64 task = blockIdx.x; task < n_runs * job.n_chunks * job.n_trees; task += gridDim.x) {
    u32 row = task % n_runs * EXPLAIN_THREADS + threadIdx.x;
    u32 chunk = task / n_runs % job.n_chunks, tree = task / n_runs / job.n_chunks;
    if (row - lane() >= job.n_rows) continue;
    walk_tree(job, tree, lane_term(job.points + chunk * 2 * EXPLAINED_POINTS), row);
  }
}
