"""A search on a cluster."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from distrf import FitCancelledError, tune
from distrf.service.jobs import Jobs
from distrf.service.plugin import JobsPlugin
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.problems import table
from tests.tuning.searches import (
    HELD,
    SPACE,
    TABLE_CHANGES,
    TOO_LARGE,
    WEIGHTS,
    X,
    Y,
    assert_is_a_plain_fit,
    forest,
    in_turn,
    outcome,
)


def lazy(rows, n_partitions=3):
    return da.from_array(rows, (-(-len(rows) // n_partitions), -1))


def on_workers(dask_worker):
    """Return the keys of a worker's tables, and how many forests it holds."""
    from distrf.cluster import plugin

    held = [value for value in dask_worker.data.values() if isinstance(value, tuple)]
    return set(plugin.sites), len({own[1].token for own in held if hasattr(own[1], "token")})


@pytest.mark.parametrize("rows", [lazy, np.asarray], ids=["lazy", "memory"])
def test_a_cluster_scores_each_change_of_table_as_one_process_does(client, device, rows):
    space, given = in_turn(TABLE_CHANGES), {"scoring": "neg_log_loss", "sample_weight": WEIGHTS}
    model = forest(client=client, device=device)
    best, found = tune(model, rows(X), Y, space, validation=(rows(HELD[0]), HELD[1]), **given)
    _, expected = tune(forest(), X, Y, space, validation=HELD, **given)
    pd.testing.assert_frame_equal(outcome(found), outcome(expected))
    assert_is_a_plain_fit(best, weights=WEIGHTS)
    assert_nothing_is_left(client)


def test_a_seeded_search_reads_and_loads_once_and_is_that_of_one_process(client, tmp_path):
    def read(block):
        with open(tmp_path / "reads", "a") as file:
            file.write("x")
        return block

    def space(trial):
        seen.append(client.run(on_workers))
        return {name: trial.suggest_float(name, 0.2, 1) for name in ("max_features", "max_samples")}

    seen, rows = [], lazy(X).map_blocks(read, meta=X[:0])
    _, found = tune(forest(), rows, Y, space, n_trials=12)
    assert (tmp_path / "reads").read_text() == "x" * rows.npartitions
    for address in seen[0]:
        assert len(set().union(*(own[address][0] for own in seen))) == 1
        assert max(own[address][1] for own in seen) <= 2
    pd.testing.assert_frame_equal(
        outcome(found), outcome(tune(forest(), X, Y, space, n_trials=12)[1])
    )


def test_trials_over_max_memory_are_marked_on_a_cluster(client, device):
    best, found = tune(forest(device=device), lazy(X), Y, TOO_LARGE, max_memory="20MB")
    assert sorted(found.state) == ["finished"] * 2 + ["over max_memory"] * 2
    _, expected = tune(forest(), X, Y, TOO_LARGE, max_memory="20MB")
    pd.testing.assert_frame_equal(outcome(found), outcome(expected))
    assert_is_a_plain_fit(best)
    assert_nothing_is_left(client)


def test_workers_that_refuse_one_trial_take_the_next(client):
    (rows, y), model = table(20_000, 6, 40), forest(n_estimators=3, max_depth=2, n_jobs=1)
    sizes = zip((None, 100, 20_000, 90), (6, 1, 6, 1), strict=True)
    space = in_turn([{"max_samples": n, "max_features": features} for n, features in sizes])
    limit = int(tune(model, rows, y, space)[1].peak_bytes[1] * 1.2)
    _, trials = tune(model, lazy(rows), y, space, max_memory=limit)
    assert trials.state.tolist() == ["over max_memory", "finished"] * 2
    assert trials.peak_bytes[1::2].between(rows.size, limit).all()


def test_a_cancelled_trial_on_a_workers_other_threads_does_not_touch_the_next(processes):
    processes.grow_to(1, n_threads=3)
    sizes = zip([1_000_000, 9] * 2, [0.9, 0.3, 0.5, 0.7], strict=True)
    space = in_turn([{"n_estimators": n, "max_samples": share} for n, share in sizes])
    _, found = tune(forest(client=processes.client), X, Y, space, max_memory="20MB")
    _, expected = tune(forest(), X, Y, space, max_memory="20MB")
    assert found.state.tolist() == ["over max_memory", "finished"] * 2
    pd.testing.assert_frame_equal(outcome(found), outcome(expected))
    assert_nothing_is_left(processes.client)


@pytest.mark.parametrize("rows", [lazy, np.asarray], ids=["lazy", "memory"])
def test_a_search_outlives_its_workers(processes, rows):
    def space(trial):
        if trial.number == 1:
            killed.append(processes.kill_the_first_given("distrf-reuse"))
        if trial.number == 2:
            for name in list(processes.workers):
                processes.kill(name)
            processes.start()
        return settings[trial.number]

    killed, settings = [], [{"max_samples": share} for share in (0.3, 0.5, 0.7, 0.9)]
    processes.grow_to(2)
    model, held = forest(client=processes.client), (rows(HELD[0]), HELD[1])
    _, found = tune(model, rows(X), Y, space, n_trials=4, validation=held)
    assert killed[0]
    _, expected = tune(forest(), X, Y, in_turn(settings), validation=HELD)
    assert found.score.tolist() == expected.score.tolist()


def test_a_search_is_one_job_that_can_be_cancelled(processes, gate):
    processes.grow_to(1)
    client = processes.client
    client.register_plugin(JobsPlugin())
    jobs, model = Jobs(client), forest(client=client)

    tune(model, X, Y, SPACE, n_trials=3)
    (job,) = jobs.all()
    assert (job.state, job.trees) == ("finished", 36)

    space = in_turn([{"max_depth": 1}, {"n_estimators": 13, "max_depth": 1}])
    gate.close(at=12)
    with in_background(tune, model, X, Y, space) as search:
        wait_until(lambda: jobs.all()[-1].step == "trial 1: grow")
        jobs.cancel(jobs.all()[-1].id)
        with pytest.raises(FitCancelledError):
            search.result(60)
    assert [job.state for job in jobs.all()] == ["finished", "cancelled"]
    assert_nothing_is_left(client)


def test_an_interrupt_leaves_nothing_on_the_cluster(client):
    def space(trial):
        if trial.number == 1:
            raise KeyboardInterrupt
        return {"max_depth": 2}

    with pytest.raises(KeyboardInterrupt):
        tune(forest(), lazy(X), Y, space, validation=(lazy(X), Y))
    assert_nothing_is_left(client)
