"""The signal that cancels a fit, or ends it at its time limit."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator

import numpy as np

from distrf.errors import FitCancelledError

# Seconds. A longer limit is none, and would overflow a timer, which on Windows holds 49 days.
LONGEST_WAIT = min(1e9, threading.TIMEOUT_MAX)


class Stop:
    """A signal that engines poll. `flag` is memory that compiled code can read without the GIL."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.uint8)
        self._lock = threading.Lock()
        self._children: set[Stop] = set()
        self._deadline = math.inf

    @property
    def is_set(self) -> bool:
        return bool(self.flag[0])

    def set(self) -> None:
        with self._lock:
            self.flag[0] = 1
            for child in self._children:
                child.set()

    def check(self) -> None:
        if self.is_set:
            raise FitCancelledError("The fit was cancelled.")

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @contextlib.contextmanager
    def after(self, seconds: float | None) -> Iterator[threading.Event]:
        """Set the signal if the block outlasts `seconds`, and clear it again when the block ends.

        Yields an event that tells whether the time ran out.
        """
        expired = threading.Event()
        if seconds is None or seconds > LONGEST_WAIT:
            yield expired
            return

        def expire() -> None:
            expired.set()
            self.set()

        timer = threading.Timer(seconds, expire)
        self._deadline = time.monotonic() + seconds
        timer.start()
        try:
            yield expired
        finally:
            timer.cancel()
            timer.join()
            self._deadline = math.inf
            if expired.is_set():
                self.flag[0] = 0

    @contextlib.contextmanager
    def child(self) -> Iterator[Stop]:
        """Yield a signal that follows this one, and that can also be set by itself."""
        child = Stop()
        with self._lock:
            child.flag[0] = self.flag[0]
            self._children.add(child)
        try:
            yield child
        finally:
            with self._lock:
                self._children.remove(child)
