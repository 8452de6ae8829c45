"""A child that is forked while another thread is anywhere in a fit can fit too."""

import multiprocessing
import os
import sys
import threading
import types

import numba
import numpy as np
import pytest

from distrf import RandomForestClassifier
from distrf.engines import cpu
from distrf.engines.cpu.compiling import Kernel
from distrf.table.bins import Bins
from tests.problems import table

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this host cannot fork")


def fit():
    model = RandomForestClassifier(2, device="cpu", n_jobs=2, random_state=0)
    return model.fit(*table()).forest_.fingerprint()


def double(number):
    return 2 * number


@pytest.fixture
def fork():
    """`fork.during(work)` runs `work` in a thread, and forks once that is in `fork.pause`."""
    expected, parent = fit(), os.getpid()
    paused, forking = threading.Event(), threading.Event()
    os.register_at_fork(before=lambda: paused.is_set() and forking.set())

    def pause():
        if os.getpid() == parent and not paused.is_set():
            paused.set()
            forking.wait()

    def work_and_fit(work):
        work()
        assert fit() == expected

    def during(work):
        """Return the exit code of a child that does the same work and then fits."""
        thread = threading.Thread(target=work)
        child = multiprocessing.get_context("fork").Process(target=work_and_fit, args=(work,))
        thread.start()
        assert paused.wait(60)
        child.start()
        thread.join()
        child.join(60)
        code = child.exitcode
        child.kill()
        return code

    return types.SimpleNamespace(pause=pause, during=during)


def test_a_fork_while_a_cached_attribute_is_computed(fork):
    class Counts(np.ndarray):
        def max(self):
            fork.pause()
            return 1

    bounds, counts = np.zeros((1, 256)), np.ones(1, np.int32).view(Counts)
    assert fork.during(lambda: Bins(bounds, bounds, counts).edges) == 0


def test_a_fork_while_a_kernel_is_compiled(fork, monkeypatch, tmp_path):
    """The thread holds the kernel's lock, Numba's and the cache's."""
    monkeypatch.setenv("DISTRF_CACHE_DIR", str(tmp_path))
    add_overload = numba.core.dispatcher.Dispatcher.add_overload
    monkeypatch.setattr(
        numba.core.dispatcher.Dispatcher,
        "add_overload",
        lambda *arguments: fork.pause() or add_overload(*arguments),
    )
    assert fork.during(Kernel(double, ((numba.int64,),)).compile) == 0


def test_a_fork_while_the_engine_is_imported(fork, monkeypatch):
    loader = type(cpu.engine.__loader__)
    exec_module = loader.exec_module
    monkeypatch.setattr(loader, "exec_module", lambda *own: fork.pause() or exec_module(*own))
    monkeypatch.delitem(sys.modules, "distrf.engines.cpu.engine")
    monkeypatch.delattr(cpu, "engine")
    assert fork.during(fit) == 0
