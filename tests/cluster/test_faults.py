"""Workers die, freeze, fail and join; the forest stays the same and the fit never hangs."""

import os
import random
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest

from distrf import ClusterError, DeviceError, RandomForestClassifier
from distrf.cluster import dispatch
from distrf.cluster.runner import ClusterRunner
from distrf.cluster.session import Call
from tests.broken_workers import (
    OTHER_VERSION,
    break_growth,
    change_the_forest_version,
    show_a_broken_gpu,
)
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.problems import fingerprint, table

X, Y = table(2_000)
N_TREES = 12


def lazy_rows():
    return da.from_array(X, 500).map_blocks(np.copy)


def forest(n_trees=N_TREES, **parameters):
    return RandomForestClassifier(n_trees, **{"random_state": 0, "device": "cpu"} | parameters)


def expected(n_trees=N_TREES, **parameters):
    return fingerprint(RandomForestClassifier, X, Y, n_estimators=n_trees, **parameters)


@pytest.mark.parametrize(
    ("rows", "step"),
    [("lazy", step) for step in ("survey", "edges", "bin", "probe", "table", "grow", "out-of-bag")]
    + [("memory", step) for step in ("table", "grow")],
)
def test_a_worker_killed_at_any_step_changes_nothing(processes, rows, step):
    processes.grow_to(3)
    model = forest(client=processes.client, oob_score=True)
    killed = processes.kill_the_first_given(f"distrf-{step}")
    model.fit(lazy_rows() if rows == "lazy" else X, Y)
    assert killed
    alone = forest(oob_score=True).fit(X, Y)
    assert model.forest_.fingerprint() == alone.forest_.fingerprint()
    assert model.oob_score_ == alone.oob_score_
    assert sum(worker.trees for worker in model.fit_report_.workers) == N_TREES
    assert_nothing_is_left(processes.client)


@pytest.mark.parametrize("moment", ["grow", "checksums"], ids=["before growth", "just after"])
@pytest.mark.parametrize("rows", ["lazy", "memory"])
def test_every_worker_may_be_replaced_around_growth(processes, monkeypatch, moment, rows):
    processes.grow_to(2)
    step = getattr(ClusterRunner, moment)

    def replace_workers_first(*arguments):
        for name in list(processes.workers):
            processes.kill(name)
        processes.start()
        return step(*arguments)

    monkeypatch.setattr(ClusterRunner, moment, replace_workers_first)
    model = forest(client=processes.client).fit(lazy_rows() if rows == "lazy" else X, Y)
    assert model.forest_.fingerprint() == expected()


def test_scattered_pieces_are_sent_again_when_their_worker_dies(processes, gate):
    processes.grow_to(1)
    gate.close(at=5)
    with in_background(forest(client=processes.client).fit, X, Y) as fit:
        gate.wait()
        processes.kill("worker-0")
        gate.open()
        processes.start()
    assert fit.result(0).forest_.fingerprint() == expected()


def test_a_worker_that_joins_mid_fit_grows_trees(processes, gate):
    processes.grow_to(1)
    gate.close()
    with in_background(forest().fit, lazy_rows(), Y) as fit:
        gate.wait()
        late = processes.start()
        gate.wait(2)
        gate.open()
    grown = {worker.address: worker.trees for worker in fit.result(0).fit_report_.workers}
    assert grown[processes.addresses()[late]] > 0
    assert fit.result().forest_.fingerprint() == expected()


def test_a_frozen_workers_trees_are_grown_by_another(processes, gate, monkeypatch):
    """The other idles first, and Dask drops its copies of what the frozen one has."""
    monkeypatch.setattr(dispatch, "STRAGGLER_SECONDS", 2.0)
    processes.grow_to(2)
    drop_spare_copies = processes.client.amm.run_once  # as Dask does every two seconds
    gate.close()
    with in_background(forest().fit, lazy_rows(), Y) as fit:
        gate.wait(2)
        os.kill(processes.workers["worker-0"].pid, signal.SIGSTOP)
        gate.open()
        wait_until(lambda: drop_spare_copies() or fit.done(), every=0.1)
    assert fit.result(0).forest_.fingerprint() == expected()


def test_a_result_is_not_held_up_by_one_on_a_frozen_worker(processes):
    processes.grow_to(2)
    client = processes.client
    futures = [client.submit(abs, -number, workers=[f"worker-{number}"]) for number in (0, 1)]
    client.gather(futures)
    os.kill(processes.workers["worker-0"].pid, signal.SIGSTOP)
    client.loop.add_callback(time.sleep, 0.5)  # so that both are asked for in the same turn
    frozen, healthy = map(Call, futures)
    wait_until(healthy.done, 20)
    assert (healthy.result(), frozen.done()) == (1, False)


