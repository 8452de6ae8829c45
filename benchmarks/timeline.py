"""Where a GPU fit's time goes. Unlike the other suites, this one looks inside the engine."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import cupy
import numpy as np
from cupyx.profiler import benchmark

import distrf
from benchmarks.measuring import Figure, Options, forest, tables
from benchmarks.rapids.peers import BINS
from distrf.engines.cuda.batch import Grower
from distrf.engines.cuda.geometry import SECTOR_BYTES
from distrf.engines.cuda.launching import Kernels
from distrf.engines.cuda.workspace import Workspace
from distrf.forest.trees import LEAF

IN_BAG_SHARE = 1 - np.exp(-1)  # distinct rows for each draw
# A row's 32-byte sector, and its 4-byte entry, which is read to sum, read to part and written.
TALL_VISIT_BYTES = SECTOR_BYTES + 3 * 4
COPIED_BYTES = 1 << 30
GATHERS = 1 << 26


def timeline(options: Options) -> Iterator[Figure]:
    """On one stream, so that each kernel has the GPU to itself."""
    for name, (X, y, _, _) in tables(options).items():
        model = forest(distrf, name, n_bins=BINS, n_streams=1)
        on_gpu = cupy.asarray(X), cupy.asarray(y)
        steps = model.fit(*on_gpu).fit(*on_gpu).fit_report_.seconds
        yield Figure("seconds by step", name, sum(steps.values()), details=steps)

        with (
            _timing_kernels() as kernels,
            _spy(Grower, "grow") as batches,
            _spy(Workspace, "read") as reads,
        ):
            model.fit(*on_gpu)
        yield Figure("seconds by kernel", name, kernels.total(), details=dict(kernels))
        waits = reads.call_count / batches.call_count + 1  # the last is for the download
        yield Figure("host waits in a batch", name, waits, details={"batches": batches.call_count})

        if name == "tall":
            visits = sum(_visits(tree.nodes) for tree in model.forest_.trees)
            for floor, unit, count, rate in (
                ("a copy of their bytes", "bytes", TALL_VISIT_BYTES * visits, _copy_rate()),
                ("a random gather of their rows", "rows", visits, _gather_rate(len(X))),
            ):
                ratio, details = kernels.total() / (count / rate), {unit: count, "a second": rate}
                yield Figure(f"kernels' time over {floor}", name, ratio, details=details)


def _spy(owner: type, method: str) -> Any:
    return mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method))


@contextlib.contextmanager
def _timing_kernels() -> Iterator[collections.Counter[str]]:
    """The seconds are there once the block has ended."""
    launch, events, seconds = Kernels.launch, [], collections.Counter()

    def timed(self: Kernels, name: str, *arguments: Any, **options: Any) -> None:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch(self, name, *arguments, **options)
        end.record()
        events.append((name, start, end))

    with mock.patch.object(Kernels, "launch", timed):
        yield seconds
    for name, start, end in events:
        seconds[name] += cupy.cuda.get_elapsed_time(start, end) / 1000


def _visits(nodes: np.ndarray) -> float:
    """How many distinct rows the tree's splits had, in all."""
    level, depth, draws = nodes[:1], 0, 0
    while len(level):
        is_leaf = level[:, 1] >= LEAF
        draws += depth * int(level[is_leaf, 0].sum())
        lefts = level[~is_leaf, 1]
        level, depth = nodes[np.concatenate([lefts, lefts + 1])], depth + 1
    return draws * IN_BAG_SHARE


def _copy_rate() -> float:
    """Bytes a second, counting those read and those written."""
    source, target = cupy.zeros((2, COPIED_BYTES), np.uint8)
    return 2 * COPIED_BYTES / _least_seconds(lambda: cupy.copyto(target, source))


def _gather_rate(n_rows: int) -> float:
    """Rows a second, in random order, from a table with a sector to a row."""
    table = cupy.ones(n_rows * SECTOR_BYTES, np.uint8)
    places = cupy.asarray(np.random.default_rng(0).integers(n_rows, size=GATHERS, dtype=np.uint32))
    places *= SECTOR_BYTES
    return GATHERS / _least_seconds(lambda: table.take(places))


def _least_seconds(work: Callable[[], object]) -> float:
    return float(benchmark(work, n_repeat=5, n_warmup=1).gpu_times.min())
