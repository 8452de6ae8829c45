"""A table that fits no worker is spread over them, and faults change nothing but the time."""

import os
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest

from distrf import MemoryLimitError, RandomForestClassifier
from distrf.cluster import dispatch, session
from distrf.cluster.spreading import choice
from distrf.cluster.spreading.spread import Spread
from distrf.host import WORKER_SHARE
from tests.clusters import assert_nothing_is_left
from tests.problems import fingerprint, table
from tests.streaming import LIMIT, N_FEATURES, N_ROWS, after_trees, held, peak

FOREST = {"n_estimators": 3, "random_state": 0, "max_depth": 8, "device": "cpu"}
X, Y = table(N_ROWS, N_FEATURES, 2)
lazy_or_not = pytest.mark.parametrize("lazy", [True, False], ids=["lazy", "in memory"])


def fit(client, lazy, X=X, y=Y, **more):
    """Fit, and check the forest against that of one process with ample memory."""
    model = RandomForestClassifier(**FOREST | {"max_memory": LIMIT} | more, client=client)
    model.fit(da.from_array(X, (len(X) // 11, -1)) if lazy else X, y)
    own = {name: more.get(name, value) for name, value in FOREST.items() if name != "device"}
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y, **own)
    return model


def rows_held(model):
    return [worker.rows for worker in model.fit_report_.workers]


def files_of(dask_worker):
    return [str(path) for path in Path(dask_worker.local_directory).rglob("distrf-pieces-*")]


@lazy_or_not
def test_each_worker_holds_a_share_and_nothing_is_left(client, lazy, capsys):
    model = fit(client, lazy, verbose=1)
    assert sum(rows_held(model)) == N_ROWS > max(rows_held(model))
    assert "disk" in held(model)
    assert peak(model) <= LIMIT
    assert capsys.readouterr().err.count("The table is spread over ") == 1
    assert_nothing_is_left(client)
    assert not any(client.run(files_of).values())


def test_workers_that_hold_it_all_say_so(client):
    model = fit(client, lazy=True, max_memory=None)
    assert held(model) == {"device"}
    assert max(rows_held(model)) == N_ROWS


def test_a_sorted_table_whose_rounds_fall_on_one_worker_gives_the_same_forest(client):
    order = np.argsort(X[:, 0])
    fit(client, True, X[order] + X[order, :1] * 9, X[order, 0] * 9 % 2 > 1)


def test_a_large_table_is_spread_where_that_is_faster_than_copying_it(client, monkeypatch):
    monkeypatch.setattr(choice, "LEAST_BYTES", X.size)
    assert held(fit(client, True, max_memory=None, n_estimators=2, max_depth=3)) == {"host"}
    assert held(fit(client, True, max_memory=None, n_estimators=9, max_depth=3)) == {"device"}


@pytest.mark.parametrize(
    ("task", "lazy"),
    [
        ("share", True),
        ("bin", True),
        ("hold", False),
        ("count", True),
        ("gather", False),
        ("finish", True),
    ],
)
def test_a_worker_that_dies_in_any_task_is_made_up_for(processes, task, lazy):
    processes.grow_to(3)
    killed = processes.kill_the_first_given(f"distrf-{task}")
    fit(processes.client, lazy)
    assert killed
    assert_nothing_is_left(processes.client)


@lazy_or_not
def test_a_worker_that_joins_takes_over_from_all_that_began(processes, lazy, monkeypatch):
    def replace_the_workers(_table):
        first = list(processes.workers)
        processes.grow_to(3)
        for name in first:
            processes.kill(name)

    processes.grow_to(2)
    after_trees(1, replace_the_workers, monkeypatch)
    assert rows_held(fit(processes.client, lazy))[-1] == N_ROWS


def test_a_worker_that_joins_finishes_subtrees_without_a_share(processes, monkeypatch):
    processes.grow_to(1)
    after_trees(1, lambda _: processes.grow_to(2), monkeypatch)
    _, late = fit(processes.client, True, n_estimators=5).fit_report_.workers
    assert late.rows == 0 < late.peak_bytes


def test_a_frozen_workers_rows_are_binned_again(processes, monkeypatch):
    monkeypatch.setattr(dispatch, "STRAGGLER_SECONDS", 0.5)
    monkeypatch.setattr(session, "SILENT_SECONDS", 2.0)
    processes.grow_to(2)
    frozen = processes.workers["worker-0"].pid
    after_trees(1, lambda _: os.kill(frozen, signal.SIGSTOP), monkeypatch)
    assert N_ROWS in rows_held(fit(processes.client, True))


def test_a_fit_that_is_interrupted_leaves_nothing(client, monkeypatch):
    def interrupt(*_):
        assert any(client.run(files_of).values())
        raise KeyboardInterrupt

    monkeypatch.setattr(Spread, "_results", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(client, lazy=True)
    assert_nothing_is_left(client)
    assert not any(client.run(files_of).values())


def leave_room_for(n_bytes, dask_worker):
    used = psutil.Process().memory_info().rss
    dask_worker.memory_manager.memory_limit = int((used + n_bytes) / WORKER_SHARE)


def test_a_table_over_the_workers_own_limit_needs_no_parameter(processes):
    processes.grow_to(2)
    fit(processes.client, lazy=False)  # loads the kernels
    processes.client.run(leave_room_for, 60_000_000)
    wide = np.broadcast_to((np.arange(160_000) % 7).astype(np.uint8)[:, None], (160_000, 500))
    model = fit(processes.client, False, wide, wide[:, 0] > 2, max_memory=None, n_estimators=1)
    assert held(model) == {"disk"}
    assert peak(model) < 60_000_000


def break_the_disk(dask_worker):
    dask_worker.local_directory = os.devnull


def test_a_worker_with_no_disk_is_left_out_and_none_with_a_disk_is_an_error(processes):
    processes.grow_to(2)
    client, address = processes.client, processes.addresses()["worker-0"]
    client.run(break_the_disk, workers=[address])
    with pytest.warns(UserWarning, match=f"Worker {address} was left out.*cannot be written"):
        assert rows_held(fit(client, lazy=True)) == [N_ROWS]
    client.run(break_the_disk)
    with pytest.raises(MemoryLimitError, match="temporary-directory"):
        fit(client, lazy=True)
    assert_nothing_is_left(client)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_cpu_and_gpu_workers_share_a_table(processes, device):
    processes.start(environment={"CUDA_VISIBLE_DEVICES": ""})
    processes.grow_to(2)
    model = fit(processes.client, lazy=False, device=device)
    devices = {worker.device[:4] for worker in model.fit_report_.workers if worker.rows}
    assert devices == ({"cpu", "cuda"} if device == "auto" else {"cuda"})