@pytest.mark.parametrize("step", [None, "survey", "grow"], ids=str)
def test_with_every_worker_gone_the_fit_fails_and_the_client_stays_usable(processes, step):
    with dask.config.set({"distrf.no-workers-timeout": "1s"}):
        processes.grow_to(1 if step else 0)
        killed = processes.kill_the_first_given(f"distrf-{step}")
        with in_background(forest().fit, lazy_rows(), Y) as fit:
            pass
    assert killed == (["worker-0"] if step else [])
    for name in killed:
        processes.kill(name)
    with pytest.raises(
        ClusterError, match=r"no worker for this fit in 1\.00 s.*no-workers-timeout"
    ):
        fit.result(0)
    processes.grow_to(1)
    assert forest().fit(lazy_rows(), Y).forest_.fingerprint() == expected()
    assert_nothing_is_left(processes.client)


def test_a_cluster_that_makes_no_progress_fails_the_fit(processes):
    processes.grow_to(1)
    os.kill(processes.workers["worker-0"].pid, signal.SIGSTOP)
    with (
        dask.config.set({"distrf.no-progress-timeout": "0.5s"}),
        in_background(forest().fit, lazy_rows(), Y) as fit,
    ):
        pass
    with pytest.raises(ClusterError, match="no-progress-timeout"):
        fit.result(0)


def test_a_scheduler_that_goes_away_fails_the_fit(processes, gate):
    processes.grow_to(1)
    gate.close()
    with in_background(forest().fit, lazy_rows(), Y) as fit:
        gate.wait()
        processes.cluster.close()
    with pytest.raises(ClusterError):
        fit.result(0)


def test_input_that_was_scattered_and_lost_is_named(processes, gate):
    processes.grow_to(1)
    rows = da.from_delayed(processes.client.scatter(X), X.shape, X.dtype)
    gate.close()
    with in_background(forest().fit, rows, Y) as fit:
        gate.wait()
        processes.kill("worker-0")
        gate.open()
        processes.start()
    with pytest.raises(ClusterError, match="scattered"):
        fit.result(0)


def test_a_worker_whose_device_fails_is_left_out_with_a_warning(processes):
    processes.grow_to(2)
    broken = processes.addresses()["worker-1"]
    processes.client.run(break_growth, workers=[broken])
    with pytest.warns(UserWarning, match=f"{broken} was left out.*ECC"):
        model = forest().fit(lazy_rows(), Y)
    assert model.forest_.fingerprint() == expected()
    processes.client.run(break_growth)
    with pytest.raises(DeviceError, match="ECC"):
        forest().fit(lazy_rows(), Y)
    assert_nothing_is_left(processes.client)


def test_auto_warns_of_a_workers_unusable_gpu(processes):
    processes.grow_to(1)
    processes.client.run(show_a_broken_gpu)
    with pytest.warns(
        UserWarning, match="Worker tcp.* has a GPU, but trains on the CPU because CuPy"
    ):
        forest(2, device="auto").fit(lazy_rows(), Y)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_fit_refuses_a_worker_that_could_grow_other_trees(processes, lazy):
    processes.grow_to(1)
    processes.client.run(change_the_forest_version)
    message = f"Worker tcp.*forest version {OTHER_VERSION}.*other trees"
    with pytest.raises(ClusterError, match=message):
        RandomForestClassifier(client=processes.client).fit(da.from_array(X) if lazy else X, Y)


def test_workers_of_several_threads_share_one_table(processes):
    processes.grow_to(1, n_threads=3)
    assert forest(n_jobs=2).fit(lazy_rows(), Y).forest_.fingerprint() == expected()
    assert_nothing_is_left(processes.client)


@pytest.mark.parametrize("n_fits", [5, pytest.param(50, marks=pytest.mark.slow)])
def test_fits_survive_random_kills_and_joins(processes, gate, n_fits):
    """The gate holds each fit's last tree, so that every kill and join meets a fit under way."""
    chance, n_kills, n_joins = random.Random(0), 0, 0
    for seed in range(n_fits):
        processes.grow_to(max(2, len(processes.workers)))
        options = {"random_state": seed, "row_groups": chance.choice([1, 1, 3])}
        rows = chance.choice([X, da.from_array(X, 300)])
        gate.close(at=19)
        with in_background(forest(20, client=processes.client, **options).fit, rows, Y) as fit:
            for _ in range(2):
                time.sleep(chance.uniform(0, 0.3))
                assert not fit.done(), fit.exception()
                if len(processes.workers) < 4 and (
                    len(processes.workers) == 1 or chance.random() < 0.5
                ):
                    processes.start()
                    n_joins += 1
                else:
                    processes.kill(chance.choice(sorted(processes.workers)))
                    n_kills += 1
            gate.open()
        assert fit.result(0).forest_.fingerprint() == expected(20, **options), seed
    assert min(n_kills, n_joins) >= n_fits // 5
    assert_nothing_is_left(processes.client)
