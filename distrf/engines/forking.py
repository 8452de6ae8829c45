"""Keep a forked child from inheriting a lock that another thread holds.

Importing an engine and compiling or loading a kernel take locks that no child could release or
repair: Python's on a module, Numba's, LLVM's, and the cache's on a file. So a fork waits for them.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import threading
from collections.abc import Callable, Iterator

# These take locks of their own before a fork, which the threads that we wait for may need. Hooks
# run in the reverse of the order registered, so ours waits first if they are imported first.
for _name in ("concurrent.futures.thread", "filelock", "logging"):
    importlib.import_module(_name)

_changed = threading.Condition()
_busy_threads: list[int] = []


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """Make a fork in another thread wait until this block ends. Blocks may overlap and nest."""
    thread = threading.get_ident()
    with _changed:
        _busy_threads.append(thread)
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(thread)
            _changed.notify_all()


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, which Windows lacks because it cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def _wait_for_other_threads() -> None:
    _changed.acquire()  # until the fork is done, so that no block begins meanwhile
    _changed.wait_for(lambda: set(_busy_threads) <= {threading.get_ident()})


def _renew_lock() -> None:
    global _changed
    _changed = threading.Condition()


at_fork(
    before=_wait_for_other_threads,
    after_in_parent=lambda: _changed.release(),
    after_in_child=_renew_lock,
)
