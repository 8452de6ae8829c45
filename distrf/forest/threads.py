"""Threads for saving, loading and exporting, which have no engine to lend them any."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Sequence
from typing import TypeVar

from distrf.forest.trees import Tree
from distrf.host import cpu_count

MOST_THREADS = 16  # more only queue for the GIL
THREAD_NODES = 1 << 14  # in a mean tree; with fewer, NumPy's calls are too short to share the GIL

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_threads(
    work: Callable[[Item], Result], items: Sequence[Item], most: int = MOST_THREADS
) -> list[Result]:
    """As `map`. The error is that of the first item to have one, and no call outlives it."""
    if (count := min(most, len(items), MOST_THREADS)) <= 1:
        return [work(item) for item in items]
    with concurrent.futures.ThreadPoolExecutor(min(count, cpu_count()), "distrf-model") as threads:
        return list(threads.map(work, items))


def for_each_tree(
    work: Callable[[int], Result], trees: Sequence[Tree], most: int = MOST_THREADS
) -> list[Result]:
    """Hand `work` each tree's number. A quarter of the trees at most take memory at once."""
    are_large = sum(len(tree.nodes) for tree in trees) >= THREAD_NODES * len(trees)
    return on_threads(work, range(len(trees)), min(most, len(trees) // 4) if are_large else 1)
