"""A table that is too large is refused before it is binned, with a `row_groups` that then works."""

import re

import dask.array as da
import numpy as np
import psutil
import pytest

from distrf import MemoryLimitError, RandomForestClassifier
from distrf.engines import arena
from distrf.host import WORKER_SHARE
from distrf.training import passes
from distrf.training.runner import LocalRunner
from tests.problems import table

weighted_or_not = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])


def weights_for(y, weighted):
    return 1.0 + np.arange(len(y)) % 3 if weighted else None


def advice(model, *data):
    with pytest.raises(MemoryLimitError, match=r"row_groups=\d+, which fits") as refused:
        model.fit(*data)
    return int(re.search(r"row_groups=(\d+)", str(refused.value))[1])


def peak(model):
    return max(worker.peak_bytes for worker in model.fit_report_.workers)


@pytest.fixture
def binned_here(monkeypatch):
    calls, make_pieces, bin_whole = [], LocalRunner.make_pieces, passes.bin_whole_table
    monkeypatch.setattr(LocalRunner, "make_pieces", lambda *a: calls.append(1) or make_pieces(*a))
    monkeypatch.setattr(passes, "bin_whole_table", lambda *a: calls.append(1) or bin_whole(*a))
    return calls


def binned_on(processes):
    return "distrf-bin" in processes.scheduler.task_prefixes


@weighted_or_not
def test_advice_works_at_the_very_byte_at_which_it_changes(where, binned_here, weighted):
    X, y = table(6_000, 20)
    data = X, y, weights_for(y, weighted)
    options = {"n_estimators": 8, "device": "cpu", "n_jobs": 1, "max_depth": 3}
    least = peak(RandomForestClassifier(row_groups=3, **options).fit(*data))
    for limit in (least, least - 1):
        binned_here.clear()
        model = RandomForestClassifier(max_memory=limit, **options, **where)
        n_groups = advice(model, *data)
        assert not binned_here
        assert n_groups == (3 if limit == least else 4)
        assert peak(model.set_params(row_groups=n_groups).fit(*data)) <= limit


def leave_room_for(n_bytes, dask_worker):
    used = psutil.Process().memory_info().rss
    dask_worker.memory_manager.memory_limit = int((used + n_bytes) / WORKER_SHARE)
    dask_worker.periodic_callbacks["memory_monitor"].stop()  # or it would pause the worker


def wide_rows(span, n_columns=500):
    """50 MB for each 100,000 rows once they are binned, and next to nothing until then."""
    return np.broadcast_to((span % 7).astype(np.uint8)[:, None], (len(span), n_columns))


@pytest.mark.parametrize(
    ("lazy", "weighted", "max_memory"),
    [(False, False, "70MB"), (False, True, None), (True, False, None), (True, True, "70MB")],
)
def test_advice_works_under_a_workers_limit(processes, binned_here, lazy, weighted, max_memory):
    """All groups' pieces are more than the worker has room for, and so must be spilled."""
    processes.grow_to(1, memory_limit="100GB")
    options = {"device": "cpu", "max_depth": 1, "max_features": 1, "client": processes.client}
    RandomForestClassifier(1, **options).fit(*table())  # loads the engine
    processes.client.run(leave_room_for, 70_000_000)
    X, y = wide_rows(np.arange(160_000)), np.arange(160_000) % 2
    if lazy:
        X = da.arange(len(y), chunks=20_000).map_blocks(
            wide_rows, new_axis=1, chunks=(20_000, 500), dtype=np.uint8
        )
    data, model = (X, y, weights_for(y, weighted)), RandomForestClassifier(24, **options)
    binned_here.clear()
    n_groups = advice(model.set_params(max_memory=max_memory), *data)
    assert not binned_here
    assert not binned_on(processes)
    assert model.set_params(row_groups=n_groups).fit(*data).forest_.n_trees == 24


def test_one_process_counts_the_pieces_of_all_groups_against_its_free_memory(
    monkeypatch, binned_here
):
    X, y = table(20_000, 100)
    monkeypatch.setattr(arena, "free_host_bytes", lambda _limit: X.size)
    for n_groups in (1, 10):
        with pytest.raises(MemoryLimitError, match="fewer rows or columns"):
            RandomForestClassifier(device="cpu", row_groups=n_groups).fit(X, y)
    assert not binned_here
