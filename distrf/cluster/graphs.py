"""Tasks with keys of their own, which Dask neither hashes nor looks into."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

import dask
from dask.delayed import Delayed


def task(function: Callable[..., Any], name: str, *arguments: Any) -> Delayed:
    key = f"distrf-{name}-{uuid.uuid4().hex}"
    return dask.delayed(function, name=key, traverse=False)(*arguments, dask_key_name=key)


def shared(value: object, name: str) -> Delayed:
    """Wrap a value as a task of its own, so that each worker fetches and unpickles it once."""
    return dask.delayed(value, name=f"distrf-{name}-{uuid.uuid4().hex}", traverse=False)
