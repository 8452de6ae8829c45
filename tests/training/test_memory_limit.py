"""`max_memory`."""

import re

import dask.array as da
import pytest

from distrf import MemoryLimitError, RandomForestClassifier
from distrf.training import budget, passes
from tests.clusters import assert_nothing_is_left, in_background
from tests.gates import LONG_LIMIT
from tests.problems import fingerprint, table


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


@pytest.mark.parametrize("n_rows", [40, 30_000], ids=["whole", "in pieces"])
def test_too_small_a_limit_is_refused_before_binning_with_the_least_that_does(
    where, device, n_rows, monkeypatch
):
    X, y = table(n_rows, 40)
    options = {"n_estimators": 2, "random_state": 0, "max_depth": 3}
    model = RandomForestClassifier(**options, max_memory=1000, device=device, **where)
    with monkeypatch.context() as patched:
        patched.setattr(passes, "_prepare_all", None)
        with pytest.raises(
            MemoryLimitError, match=r"needs \d.*iB.*max_memory is 0.98 kiB"
        ) as refused:
            model.fit(X, y)
        least = int(re.search(r"Set max_memory=(\d+) or more", str(refused.value))[1])
        with pytest.raises(MemoryLimitError, match=f"Set max_memory={least} "):
            model.set_params(max_memory=least - 10).fit(X, y)
    assert peak(model.set_params(max_memory=least).fit(X, y)) <= least
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y, **options)


def test_a_fit_over_its_limit_costs_another_fit_nothing(processes, gate):
    """Each worker has a thread for the other fit's last tree, and one for this fit."""
    (X, y), client = table(3_000), processes.client
    processes.grow_to(2, n_threads=2)
    workers = client.nthreads()
    gate.close(at=7)
    with in_background(RandomForestClassifier(8, random_state=0, client=client).fit, X, y) as other:
        gate.wait()
        with pytest.raises(MemoryLimitError, match="Set max_memory="):
            RandomForestClassifier(2, max_memory=1000).fit(da.from_array(X, 900), y)
        gate.open()
    assert other.result(0).forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y)
    assert client.nthreads() == workers
    assert_nothing_is_left(client)


def test_a_forest_that_the_client_cannot_hold_fails_early_unless_time_may_cut_it_short(
    monkeypatch, gate
):
    X, y = table(5_000)
    monkeypatch.setattr(budget, "free_host_bytes", lambda: 200 << 20)
    with pytest.raises(
        MemoryLimitError, match=r"first \d+ trees, a forest of 100000.*min_samples_leaf"
    ):
        RandomForestClassifier(100_000, device="cpu").fit(X, y)
    with pytest.warns(UserWarning, match="max_time"), gate.ending_the_time(at=20):
        RandomForestClassifier(100_000, max_time=LONG_LIMIT, device="cpu").fit(X, y)
