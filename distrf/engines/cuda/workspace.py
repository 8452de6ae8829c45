"""The device memory of one batch, sized for the worst case so that no step waits for the host."""

from __future__ import annotations

import sys
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike

from distrf.engines.cuda.geometry import KernelConfig
from distrf.engines.cuda.sources import ROW_WINDOWS, TINY_ROWS, WIDE_THREADS, struct_type
from distrf.engines.rules import Rules
from distrf.table.arrays import DeviceArray

ROUND_STEPS = 18  # the most steps between two waits for the host; even, as lists alternate
SPILLED_BLOCKS = 128
ALIGNMENT = 256


class Sizes:
    """Every array's bytes for a batch of `n_trees`."""

    def __init__(self, config: KernelConfig, rules: Rules, n_trees: int) -> None:
        geometry = config.geometry
        positions = self.n_positions = n_trees * geometry.span
        self.n_leaves = min(positions, n_trees << min(rules.max_depth, 31))
        self.n_marks = positions * (2 if rules.width else 1)

        def nodes_over(n_rows: int) -> int:
            return min(self.n_leaves, positions // (n_rows + 1))

        large = nodes_over(geometry.block_rows)
        block = nodes_over(max(geometry.subtree_rows, geometry.warp_rows))
        subtree = nodes_over(geometry.warp_rows) * (geometry.subtree_rows > geometry.warp_rows)
        warp = nodes_over(TINY_ROWS) * (geometry.warp_rows > TINY_ROWS)
        n_chunks = large + positions // geometry.chunk_rows
        self.capacities = {
            "large_capacity": large,
            "block_capacity": block,
            "chunk_capacity": n_chunks,
        }
        item, chunk = struct_type("Item").itemsize, struct_type("Chunk").itemsize
        group_bytes = geometry.block_group * config.histogram_bytes
        self.bytes = {
            "trees": n_trees * struct_type("TreeState").itemsize,
            "steps": (ROUND_STEPS + 1) * struct_type("Step").itemsize,
            "subtrees": struct_type("Subtrees").itemsize,
            "entries": 2 * positions * (8 if geometry.wide_entries else 4),
            "stash": positions * config.stash_bytes,
            "places": 4 * n_trees * config.placed_rows,
            "holes": 4 * positions * bool(config.placed_rows),
            "large_nodes": 2 * large * struct_type("LargeNode").itemsize,
            "block_items": 2 * block * item,
            "subtree_items": subtree * item,
            "warp_items": warp * item,
            "tiny_items": self.n_leaves * item,
            "queued_chunks": 2 * n_chunks * chunk,
            "ordered_chunks": n_chunks * chunk,
            "windows": ROUND_STEPS * 4 * ROW_WINDOWS * 4,
            "large_histograms": large * config.large_bytes,
            "spilled_histograms": SPILLED_BLOCKS * group_bytes * config.spilled,
            "slots": 2 * positions * 8,
            "marks": self.n_marks,
            "bits": self.n_marks // 8,
            "ranks": self.n_marks // 8 + 4,
            "block_counts": 4 * (self.n_marks // 32 // WIDE_THREADS + 1),
            "tree_ranks": 4 * (self.n_marks // geometry.span + 1),
        }

    @property
    def total(self) -> int:
        return sum(_aligned(size) for size in self.bytes.values())


class Workspace:
    """One allocation, cut into named arrays of bytes."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        memory, start = cupy.empty(sizes.total, np.uint8), 0
        self.arrays: dict[str, DeviceArray] = {}
        for name, size in sizes.bytes.items():
            self.arrays[name] = memory[start : start + size]
            start += _aligned(size)
        self.zero("large_histograms")

    def batch_fields(self) -> dict[str, Any]:
        """This workspace's part of the kernels' `Batch`."""
        in_batch = struct_type("Batch").names or ()
        arrays = {
            name: a if a.size else None for name, a in self.arrays.items() if name in in_batch
        }
        return arrays | self.sizes.capacities | {"n_positions": self.sizes.n_positions}

    def reuse(self, name: str, start: int, n_bytes: int) -> DeviceArray:
        """Return bytes of an array that is spent from `start` on, or new ones if it lacks them."""
        spent = self.arrays[name][start : start + n_bytes]
        return spent if len(spent) == n_bytes else cupy.empty(n_bytes, np.uint8)

    def zero(self, *names: str, n_bytes: int = sys.maxsize) -> None:
        for name in names:
            self.arrays[name].data.memset_async(0, min(n_bytes, self.arrays[name].nbytes))

    def read(self, name: str, dtype: DTypeLike) -> Any:
        """Wait for the stream, and return an array on the host."""
        return self.arrays[name].get().view(dtype)

    def write(self, name: str, records: Any) -> None:
        self.arrays[name][: records.nbytes].set(records.view(np.uint8))


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
