"""This host's cores and memory. Prediction needs only the cores, and so never imports Dask."""

from __future__ import annotations

import contextlib
import functools
import sys

LOOPBACK = "127.0.0.1"


@functools.cache
def cpu_count() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def on_worker() -> bool:
    """Whether this thread runs a Dask worker's task, and so shares the cores with others."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return distributed.get_worker() is not None
    return False


def memory_limit() -> int:
    """The host's memory, or its container's limit."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


def format_bytes(n_bytes: int) -> str:
    import dask.utils

    return str(dask.utils.format_bytes(n_bytes))
