"""Many small fits under seeded kills, joins and freezes: none may be wrong, hang or leak.

DISTRF_SOAK_FITS and DISTRF_SOAK_SEED set the long form's number of fits and its seed. Each run has
a cluster of its own, so several can run side by side.
"""

import asyncio
import collections
import contextlib
import functools
import os
import random
import signal
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import SchedulerPlugin, WorkerPlugin

from distrf import RandomForestClassifier
from distrf.cluster import dispatch, session, sharing
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.problems import table

N_FITS = int(os.environ.get("DISTRF_SOAK_FITS", "1000"))
SEED = int(os.environ.get("DISTRF_SOAK_SEED", "0"))
HANG_SECONDS = 100
FITS_BETWEEN_INSPECTIONS = 50  # of the workers. The scheduler is inspected after every fit
N_WORKERS = 2  # or one more, at the start of each fit

VALUES, Y = table(900)
FRAME = pd.DataFrame(VALUES).add_prefix("x")
INPUTS = {
    "memory": lambda: VALUES,
    "array": lambda: da.from_array(VALUES, 300).map_blocks(np.copy),
    "frame": lambda: dd.from_pandas(FRAME, 3),
    "persisted": lambda: da.from_array(VALUES, 300).map_blocks(np.copy).persist(),
}
READING = ("survey", "edges", "probe", "bin")
TRAINING = ("table", "grow", "out-of-bag")


def forest(client=None, **settings):
    return RandomForestClassifier(
        12, max_depth=6, max_samples=0.3, device="cpu", client=client, **settings
    )


def results(model):
    return model.forest_.fingerprint(), getattr(model, "oob_score_", None)


@functools.cache
def expected(is_frame, **settings):
    return results(forest(**settings).fit(FRAME if is_frame else VALUES, Y))


class Faults(SchedulerPlugin):
    """Strikes as the scheduler hands out a task of a chosen step, and so always during a fit.

    A "pause" lasts a moment, and a "freeze" until the fit has ended.
    """

    def __init__(self, processes, chance):
        self.counts = collections.Counter()
        self._processes, self._chance = processes, chance
        self._due, self._stopped, self._timers = [], [], []
        self._lock = threading.Lock()

    def plan(self, rows, oob_score):
        chance, due = self._chance, []
        steps = [*READING, *TRAINING] if rows != "memory" else ["probe", *TRAINING]
        steps = steps if oob_score else steps[:-1]
        for _ in range(chance.choice([1, 1, 2])):
            kind = chance.choice(["kill", "kill", "join", "pause", "pause", "freeze"])
            due.append((kind, chance.choice(steps), chance.random()))
        # A fit has to wait for a frozen worker that holds a partition or is given one to read,
        # which after a kill can happen at any step.
        kinds = [kind for kind, _, _ in due]
        rereads = rows == "persisted" or (rows != "memory" and "kill" in kinds)
        if kinds.count("freeze") == 1 and not rereads:
            training = [step for step in steps if step in TRAINING]
            due = [(kind, chance.choice(training), luck) for kind, _, luck in due]
        else:
            due = [("pause" if kind == "freeze" else kind, *rest) for kind, *rest in due]
        self._due = due
        return list(due)

    def transition(self, key, start, finish, *arguments, **options):
        with self._lock:
            for fault in list(self._due) if finish == "processing" else ():
                if key_split(key) == f"distrf-{fault[1]}":
                    self._due.remove(fault)
                    self._strike(fault[0], self._processes.scheduler.tasks[key], fault[2])

    def _strike(self, kind, task, luck):
        """Most often the victim is the worker that has been given the task."""
        processes = self._processes
        names = sorted(processes.workers.keys() & processes.addresses().keys())
        victim = task.processing_on.name if luck < 0.7 else names[int(luck * 1000) % len(names)]
        if victim not in processes.workers or processes.workers[victim] in self._stopped:
            return
        self.counts[kind] += 1
        if kind == "kill":
            processes.kill(victim)
        elif kind != "join":
            process = processes.workers[victim]
            self._stopped.append(process)
            send(process, signal.SIGSTOP)
            if kind == "pause":
                self._timers.append(threading.Timer(0.3 * luck, send, (process, signal.SIGCONT)))
                self._timers[-1].start()
        if kind == "join" or not set(processes.workers.values()).difference(self._stopped):
            processes.start()

    def end(self):
        with self._lock:
            self._due = []
            for timer in self._timers:
                timer.cancel()
                timer.join()
            for process in self._stopped:
                send(process, signal.SIGCONT)
            self._stopped, self._timers = [], []


