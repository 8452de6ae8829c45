"""Nothing grows over many rounds of fit and predict, failed and cancelled ones included."""

import collections
import ctypes
import gc
import itertools
import sys
import threading
import warnings

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import futures_of

from distrf import MemoryLimitError, RandomForestClassifier, TimeLimitError
from distrf.engines import handle
from distrf.engines.rules import LoadedTable
from distrf.table.binned import Table
from tests.clusters import wait_until
from tests.problems import table

HOST_SLACK = 40 << 20  # for the allocator; a table leaked in each of 200 rounds would be 280 MB
COUNTED = (handle.Handle, Table, LoadedTable)  # which show a leak that is within that slack

# Rows, rounds to fill the pools, and rounds that are measured.
lengths = pytest.mark.parametrize(
    ("n_rows", "n_first", "n_rounds"),
    [(10_000, 5, 20), pytest.param(60_000, 20, 200, marks=pytest.mark.slow)],
)


@pytest.fixture(autouse=True)
def _hold_trees_after_forty(gate):
    gate.close(at=40)


def usage():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or what glibc keeps of freed forests would count
    found = {"host": psutil.Process().memory_info().rss, "threads": threading.active_count()}
    kinds = collections.Counter(map(type, gc.get_objects()))
    found |= {kind.__name__: kinds[kind] for kind in COUNTED}
    if "distrf.engines.cuda.engine" in sys.modules:
        cupy = sys.modules["cupy"]
        found["pools"] = cupy.get_default_memory_pool().total_bytes()
        found["pinned"] = cupy.get_default_pinned_memory_pool().n_free_blocks()
        found["streams"] = sum(isinstance(thing, cupy.cuda.Stream) for thing in gc.get_objects())
        found["device"] = device_bytes()
    return found


def device_bytes():
    """What the driver has given this process, whoever else uses the GPU."""
    import pynvml

    pynvml.nvmlInit()
    running = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    (own,) = (process for process in running if process.pid == psutil.Process().pid)
    return own.usedGpuMemory


def play(n_rounds, rows, y, device, kept):
    """`kept` collects errors, whose tracebacks must not hold a fit's memory.

    Forty trees are enough for predictions to use a GPU. A stopped fit may have fewer, and would
    then load the CPU engine in a round that depends on the clock, so it does not predict.
    """
    for turn in itertools.islice(
        itertools.cycle(["fit", "refuse", "fit", "stop", "fail"]), n_rounds
    ):
        model = RandomForestClassifier(40, max_depth=1, max_features=1, device=device)
        try:
            if turn == "refuse":
                model.set_params(max_memory=10_000)
            if turn == "stop":
                model.set_params(n_estimators=80, max_depth=None, max_time=0.2)
            if turn == "fail":
                model.set_params(class_weight=dict.fromkeys(range(3), 0))
            with warnings.catch_warnings(action="ignore"):
                model.fit(rows, y)
            if turn == "fit":
                np.asarray(model.predict(rows))
            assert turn == "fit" or (turn == "stop" and model.fit_report_.stopped_early)
        except (MemoryLimitError, TimeLimitError, ValueError) as error:
            assert turn != "fit"
            kept.append(error)


def assert_flat(before, after):
    assert after.pop("host") - before.pop("host") < HOST_SLACK
    for name in ("threads", "pinned"):  # pools that fill on demand, up to a bound
        assert after.pop(name, 0) - before.pop(name, 0) <= 16
    for name in ("pools", "device"):
        assert after.pop(name, 0) - before.pop(name, 0) <= 16 << 20
    assert after == before


@lengths
def test_a_process_leaks_nothing(device, n_rows, n_first, n_rounds):
    (X, y), kept = table(n_rows, 20), []
    play(n_first, X, y, device, kept)
    before = usage()
    play(n_rounds, X, y, device, kept)
    assert_flat(before, usage())


@lengths
def test_a_cluster_leaks_nothing(processes, device, n_rows, n_first, n_rounds):
    X, y = table(n_rows, 20)
    processes.grow_to(2)
    rows, kept = da.from_array(X, n_rows // 2).persist(), []

    def only_the_rows_are_left():
        return set(processes.scheduler.tasks.copy()) == {future.key for future in futures_of(rows)}

    def no_worker_has_a_table():  # they let go after the scheduler does
        found = processes.client.run(usage).values()
        return not any(own["Table"] or own["LoadedTable"] for own in found)

    def usage_after(n_played):
        play(n_played, rows, y, device, kept)
        wait_until(only_the_rows_are_left)
        wait_until(no_worker_has_a_table)
        return processes.client.run(usage)

    before, n_threads = usage_after(n_first), threading.active_count()
    after = usage_after(n_rounds)
    for address in before:
        assert_flat(before[address], after[address])
    assert threading.active_count() <= n_threads + 2
