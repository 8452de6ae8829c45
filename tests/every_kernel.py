"""Launch every CUDA kernel on small cases, for compute-sanitizer: `make sanitize`.

The tiers are shrunk, so that a few thousand rows reach all of them, and arrays are allocated one
by one, so that memcheck knows where each ends.
"""

import re

import cupy
import numpy as np

from distrf import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from distrf.engines.cuda import geometry, launching, sources, workspace
from distrf.engines.cuda.arena import DeviceArena
from distrf.engines.cuda.table import extremes, sampled_rows
from tests.problems import table
from tests.sparse_tables import documents
from tests.streaming import streamed_at_random

OUT_OF_BAG = {"oob_score": True, "oob_importance": True}


def allocate_apart(self, sizes):
    self.sizes = sizes
    self.arrays = {name: cupy.empty(size, np.uint8) for name, size in sizes.bytes.items()}
    self.zero("large_histograms")


def cases():
    X, y = table(1_500, 5, 0, missing=0.1)
    classes, weights = np.digitize(y, [-1, 0, 1]), np.exp(np.nan_to_num(X[:, 1]))
    yield RandomForestClassifier(n_bins=64), X, y > 0, None
    yield RandomForestClassifier(min_samples_leaf=2, **OUT_OF_BAG), X, classes, None
    yield RandomForestRegressor(max_features=2, quantiles=True, max_depth=9), X, y, None
    yield (
        RandomForestRegressor(criterion="poisson", max_leaf_nodes=60),
        X,
        np.exp(np.c_[y, -y]),
        weights,
    )
    yield ExtraTreesClassifier(criterion="entropy", max_depth=8), X, np.c_[classes, y > 0], weights
    yield RandomForestClassifier(max_depth=2, max_features=1), X[:600], np.arange(600) % 250, None
    yield RandomForestClassifier(max_depth=1), *table(9_000, 1), None
    yield RandomForestClassifier(max_depth=1), *table(40, 140), None
    yield RandomForestClassifier(max_depth=3, max_features=9), *table(700, 260), None
    yield ExtraTreesClassifier(max_depth=4), X, np.arange(len(X)) % 40, None
    yield (
        RandomForestClassifier(max_depth=6, class_weight="balanced_subsample"),
        X > 0,
        classes,
        None,
    )
    yield RandomForestRegressor(max_depth=6), X, y[:, None] * np.sin(np.arange(1, 6)), None
    yield RandomForestRegressor(max_depth=5), X, y[:, None] * np.sin(np.arange(1, 13)), None
    yield RandomForestRegressor(max_depth=5, n_bins=9), X, np.c_[y, y * y], weights
    yield RandomForestRegressor(monotonic_cst=[1, -1, 0, 0, 1], **OUT_OF_BAG), X, y, None


def main():
    launched, launch = set(), launching.Kernels.launch

    def record(self, name, *arguments, **options):
        launched.add(name)
        launch(self, name, *arguments, **options)

    launching.Kernels.launch = record
    launching.Kernels.resident_blocks = lambda *arguments: 6
    geometry.WARP_ROWS, geometry.BLOCK_ROWS, geometry.ORDERED_CHUNK_ROWS = 64, 300, 200
    geometry.LARGE_BYTES_PER_ROW = geometry.SWEPT_ROW_BYTES = 1 << 20
    workspace.Workspace.__init__ = allocate_apart
    DeviceArena.allocate = lambda self, size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    cupy.cuda.set_allocator(None)

    for index, (model, X, y, weights) in enumerate(cases()):
        launching.l2_bytes = lambda index=index: 1 << 30 if index % 2 else 1
        geometry._subtracting_pays = lambda *_, index=index: index % 4 in (1, 2)
        rows = cupy.asarray(X)
        model.set_params(n_estimators=2, random_state=0, device="cuda").fit(rows, y, weights)
        model.predict(rows[:300]), model.apply(rows[:300])
        if index < 3:
            model.explain(rows[:130])
        if index < 5:
            with streamed_at_random(index, len(X)):
                model.set_params(n_estimators=1, max_depth=4).fit(rows, y, weights)

    X, y = documents(400)
    RandomForestClassifier(2, max_depth=40, device="cuda", **OUT_OF_BAG).fit(X, y)
    RandomForestRegressor(1, max_depth=4, device="cuda").fit(-X, np.sin(np.arange(400)))

    # Only tables that are larger than their sample need these.
    sampled_rows(1_500, 700)
    extremes(cupy.asarray(table(1_500, 5, missing=0.1)[0]))
    text = "".join(path.read_text() for path in sources.FOLDER.iterdir())
    declared = set(re.findall(r"__global__[^;{]*?void\s+(\w+)", text))
    assert launched == declared, declared ^ launched
    print(f"launched all {len(declared)} kernels")


if __name__ == "__main__":
    main()
