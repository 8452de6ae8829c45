"""`max_memory`, `max_time` and cancelling."""

import math
import re
import signal
import subprocess
import sys
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from distrf import MemoryLimitError, RandomForestClassifier, RandomForestRegressor, TimeLimitError
from distrf.training import budget
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.paths import ROOT
from tests.problems import fingerprint, table


@pytest.fixture(params=["here", "cluster"])
def where(request):
    return {"client": request.getfixturevalue("client") if request.param == "cluster" else None}


def peak(model):
    return max(worker.peak_bytes for worker in model.fit_report_.workers)


def test_a_tight_limit_grows_fewer_trees_at_once_and_the_same_forest(device):
    X, y = table(400_000)
    model = RandomForestClassifier(
        24, random_state=0, max_depth=10, n_jobs=4, n_streams=4, device=device
    )
    unlimited, unlimited_peak = model.fit(X, y).forest_.fingerprint(), peak(model)
    model.set_params(max_memory=unlimited_peak // 2).fit(X, y)
    assert 0 < peak(model) <= unlimited_peak // 2
    assert model.forest_.fingerprint() == unlimited


def test_threads_of_one_worker_share_its_limit(processes):
    X, y = table(100_000)
    processes.grow_to(1, n_threads=4)
    one_tree = peak(RandomForestClassifier(1, device="cpu").fit(X, y))
    model = RandomForestClassifier(
        16, max_memory=1.5 * one_tree, client=processes.client, device="cpu"
    )
    assert peak(model.fit(X, y)) <= 1.5 * one_tree


def test_a_table_that_does_not_fit_names_the_row_groups_that_do(where):
    X, y = table(100_000, 40)
    model = RandomForestClassifier(12, max_memory="3MB", device="cpu", **where)
    with pytest.raises(
        MemoryLimitError, match=r"needs \d.*MiB.*max_memory is 2\.86 MiB"
    ) as refused:
        model.fit(X, y)
    fitting = int(re.search(r"row_groups=(\d+)", str(refused.value))[1])
    with pytest.raises(MemoryLimitError):
        model.set_params(row_groups=fitting - 1).fit(X, y)
    assert peak(model.set_params(row_groups=fitting).fit(X, y)) <= 3e6


def test_a_fit_over_its_limit_costs_another_fit_nothing(client):
    X, y = table(30_000)
    workers = client.nthreads()
    with (
        in_background(RandomForestClassifier(90, random_state=0, client=client).fit, X, y) as other,
        pytest.raises(MemoryLimitError, match="fewer rows or columns"),
    ):
        RandomForestClassifier(2, max_memory=1000).fit(da.from_array(X, 9_000), y)
    assert other.result(0).forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, y, n_estimators=90
    )
    assert client.nthreads() == workers
    assert_nothing_is_left(client)


def test_a_table_over_the_workers_own_limit_is_refused_before_it_is_sent(processes):
    processes.grow_to(1, memory_limit="900MB")
    X = np.broadcast_to(np.arange(400, dtype=np.uint8), (1_200_000, 400))
    with pytest.raises(MemoryLimitError, match="row_groups="):
        RandomForestClassifier(client=processes.client, device="cpu").fit(X, np.arange(len(X)) % 2)
    assert processes.workers["worker-0"].is_alive()


def test_a_forest_that_the_client_cannot_hold_fails_early_unless_time_may_cut_it_short(monkeypatch):
    X, y = table(5_000)
    monkeypatch.setattr(budget, "free_host_bytes", lambda: 200 << 20)
    with pytest.raises(
        MemoryLimitError, match=r"first \d+ trees, a forest of 100000.*min_samples_leaf"
    ):
        RandomForestClassifier(100_000, device="cpu").fit(X, y)
    with pytest.warns(UserWarning, match="max_time"):
        RandomForestClassifier(100_000, max_time=0.5, device="cpu").fit(X, y)


@pytest.mark.parametrize("row_groups", [1, 4])
def test_max_time_returns_the_first_trees(where, row_groups, device):
    X, y = table(20_000)
    options = {"random_state": 0, "row_groups": row_groups, "max_depth": 6, "device": device}
    RandomForestClassifier(9, **options, **where).fit(X, y)  # compiles
    with pytest.warns(
        UserWarning, match=r"max_time=3 ran out, so the forest has \d+ of its 1000000"
    ):
        model = RandomForestClassifier(
            1_000_000, max_time=3, oob_score=device == "cpu", **options, **where
        ).fit(X, y)
    n_trees = model.forest_.n_trees
    assert model.fit_report_.stopped_early
    assert sum(worker.trees for worker in model.fit_report_.workers) == n_trees >= row_groups
    assert model.forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, y, n_estimators=n_trees, **options
    )


