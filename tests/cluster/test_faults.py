"""Workers die, freeze, fail and join; the forest stays the same and the fit never hangs."""

import os
import random
import signal
import time

import dask
import dask.array as da
import pytest

from distrf import ClusterError, DeviceError, RandomForestClassifier
from distrf.cluster import dispatch
from distrf.cluster.runner import ClusterRunner
from distrf.cluster.session import Call
from distrf.engines import devices
from distrf.engines.cpu.engine import CpuEngine
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.problems import fingerprint, table

X, Y = table(20_000)


def slowly(block):
    time.sleep(0.05)
    return block


def lazy_rows():
    return da.from_array(X, 2_500).map_blocks(slowly, meta=X[:0])


def forest(n_trees=60, **parameters):
    return RandomForestClassifier(n_trees, **{"random_state": 0, "device": "cpu"} | parameters)


def expected(n_trees=60, **parameters):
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
    assert sum(worker.trees for worker in model.fit_report_.workers) == 60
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


def test_scattered_pieces_are_sent_again_when_their_worker_dies(processes):
    processes.grow_to(1)
    with in_background(forest(200, client=processes.client).fit, X, Y) as fit:
        processes.kill(wait_until(lambda: processes.running("distrf-grow")))
        processes.start()
    assert fit.result(0).forest_.fingerprint() == expected(200)


def test_a_worker_that_joins_mid_fit_grows_trees(processes):
    processes.grow_to(1)
    with in_background(forest(600).fit, lazy_rows(), Y) as fit:
        wait_until(lambda: processes.running("distrf-grow"))
        late = processes.start()
    grown = {worker.address: worker.trees for worker in fit.result(0).fit_report_.workers}
    assert grown[processes.addresses()[late]] > 0
    assert fit.result().forest_.fingerprint() == expected(600)


def test_a_frozen_workers_trees_are_grown_by_another(processes, monkeypatch):
    """The other idles for a while first, and Dask drops its copies of what the frozen one has."""
    monkeypatch.setattr(dispatch, "STRAGGLER_SECONDS", 8.0)
    processes.grow_to(2)
    with in_background(forest(100).fit, lazy_rows(), Y) as fit:
        wait_until(lambda: len(processes.all_running("distrf-grow")) == 2)
        os.kill(processes.workers["worker-0"].pid, signal.SIGSTOP)
    assert fit.result(0).forest_.fingerprint() == expected(100)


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
        with in_background(forest(5_000).fit, lazy_rows(), Y) as fit:
            if step:
                processes.kill(wait_until(lambda: processes.running(f"distrf-{step}")))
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
        dask.config.set({"distrf.no-progress-timeout": "2s"}),
        in_background(forest().fit, lazy_rows(), Y) as fit,
    ):
        pass
    with pytest.raises(ClusterError, match="no-progress-timeout"):
        fit.result(0)


def test_a_scheduler_that_goes_away_fails_the_fit(processes):
    processes.grow_to(1)
    with in_background(forest(50_000).fit, lazy_rows(), Y) as fit:
        wait_until(lambda: processes.running("distrf-grow"))
        processes.cluster.close()
    with pytest.raises(ClusterError):
        fit.result(0)


def test_input_that_was_scattered_and_lost_is_named(processes):
    processes.grow_to(1)
    rows = da.from_delayed(processes.client.scatter(X), X.shape, X.dtype)
    with in_background(forest(5_000).fit, rows, Y) as fit:
        processes.kill(wait_until(lambda: processes.running("distrf-grow")))
        processes.start()
    with pytest.raises(ClusterError, match="scattered"):
        fit.result(0)


def break_growth():
    """Run on a worker: make its engine fail as a broken GPU's does."""

    def fail(*arguments):
        raise DeviceError("The GPU failed: uncorrectable ECC error")

    CpuEngine.grow = fail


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


def show_a_broken_gpu():
    devices.count_gpus, devices.gpu_problem = lambda: 1, lambda: "CuPy cannot be imported."


def test_auto_warns_of_a_workers_unusable_gpu(processes):
    processes.grow_to(1)
    processes.client.run(show_a_broken_gpu)
    with pytest.warns(
        UserWarning, match="Worker tcp.* has a GPU, but trains on the CPU because CuPy"
    ):
        forest(2, device="auto").fit(lazy_rows(), Y)


def test_workers_of_several_threads_share_one_table(processes):
    processes.grow_to(1, n_threads=3)
    assert forest(n_jobs=2).fit(lazy_rows(), Y).forest_.fingerprint() == expected()
    assert_nothing_is_left(processes.client)


def test_fifty_fits_survive_random_kills_and_joins(processes):
    chance, n_kills, n_joins = random.Random(0), 0, 0
    for seed in range(50):
        processes.grow_to(max(2, len(processes.workers)))
        options = {"random_state": seed, "row_groups": chance.choice([1, 1, 3])}
        rows = chance.choice([X, da.from_array(X, 3_000)])
        with in_background(forest(20, client=processes.client, **options).fit, rows, Y) as fit:
            for _ in range(2):
                time.sleep(chance.uniform(0, 0.3))
                under_way = not fit.done()
                if len(processes.workers) < 4 and (
                    len(processes.workers) == 1 or chance.random() < 0.5
                ):
                    processes.start()
                    n_joins += under_way
                else:
                    processes.kill(chance.choice(sorted(processes.workers)))
                    n_kills += under_way
        assert fit.result(0).forest_.fingerprint() == expected(20, **options), seed
    assert min(n_kills, n_joins) >= 10
    assert_nothing_is_left(processes.client)
