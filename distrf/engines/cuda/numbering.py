"""Turn a grown batch into each tree's nodes and values, in memory that growing is done with."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from distrf.engines.cuda.launching import Kernels, blocks_for
from distrf.engines.cuda.sources import BLOCK_THREADS, WIDE_THREADS, struct, struct_type
from distrf.engines.cuda.staging import Staging, Upload
from distrf.engines.cuda.workspace import Workspace
from distrf.lazy import cached_property
from distrf.table.arrays import DeviceArray, HostArray
from distrf.table.bins import Bins

NODE_BYTES = 8


class Bounds(NamedTuple):
    """The part of the kernels' `Output` by which cuts are centred."""

    lows: DeviceArray
    highs: DeviceArray
    edges: DeviceArray
    bin_starts: DeviceArray | None = None

    @classmethod
    def of(cls, bins: Bins, is_sparse: bool, upload: Upload) -> Bounds:
        own = bins.listed if is_sparse else bins
        lows, highs, edges = upload([own.lows[None], own.highs[None], own.edges[None]])
        return cls(lows, highs, edges, upload([bins.listed.starts]) if is_sparse else None)


class Numbering:
    """Making one launches the kernels. It waits for the stream only if leaves have values."""

    def __init__(
        self, kernels: Kernels, batch: Any, space: Workspace, n_trees: int, bounds: Bounds
    ) -> None:
        self._space, self._n_trees, self._width = space, n_trees, int(batch["width"][0])
        self._rank_marks(kernels, int(batch["span"][0]))
        n_nodes, n_mixed = (own[-1] for own in self._starts) if self._width else (0, 0)
        # The list of tiny nodes has 24 bytes for each leaf, where nodes need 16.
        n_bytes = n_mixed * struct_type("MixedLeaf").itemsize
        self._mixed_leaves = space.reuse("tiny_items", NODE_BYTES * n_nodes, n_bytes)
        self._values = space.reuse("slots", 0, 4 * n_mixed * self._width)
        output = struct(
            "Output",
            bits=space.arrays["bits"],
            ranks=space.arrays["ranks"],
            nodes=space.arrays["tiny_items"],
            mixed_leaves=self._mixed_leaves,
            values=self._values,
            n_mixed=n_mixed,
            **bounds._asdict(),
        )
        n_words = space.sizes.n_positions // 32
        kernels.launch("write_nodes", blocks_for(n_words), BLOCK_THREADS, batch, output)
        if n_mixed:
            self._values.data.memset_async(0, self._values.nbytes)  # the slots are read by now
            kernels.launch("fill_values", blocks_for(32 * n_mixed), BLOCK_THREADS, batch, output)

    def download(self, staging: Staging) -> tuple[list[HostArray], list[HostArray]]:
        """Return each tree's nodes, and each tree's values."""
        node_starts, value_starts = self._starts
        written = self._space.arrays["tiny_items"][: NODE_BYTES * node_starts[-1]]
        nodes, values = staging.download([written, self._values])
        return _cut(nodes, node_starts, 2), _cut(values, value_starts, self._width)

    def _rank_marks(self, kernels: Kernels, span: int) -> None:
        """Count splits and mixed leaves."""
        n_words = self._space.sizes.n_marks // 32
        names = "marks", "bits", "block_counts", "ranks", "tree_ranks"
        arrays = {name: self._space.arrays[name] for name in names}
        tally = struct("Tally", n_words=n_words, tree_words=span // 32, **arrays)
        for name in ("count_marks", "rank_marks"):
            kernels.launch(name, blocks_for(n_words + 1, WIDE_THREADS), WIDE_THREADS, tally)

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        """Where each tree's nodes start, and its values, and where the last one's end."""
        by_tree, n_ends = self._space.read("tree_ranks", np.uint32).astype(int), self._n_trees + 1
        mixed = by_tree[len(by_tree) // 2 :][:n_ends] if self._width else np.zeros(n_ends, int)
        return (2 * by_tree[:n_ends] - np.arange(n_ends)).tolist(), (mixed - mixed[0]).tolist()


def _cut(data: HostArray, starts: list[int], width: int) -> list[HostArray]:
    rows = data.view(np.uint32).reshape(starts[-1], width)
    return [rows[start:stop] for start, stop in itertools.pairwise(starts)]