class ShortConnections(WorkerPlugin):
    """By default a worker that fetches from one just killed may go on trying for 30 seconds."""

    def setup(self, worker):
        dask.config.set({"distributed.comm.timeouts.connect": "4s"})


def send(process, signal_number):
    with contextlib.suppress(ProcessLookupError):
        if process.exitcode is None:
            os.kill(process.pid, signal_number)


def left_over(processes):
    """Return the scheduler's tasks, and the client's futures and unfinished errands."""

    async def find():
        errands = [task for task in asyncio.all_tasks() if "_settle" in repr(task.get_coro())]
        return [*processes.scheduler.tasks.copy().values(), *processes.client.futures, *errands]

    return processes.client.sync(find)


def fit_once(processes, faults, chance, number):
    rows = chance.choice(sorted(INPUTS))
    settings = {
        "random_state": chance.randrange(20),
        "oob_score": chance.random() < 0.5,
        "row_groups": chance.choice([1, 1, 3]),
    }
    sharing.SMALL_BYTES = chance.choice([0, 1 << 20])
    case = f"fit {number}: {rows}, {settings}, {faults.plan(rows, settings['oob_score'])}"
    with in_background(forest(processes.client, **settings).fit, INPUTS[rows](), Y) as fit:
        try:
            model = fit.result(HANG_SECONDS)
        except BaseException as error:
            error.add_note(case)
            raise
        finally:
            faults.end()
    assert results(model) == expected(rows == "frame", **settings), case
    return case


@pytest.mark.parametrize(
    ("n_fits", "seed"),
    [(10, 0), pytest.param(N_FITS, SEED, marks=[pytest.mark.soak, pytest.mark.timeout(0)])],
    ids=["short", "long"],
)
def test_no_fit_is_wrong_hangs_or_leaks(processes, monkeypatch, n_fits, seed):
    monkeypatch.setattr(dispatch, "STRAGGLER_SECONDS", 0.2)
    monkeypatch.setattr(session, "SILENT_SECONDS", 1.0)
    monkeypatch.setattr(sharing, "SMALL_BYTES", sharing.SMALL_BYTES)  # each fit sets it
    chance, client = random.Random(seed), processes.client
    faults, started = Faults(processes, chance), time.monotonic()
    processes.scheduler.add_plugin(faults)
    client.register_plugin(ShortConnections())
    n_threads = None
    for number in range(1, n_fits + 1):
        for name in list(processes.workers)[N_WORKERS + 1 :]:
            processes.kill(name)
        processes.grow_to(N_WORKERS)
        with dask.config.set({"distrf.no-workers-timeout": HANG_SECONDS}):
            case = fit_once(processes, faults, chance, number)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not left_over(processes), 30)
        assert not left_over(processes), case
        if number % FITS_BETWEEN_INSPECTIONS == 0 or number == n_fits:
            processes.grow_to(N_WORKERS)
            assert_nothing_is_left(client)
            n_threads = n_threads or threading.active_count()
            assert threading.active_count() <= n_threads + 2, case
    assert faults.counts.total() >= n_fits * 0.9
    seconds = time.monotonic() - started
    print(f"\n{n_fits} fits, seed {seed}, {seconds:.0f} s: {dict(sorted(faults.counts.items()))}")
