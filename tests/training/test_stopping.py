"""`max_time` and Ctrl-C."""

import math
import os
import signal
import time

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client

from distrf import RandomForestClassifier, RandomForestRegressor, TimeLimitError
from distrf.training.driver import Fit
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.gates import LONG_LIMIT, run_out_of_time
from tests.problems import endless_table, fingerprint, table
from tests.processes import forked


@pytest.mark.parametrize("row_groups", [1, 4])
def test_max_time_returns_the_first_trees(where, row_groups, device, gate, monkeypatch):
    def grow(fit, plan):
        fits.append(fit)
        unwatched(fit, plan)

    def has_the_first_trees():
        return all(tree in fits[0].trees for tree in range(row_groups))

    fits, unwatched = [], Fit._grow
    monkeypatch.setattr(Fit, "_grow", grow)
    X, y = table(2_000)
    options = {"random_state": 0, "row_groups": row_groups, "max_depth": 6, "device": device}
    model = RandomForestClassifier(
        1_000, max_time=LONG_LIMIT, oob_score=device == "cpu", **options, **where
    )
    message = rf"max_time={LONG_LIMIT} ran out, so the forest has \d+ of its 1000 "
    with pytest.warns(UserWarning, match=message), gate.ending_the_time(200, has_the_first_trees):
        model.fit(X, y)
    n_trees = model.forest_.n_trees
    assert model.fit_report_.stopped_early
    assert sum(worker.trees for worker in model.fit_report_.workers) == n_trees >= row_groups
    assert model.forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, y, n_estimators=n_trees, **options
    )


@pytest.mark.parametrize("max_time", [1e6, 1e300, math.inf, 10**400], ids=lambda n: str(n)[:8])
def test_a_huge_time_limit_is_no_limit(where, max_time):
    model = RandomForestClassifier(4, max_time=max_time, max_memory=10**30, **where).fit(*table())
    assert (model.forest_.n_trees, model.fit_report_.stopped_early) == (4, False)


def test_a_limit_runs_out_by_itself(where, gate):
    gate.close()
    with pytest.raises(TimeLimitError, match=r"max_time=0\.5 ran out"):
        RandomForestClassifier(3, max_time=0.5, **where).fit(*table())
    if where["client"]:
        assert_nothing_is_left(where["client"])


def test_a_limit_stops_the_middle_of_a_tree(where, gate):
    model = RandomForestRegressor(1, max_time=LONG_LIMIT, device="cpu", **where)
    gate.close()
    with in_background(model.fit, *endless_table()) as fit:
        gate.let_into_a_tree()
        run_out_of_time()
        with pytest.raises(TimeLimitError, match='"grow", before a tree'):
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


def test_stopping_one_fit_does_not_touch_another_threads(gate):
    X, y = table()
    gate.close()
    with in_background(fingerprint, RandomForestClassifier, X, y) as other:
        gate.wait()
        with pytest.raises(TimeLimitError):
            RandomForestClassifier(max_time=0.1, device="cpu").fit(X, y)
        assert not other.done()
        gate.open()
    assert other.result(0) == fingerprint(RandomForestClassifier, X, y)


def fit_until_interrupted(gate, address, interrupted):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = RandomForestRegressor(3, client=address and Client(address), device="cpu", n_jobs=1)
    try:
        with gate.installed():
            model.fit(*endless_table())
    except KeyboardInterrupt:
        interrupted.touch()
        signal.pause()  # stays connected, and keeps the traceback


def test_ctrl_c_stops_the_middle_of_a_tree(gate, tmp_path):
    gate.close()
    with forked(fit_until_interrupted, gate, None, tmp_path / "interrupted") as process:
        gate.let_into_a_tree()
        os.kill(process.pid, signal.SIGINT)
        wait_until((tmp_path / "interrupted").exists, 10)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_workers_stop_when_their_client_is_interrupted_or_killed(
    client, gate, tmp_path, signal_number
):
    gate.close()
    address = client.scheduler.address
    with forked(fit_until_interrupted, gate, address, tmp_path / "interrupted") as process:
        gate.let_into_a_tree(3)
        os.kill(process.pid, signal_number)
        assert_nothing_is_left(client, seconds=10)