@pytest.mark.parametrize("max_time", [1e6, 1e300, math.inf, 10**400])
def test_a_huge_time_limit_is_no_limit(where, max_time):
    model = RandomForestClassifier(4, max_time=max_time, max_memory=10**30, **where).fit(*table())
    assert (model.forest_.n_trees, model.fit_report_.stopped_early) == (4, False)


def endless_table(n_rows=40_000):
    """One tree takes many minutes: alternating targets make each split peel off a few rows."""
    rng = np.random.default_rng(0)
    X = np.zeros((n_rows, 2_000), np.uint8)
    X[np.arange(n_rows), rng.integers(0, 2_000, n_rows)] = 1
    return X, rng.random(n_rows)


def test_a_limit_stops_the_middle_of_a_tree(where):
    RandomForestRegressor(3, device="cpu", **where).fit(*table(n_classes=0))
    with (
        in_background(
            RandomForestRegressor(3, max_time=4, device="cpu", **where).fit, *endless_table()
        ) as fit,
        pytest.raises(TimeLimitError, match='"grow", before a tree'),
    ):
        fit.result(30)
    if where["client"]:
        assert_nothing_is_left(where["client"], seconds=10)


def test_a_limit_can_run_out_before_growth():
    X, y = table()
    slow = da.from_array(X, 20).map_blocks(lambda block: time.sleep(0.1) or block, meta=X[:0])
    with pytest.raises(TimeLimitError, match='"survey"'):
        RandomForestClassifier(max_time=0.2).fit(slow, y)


def test_a_limit_stops_the_counting_of_a_frames_rows():
    (X, y), reads = table(), []
    frame = dd.from_pandas(pd.DataFrame(X), 50)
    slow = frame.map_partitions(
        lambda part: reads.append(time.sleep(0.1)) or part, meta=frame._meta
    )
    with pytest.raises(TimeLimitError):
        RandomForestClassifier(max_time=0.2).fit(slow, y)
    assert len(reads) < 50


def test_stopping_one_fit_does_not_touch_another_threads():
    X, y = table(30_000)
    with in_background(
        RandomForestClassifier(150, random_state=0, device="cpu").fit, X, y
    ) as other:
        with pytest.raises(TimeLimitError):
            RandomForestClassifier(max_time=1e-4, device="cpu").fit(X, y)
        assert not other.done()
    assert other.result(0).forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, y, n_estimators=150
    )


CLIENT = """
import sys, distributed, distrf
from distrf.engines.cpu import builder
from tests.training.test_limits import endless_table

grow_tree = builder.grow_tree
grow_tree.compile()
builder.grow_tree = lambda *arguments: print("growing", flush=True) or grow_tree(*arguments)
client = distributed.Client(sys.argv[1]) if sys.argv[1:] else None
try:
    distrf.RandomForestRegressor(3, client=client, device="cpu", n_jobs=1).fit(*endless_table())
except KeyboardInterrupt:
    print("interrupted", flush=True)
    input()  # stays connected, and keeps the traceback
"""


@pytest.fixture
def start_client():
    started = []

    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        restore_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        started.append(
            subprocess.Popen(
                [sys.executable, "-c", restore_ctrl_c + CLIENT, *arguments], cwd=ROOT, **pipes
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_ctrl_c_stops_the_middle_of_a_tree(start_client):
    process = start_client()
    assert process.stdout.readline() == "growing\n"
    process.send_signal(signal.SIGINT)
    with in_background(process.stdout.readline) as line:
        assert line.result(10) == "interrupted\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_workers_stop_when_their_client_is_interrupted_or_killed(
    client, start_client, signal_number
):
    process = start_client(client.scheduler.address)

    def growing():
        keys = client.run(lambda dask_worker: [task.key for task in dask_worker.state.executing])
        return all("distrf-grow" in str(own) for own in keys.values())

    wait_until(growing)
    process.send_signal(signal_number)
    assert_nothing_is_left(client, seconds=10)
