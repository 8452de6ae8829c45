"""Handles are built where they are used, cached for each thread, and never sent anywhere."""

import copy
import gc
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import pytest
from distributed import SchedulerPlugin

import distrf
from distrf import DeviceError, Handle, RandomForestClassifier, get_handle
from distrf.engines import devices, handle
from distrf.engines.stop import Stop
from tests.problems import table


def test_a_thread_has_one_handle_for_a_device_and_width(device):
    assert get_handle(device, 2) is get_handle(device, 2) is not get_handle(device, 3)
    assert len(get_handle(device, 3).streams) == (3 if device == "cuda" else 0)


def test_two_threads_get_two_handles(device):
    with ThreadPoolExecutor(1) as other:
        theirs = other.submit(get_handle, device, 2).result()
        assert other.submit(get_handle, device, 2).result() is theirs is not get_handle(device, 2)


@pytest.mark.parametrize("send", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_handle_refuses_to_be_pickled(device, send):
    with pytest.raises(TypeError, match="Send n_streams"):
        send(get_handle(device, 1))


def test_the_least_recently_used_is_evicted_and_still_works(monkeypatch, device):
    monkeypatch.setattr(handle, "CACHED_HANDLES", 2)
    first, second = get_handle(device, 1), get_handle(device, 2)
    assert get_handle(device, 1) is first
    get_handle(device, 3)
    assert get_handle(device, 1) is first
    assert get_handle(device, 2) is not second
    assert second.map(lambda lane, item: item * 2, range(5)) == [0, 2, 4, 6, 8]
    gone = weakref.ref(second)
    del second
    gc.collect()
    assert gone() is None


def test_the_handle_of_an_ended_thread_is_dropped():
    with ThreadPoolExecutor(1) as other:
        theirs = weakref.ref(other.submit(get_handle, "cpu", 1).result())
    get_handle("cpu", 1)
    assert theirs() is None


def test_work_runs_on_all_lanes_at_once_and_comes_back_in_order(device):
    meeting = threading.Barrier(3, timeout=30)

    def meet(lane, item, stop):
        meeting.wait()
        return item, lane

    items, lanes = zip(*get_handle(device, 3).deal(meet, range(3), Stop()), strict=True)
    assert (items, sorted(lanes)) == ((0, 1, 2), [0, 1, 2])


def handles_here():
    return {id(cached) for cached in handle._cache.values()}


class Recorder(SchedulerPlugin):
    name = "recorder"

    def __init__(self):
        self.sent = {}

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *arguments, **options):
        if finish == "processing":
            import cloudpickle

            self.sent[key] = cloudpickle.dumps(self.scheduler.tasks[key].run_spec)


def test_tasks_carry_settings_and_no_handle(client):
    X, y = table()
    client.register_plugin(Recorder())
    RandomForestClassifier(6, n_streams=3).fit(da.from_array(X, 200), da.from_array(y, 200))
    sent = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["recorder"].sent)
    client.unregister_scheduler_plugin("recorder")
    growing = [task for key, task in sent.items() if "distrf-grow" in str(key)]
    assert len(growing) >= 3
    assert all(b"n_streams" in task for task in growing)
    assert not any(Handle.__module__.encode() in task for task in sent.values())


def test_workers_build_their_handles_and_a_second_fit_builds_none(client):
    X, y = table()
    client.run(lambda: handle._cache.clear())
    model, lazy = RandomForestClassifier(6, device="cpu"), da.from_array(X, 200)
    model.fit(lazy, y)
    built = client.run(handles_here)
    assert [len(ids) for ids in built.values()] == [1, 1, 1]
    model.fit(lazy, y)
    assert client.run(handles_here) == built


def test_importing_touches_no_gpu_and_compiles_nothing():
    script = (
        "import sys, distrf; print(sorted({'numba', 'distrf.engines.cuda'} & set(sys.modules)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
        == "[]\n"
    )


@pytest.fixture
def broken_gpu(monkeypatch):
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "gpu_problem", lambda: "the driver is too old.")


def test_cuda_without_a_usable_gpu_gives_the_cause(broken_gpu):
    with pytest.raises(DeviceError, match="the driver is too old"):
        RandomForestClassifier(device="cuda").fit(*table())


def test_auto_warns_of_a_gpu_that_it_cannot_use(broken_gpu):
    with pytest.warns(UserWarning, match="has a GPU, but trains on the CPU because the driver"):
        model = RandomForestClassifier(2).fit(*table())
    assert model.fit_report_.workers[0].device == "cpu"


@pytest.mark.skipif(devices.count_gpus() > 0, reason="this host has a GPU")
@pytest.mark.filterwarnings("error")
def test_with_no_gpu_auto_is_quiet_and_cuda_is_refused(client):
    for where in (None, client):
        report = RandomForestClassifier(3, client=where).fit(*table()).fit_report_
        assert {worker.device for worker in report.workers} == {"cpu"}
        with pytest.raises(distrf.DeviceError, match="no driver shows one"):
            RandomForestClassifier(3, client=where, device="cuda").fit(*table())
