"""A worker freezes for good while it has the only copy of something that the others need."""

import collections
import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from distributed import SchedulerPlugin

from distrf import RandomForestClassifier
from distrf.cluster import dispatch, session, sharing
from distrf.cluster.runner import ClusterRunner
from tests.clusters import assert_nothing_is_left, wait_until
from tests.problems import table

X, Y = table(2_000)


@pytest.fixture
def cluster(processes, monkeypatch):
    monkeypatch.setattr(dispatch, "STRAGGLER_SECONDS", 0.3)
    monkeypatch.setattr(session, "SILENT_SECONDS", 1.0)
    processes.grow_to(2)
    with dask.config.set({"distrf.no-progress-timeout": "30s"}):
        yield processes


def freeze(cluster, name):
    os.kill(cluster.workers[name].pid, signal.SIGSTOP)


def freeze_the_first_given(cluster, prefix):
    """Returns a list for the name of the worker."""
    frozen = []

    class Freezer(SchedulerPlugin):
        def transition(self, key, start, finish, *arguments, **options):
            if finish == "processing" and key_split(key) == prefix and not frozen:
                frozen.append(cluster.scheduler.tasks[key].processing_on.name)
                freeze(cluster, frozen[0])

    cluster.scheduler.add_plugin(Freezer())
    return frozen


def assert_the_fit_is_unharmed(cluster, frozen, rows=X, **parameters):
    options = {"n_estimators": 30, "random_state": 0, "device": "cpu", "oob_score": True}
    model = RandomForestClassifier(client=cluster.client, **options, **parameters).fit(rows, Y)
    alone = RandomForestClassifier(**options, **parameters).fit(X, Y)
    assert model.forest_.fingerprint() == alone.forest_.fingerprint()
    np.testing.assert_array_equal(model.oob_decision_function_, alone.oob_decision_function_)
    (name,) = frozen
    cluster.kill(name)
    assert_nothing_is_left(cluster.client)


@pytest.mark.parametrize("task", ["plan", "forest"])
def test_the_plan_and_the_forest_reach_the_others(cluster, monkeypatch, task):
    monkeypatch.setattr(sharing, "SMALL_BYTES", 0)  # so that workers fetch them from each other
    assert_the_fit_is_unharmed(cluster, freeze_the_first_given(cluster, f"distrf-{task}"))


def test_pieces_that_the_client_sent_to_a_frozen_worker_are_sent_to_another(cluster):
    assert_the_fit_is_unharmed(cluster, freeze_the_first_given(cluster, "distrf-table"))


def test_pieces_on_their_way_to_a_frozen_worker_are_sent_to_another(cluster, monkeypatch):
    frozen, scatter = [], session.Session.scatter

    def freeze_first(self, value, worker):
        if not frozen:
            frozen.extend(name for name, own in cluster.addresses().items() if own == worker)
            freeze(cluster, frozen[0])
        return scatter(self, value, worker)

    monkeypatch.setattr(session.Session, "scatter", freeze_first)
    assert_the_fit_is_unharmed(cluster, frozen)


@pytest.mark.parametrize(("step", "row_groups"), [("grow", 1), ("out_of_bag", 3)])
def test_pieces_that_a_frozen_worker_binned_are_binned_again(
    cluster, monkeypatch, step, row_groups
):
    frozen, take_step = [], getattr(ClusterRunner, step)

    def freeze_a_holder_first(runner, *arguments):
        wait_until(lambda: cluster.client.amm.run_once() or not cluster.scheduler.replicated_tasks)
        holders = collections.Counter(
            worker.name
            for task in cluster.scheduler.tasks.copy().values()
            if any(own.prefix.name == "distrf-bin" for own in task.dependencies)
            for worker in task.who_has or ()
        )
        frozen.append(max(holders, key=holders.get))
        freeze(cluster, frozen[0])
        return take_step(runner, *arguments)

    monkeypatch.setattr(ClusterRunner, step, freeze_a_holder_first)
    rows = da.from_array(X, 250).map_blocks(np.copy)
    assert_the_fit_is_unharmed(cluster, frozen, rows, row_groups=row_groups)
