"""Copy the warnings that a job raises into its log.

Python shows a warning once in a process, and its filters are shared by all threads. A worker runs
many jobs, and each must hear its own. So `warnings.warn` itself is wrapped, and goes on as before.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import warnings
from collections.abc import Iterator
from typing import Any

from distrf.cluster.tracking import Tracker

_listener: contextvars.ContextVar[Tracker | None] = contextvars.ContextVar("job", default=None)


@contextlib.contextmanager
def logging_warnings(tracker: Tracker) -> Iterator[None]:
    _wrap_warn()
    token = _listener.set(tracker)
    try:
        yield
    finally:
        _listener.reset(token)


@functools.cache
def _wrap_warn() -> None:
    original = warnings.warn

    def warn(
        message: Any, category: Any = None, stacklevel: int = 1, *more: Any, **options: Any
    ) -> None:
        kind = type(message) if isinstance(message, Warning) else category or UserWarning
        if (tracker := _listener.get()) and issubclass(kind, UserWarning | RuntimeWarning):
            tracker.log("warning", str(message))
        original(message, category, max(stacklevel, 1) + 1, *more, **options)

    warnings.warn = warn
