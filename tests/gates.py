"""Hold a fit at a known point, and end its time on demand, so that no test races an engine."""

import concurrent.futures
import contextlib
import functools
import os
import tempfile
import threading
import time
from pathlib import Path

import psutil

from distrf.cluster import worker_state
from distrf.training import steps
from tests.processes import wait_until

LONG_LIMIT = 999_999  # seconds: a `max_time` that only `run_out_of_time` ends
BUSY_SECONDS = 0.2  # of processor time, by which a process is past a tree's preparations


class Gate:
    """While it is closed, growth waits at it until the gate opens or the fit is stopped.

    Its state is in files, so one gate serves every process in which it is installed.
    """

    def __init__(self, folder):
        self._first_held, self._arrivals = Path(folder, "first-held"), Path(folder, "arrivals")
        self._arrivals.mkdir(exist_ok=True)

    def close(self, at=0):
        """Hold the trees numbered from `at`, in fits that start later.

        A worker returns a task's trees together, so some of the earlier ones may wait too.
        """
        for arrival in self._arrivals.iterdir():
            arrival.unlink()
        self._first_held.write_text(str(at))

    def open(self):
        self._first_held.unlink(missing_ok=True)

    def wait(self, n_processes=1):
        """Return the ids of the processes that have reached the gate, once there are this many."""

        def enough_have_reached_the_gate():
            ids = [int(arrival.name) for arrival in self._arrivals.iterdir()]
            return len(ids) >= n_processes and ids

        return wait_until(enough_have_reached_the_gate)

    def let_into_a_tree(self, n_processes=1):
        """Open the gate once it is reached, and wait until those that it held are hard at work."""
        held = [psutil.Process(pid) for pid in self.wait(n_processes)]
        before = {process: process.cpu_times().user for process in held}
        self.open()
        wait_until(lambda: all(p.cpu_times().user > before[p] + BUSY_SECONDS for p in held))

    @contextlib.contextmanager
    def ending_the_time(self, at, ready=lambda: True):
        """Close the gate, and end the time of the block's fit once it is there and `ready`."""
        self.close(at)
        with concurrent.futures.ThreadPoolExecutor(1) as watcher:
            ended = watcher.submit(lambda: self.wait() and wait_until(ready) and run_out_of_time())
            ended.add_done_callback(lambda _: ended.exception() and self.open())
            yield
        self.open()
        ended.result()

    @contextlib.contextmanager
    def installed(self):
        grow, steps.grow = steps.grow, functools.partial(self._grow, steps.grow)
        try:
            yield self
        finally:
            steps.grow = grow

    def _grow(self, grow, engine, table, plan, trees, stop):
        try:
            first_held = int(self._first_held.read_text())
        except FileNotFoundError:
            yield from grow(engine, table, plan, trees, stop)
            return
        if early := [tree for tree in trees if tree < first_held]:
            yield from grow(engine, table, plan, early, stop)
        if late := [tree for tree in trees if tree >= first_held]:
            (self._arrivals / str(os.getpid())).touch()
            while self._first_held.exists():
                stop.check()
                time.sleep(0.01)
            yield from grow(engine, table, plan, late, stop)


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="distrf-gate-")


def the_gate():
    """The gate that this process shares with the workers that it starts."""
    return Gate(_folder().name)


def give_a_task_one_tree():
    """In the process that drives a fit on a cluster, so that the gate holds no earlier tree."""
    worker_state.CLAIM_GROWTH = 1


def run_out_of_time():
    """End now the time of this process's one fit, or search, whose `max_time` is LONG_LIMIT."""
    timers = [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
    (timer,) = (timer for timer in timers if timer.interval == LONG_LIMIT)
    timer.function()
