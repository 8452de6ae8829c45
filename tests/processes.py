"""Processes that start at once, since they are forked from one that has loaded everything."""

import contextlib
import importlib
import multiprocessing
import multiprocessing.forkserver
import time

from tests.paths import ROOT

# By default each idle worker and scheduler spends several per cent of a core on watching itself.
QUIET_DASK = {
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "60s",
    "distributed.worker.profile.enabled": False,
}

_PRELOADED = "tests.preloaded"
_CONTEXT = multiprocessing.get_context("forkserver")


def start_fork_server():
    """Start it if it is not running, without waiting for it. It keeps this environment."""
    _CONTEXT.set_forkserver_preload([_PRELOADED])
    with contextlib.chdir(ROOT):  # where it finds `tests`
        multiprocessing.forkserver.ensure_running()


def fork(function, *arguments):
    """Call a module's function in a new process, and return that process."""
    start_fork_server()
    process = _CONTEXT.Process(target=_call, args=(function, *arguments), daemon=True)
    process.start()
    return process


def _call(function, *arguments):
    importlib.import_module(_PRELOADED)  # to raise the ImportError that the server would hide
    function(*arguments)


@contextlib.contextmanager
def forked(function, *arguments):
    """As `fork`, for a process that is killed when the block ends."""
    process = fork(function, *arguments)
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_until(condition, seconds=60, every=0.01):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition.__name__} never held"
        time.sleep(every)
    return found
