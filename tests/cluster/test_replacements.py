"""Workers that a fit waits for, or asks for."""

import os
import time

import dask
import dask.array as da
import pytest
from distributed import Client, LocalCluster

from distrf import ClusterError, DeviceError, RandomForestClassifier
from distrf.cluster import demand, dispatch
from distrf.cluster.session import Session
from distrf.training import steps
from tests.broken_workers import break_growth
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.problems import fingerprint, table

X, Y = table(600)


def forest(client, n_trees=12):
    return RandomForestClassifier(n_trees, random_state=0, device="cpu", client=client)


def expected(n_trees=12):
    return fingerprint(RandomForestClassifier, X, Y, n_estimators=n_trees)


@pytest.fixture
def one_broken(processes):
    """Two workers, of which worker-1 fails when it is given a tree."""
    processes.grow_to(2)
    processes.client.run(break_growth, workers=[processes.addresses()["worker-1"]])
    return processes


def test_a_fit_that_has_only_a_faulty_worker_left_waits_for_a_replacement(one_broken, monkeypatch):
    wait, waits = Session.wait, []

    def replace_once_it_waits(session, errands, *unusable):
        if any(unusable) and not waits:
            waits.append(one_broken.start())
        wait(session, errands, *unusable)

    monkeypatch.setattr(Session, "wait", replace_once_it_waits)
    kill_the_healthy_worker_before_growth(one_broken, monkeypatch)
    with pytest.warns(UserWarning, match="left out.*ECC"):
        model = forest(one_broken.client).fit(X, Y)
    assert waits
    assert model.forest_.fingerprint() == expected()


def kill_the_healthy_worker_before_growth(processes, monkeypatch):
    run = dispatch.Dispatcher.run

    def kill_first(*arguments):
        if "worker-0" in processes.workers:
            processes.kill("worker-0")
        return run(*arguments)

    monkeypatch.setattr(dispatch.Dispatcher, "run", kill_first)


def test_if_no_replacement_comes_the_error_has_the_setting_and_the_fault(one_broken, monkeypatch):
    kill_the_healthy_worker_before_growth(one_broken, monkeypatch)
    with (
        dask.config.set({"distrf.no-workers-timeout": "0.5s"}),
        pytest.raises(ClusterError, match=r"no worker for this fit.*no-workers-timeout.*ECC"),
    ):
        forest(one_broken.client).fit(da.from_array(X, 200), Y)
    assert_nothing_is_left(one_broken.client)


def test_workers_that_were_all_faulty_are_not_waited_for(one_broken):
    one_broken.client.run(break_growth)
    with (
        dask.config.set({"distrf.no-workers-timeout": "1h", "distrf.no-progress-timeout": "30s"}),
        pytest.raises(DeviceError, match="ECC"),
    ):
        forest(one_broken.client).fit(X, Y)


@pytest.mark.usefixtures("quick_nannies")
def test_an_adaptive_cluster_grows_for_a_fit_and_shrinks_after_it(tmp_path, monkeypatch):
    """A second worker is allowed only once the first is growing, so nothing else asks for it."""
    monkeypatch.setattr(demand, "UPDATE_SECONDS", 0.2)
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "scheduler_kwargs": http}
    preload = f"from {__name__} import slow_trees; slow_trees({str(tmp_path)!r})"
    with (
        LocalCluster(n_workers=0, preload=[preload], **options) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with in_background(forest(client, 600).fit, X, Y) as fit:
            wait_until(lambda: os.listdir(tmp_path))
            cluster.adapt(minimum=1, maximum=2, interval="100ms")
        model = fit.result(0)
        assert model.forest_.fingerprint() == expected(600)
        assert sum(worker.trees > 0 for worker in model.fit_report_.workers) == 2
        wait_until(lambda: len(cluster.scheduler.workers) == 1)
        assert_nothing_is_left(client)


def test_lazy_input_asks_a_cluster_with_no_workers_for_one(processes):
    with in_background(forest(processes.client).fit, da.from_array(X, 200), Y) as fit:
        try:
            wait_until(lambda: processes.client.run_on_scheduler(wanted_workers), 20)
        finally:
            processes.start()
    assert fit.result(0).forest_.fingerprint() == expected()
    assert_nothing_is_left(processes.client)


def wanted_workers(dask_scheduler):
    return dask_scheduler.adaptive_target()


def slow_trees(folder):
    """On a worker: make trees slow until a second worker has one. Tasks stay short all the same."""
    grow = steps.grow

    def grow_slowly(engine, table, plan, trees, stop):
        os.makedirs(f"{folder}/{os.getpid()}", exist_ok=True)
        for _ in trees:
            time.sleep(0.1 if len(os.listdir(folder)) < 2 else 0.002)
        return grow(engine, table, plan, trees, stop)

    steps.grow = grow_slowly


@pytest.mark.parametrize("rows", [X, da.from_array(X, 200)], ids=["memory", "lazy"])
def test_a_worker_that_is_retired_mid_fit_changes_nothing(processes, gate, rows):
    processes.grow_to(2)
    gate.close()
    with in_background(forest(processes.client).fit, rows, Y) as fit:
        gate.wait(2)
        assert processes.client.retire_workers([processes.addresses()["worker-0"]])
        gate.open()
    assert fit.result(0).forest_.fingerprint() == expected()
    assert_nothing_is_left(processes.client)
