"""The scheduler knows every fit, and runs jobs whose client has gone."""

import json
import os
import re
import time
from pathlib import Path
from signal import SIGSTOP

import dask
import pytest
from distributed import Client

import distrf
from distrf.service.jobs import Jobs
from distrf.training import steps
from tests.clusters import assert_nothing_is_left, in_background, wait_until
from tests.commands import call
from tests.gates import LONG_LIMIT, give_a_task_one_tree, run_out_of_time
from tests.processes import forked
from tests.service.metrics import metrics_of
from tests.service.rows import X, Y, expected

HELD = 10  # trees, in a fit that waits at the gate
TRAIN = "train rows.parquet --target label --output {} --n-estimators {}"


@pytest.fixture
def detach(run, jobs):
    return lambda n_trees, more="", output="model": run(
        f"{TRAIN.format(output, n_trees)} --detach {more}"
    ).strip()


def test_a_detached_job_is_listed_watched_and_fetched(run, detach, processes, monkeypatch):
    job = detach(20, "--name nightly --holdout 0.1")
    assert re.fullmatch("[0-9a-f]{10}", job)
    assert "holdout       accuracy" in run("jobs watch nightly")
    (listed,) = run.json("jobs list")
    assert listed == run.json(f"jobs watch {job}")
    assert (listed["id"], listed["state"], listed["trees"]) == (job, "finished", 20)
    assert (listed["devices"], listed["workers"][0]["trees"]) == (["cpu"], 20)
    assert listed["peak_bytes"] == distrf.load("model").fit_report_.workers[0].peak_bytes
    assert re.search(f"{job} +nightly +finished +20/20 +1 +cpu", run("jobs list"))
    assert run.json(f"jobs fetch {job} --output copy")["id"] == job
    assert Path("copy").read_bytes() == Path("model").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["copy", "model", "rows.parquet"]
    assert_nothing_is_left(processes.client)


def test_fetch_refuses_a_model_that_a_later_job_has_overwritten(run, detach):
    first = detach(2)
    run(f"jobs watch {first}")
    run(f"jobs watch {detach(3)}")
    assert "has been overwritten" in run.fails(f"jobs fetch {first} --output copy")
    assert not Path("copy").exists()


def test_watch_exits_with_a_code_for_each_outcome(run, detach, jobs, processes, gate):
    assert "Grew 2 trees" in run(f"jobs watch {detach(2)}")
    processes.client.run(give_a_task_one_tree)
    gate.close(at=HELD - 1)
    stopped = detach(HELD, f"--max-time {LONG_LIMIT}")
    wait_until(lambda: jobs.find(stopped).trees > HELD // 2)
    processes.client.run(run_out_of_time)
    run.fails(f"jobs watch {stopped}", code=3)
    assert "stopped early" in run.out
    failed = detach(2, "--drop nothing")
    run.fails(f"jobs watch {failed}", code=4)
    assert "no column 'nothing'" in run.err
    assert "no column 'nothing'" in run.fails(f"jobs fetch {failed} --output copy")
    cancelled = detach(HELD)
    assert run.json(f"jobs cancel {cancelled}")["state"] == "cancelled"
    run.fails(f"jobs watch {cancelled}", code=5)
    run.fails("jobs watch nobody --json", code=6)
    assert json.loads(run.out)["state"] == "unknown"


def test_a_name_that_is_still_running_attaches_to_its_job(run, detach, jobs, gate, monkeypatch):
    gate.close()
    job = detach(HELD, "--name nightly")
    assert detach(2, "--name nightly") == job
    follow = Jobs.follow

    def cancel_and_follow(service, *arguments):
        service.cancel(job)
        return follow(service, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Jobs, "follow", cancel_and_follow)
        said = run.fails(f"{TRAIN.format('other', 2)} --name nightly", code=5)
    assert f"still running as job {job}" in said
    assert detach(2, "--name nightly") != job


@pytest.mark.parametrize("ending", ["kill", "close"])
def test_a_job_resumes_from_its_checkpoint_when_its_driver_dies(
    run, detach, jobs, processes, gate, ending
):
    processes.client.run(give_a_task_one_tree)
    gate.close(at=HELD - 1)
    job = detach(HELD)
    wait_until(lambda: any(Path("model.checkpoint").glob("*/*.shard")))
    if ending == "close":
        processes.client.run(
            lambda dask_worker: dask_worker.loop.call_later(0.1, dask_worker.close) and None
        )
    else:
        processes.kill("worker-0")
    wait_until(lambda: jobs.find(job).state == "queued")
    gate.open()
    processes.start()
    ended = run.json(f"jobs watch {job}")
    assert (ended["attempts"], ended["summary"]["fingerprint"]) == (2, expected(HELD))
    assert sum(worker["trees"] for worker in ended["workers"]) < HELD
    assert not Path("model.checkpoint").exists()


def test_a_job_that_keeps_losing_its_worker_fails(run, detach, jobs, processes, gate):
    gate.close()
    processes.scheduler.allowed_failures = 0
    job = detach(HELD)
    gate.wait()
    processes.kill("worker-0")
    run.fails(f"jobs watch {job}", code=4)
    assert "lost its worker" in run.err


def test_a_job_that_is_cancelled_while_its_driver_is_frozen_ends_with_it(
    run, detach, jobs, processes, gate
):
    gate.close()
    job = detach(HELD)
    gate.wait()
    os.kill(processes.workers["worker-0"].pid, SIGSTOP)
    jobs.cancel(job)
    processes.kill("worker-0")
    run.fails(f"jobs watch {job}", code=5)
    assert_nothing_is_left(processes.client)


def test_a_job_waits_for_a_worker_and_can_be_cancelled_meanwhile(run, detach, jobs, processes):
    processes.kill("worker-0")
    wait_until(lambda: not processes.addresses())
    unwanted, wanted = detach(2, output="unwanted"), detach(2)
    assert "no workers" in run.err
    assert "cancelled" in run(f"jobs cancel {unwanted}")
    processes.start()
    assert expected(2) in run(f"jobs watch {wanted}")
    assert_nothing_is_left(processes.client)
    assert not Path("unwanted").exists()


def slow_growth_down():
    """Run on a worker: a tree takes a hundredth of a second more, and is a task of its own."""
    grow = steps.grow

    def slowly(engine, table, plan, trees, stop):
        time.sleep(0.01 * len(trees))
        return grow(engine, table, plan, trees, stop)

    steps.grow = slowly
    give_a_task_one_tree()


def test_two_jobs_both_make_progress_on_one_thread(detach, jobs, processes):
    processes.client.run(slow_growth_down)
    both = [detach(10_000, output=output) for output in "ab"]
    for _ in range(6):
        before = {job: jobs.find(job).trees for job in both}
        wait_until(lambda: all(jobs.find(job).trees > before[job] for job in both))  # noqa: B023
    for job in both:
        jobs.cancel(job)
    assert_nothing_is_left(processes.client)


def test_cancelling_another_clients_fit_raises_there(run, jobs, processes, gate):
    gate.close(at=HELD - 1)
    with Client(processes.address) as other:
        model = distrf.RandomForestClassifier(HELD, client=other)
        with in_background(model.fit, X, Y) as fit:
            (job,) = wait_until(lambda: [job for job in jobs.all() if job.trees])
            assert "cancelled" in run(f"jobs cancel {job.id}")
        with pytest.raises(distrf.FitCancelledError):
            fit.result(0)
        assert_nothing_is_left(other)
        assert model.set_params(n_estimators=2).fit(X, Y).forest_.n_trees == 2
    assert [job.state for job in jobs.all()] == ["cancelled", "finished"]


def test_a_fit_whose_client_is_killed_is_known_to_have_failed(jobs, processes, gate):
    gate.close()
    with forked(call, f"{TRAIN.format('model', HELD)} --scheduler {processes.address}"):
        gate.wait()
        wait_until(jobs.all)
    assert wait_until(lambda: jobs.all()[0].error) == "Its client went away."


def test_the_history_is_bounded_and_the_metrics_are_not(processes):
    processes.grow_to(1)
    with dask.config.set({"distrf.job-history": 2}):
        jobs = processes.jobs()
    for n_trees in (1, 2, 3):
        model = distrf.RandomForestClassifier(n_trees, client=processes.client).fit(X, Y)
    with pytest.raises(ValueError, match="missing value"):
        model.fit(X, X.a)
    assert [(job.state, job.trees) for job in jobs.all()] == [("finished", 3), ("failed", 0)]
    assert "ValueError: Input y contains a missing value" in jobs.all()[1].error
    found = metrics_of(processes)
    assert found["distrf_fits", "running"] == 0
    assert found["distrf_fits_ended_total", "finished"] == 3
    assert found["distrf_fits_ended_total", "failed"] == 1
    assert found["distrf_trees_grown_total", None] == 6
    assert found["distrf_fit_peak_bytes", None] == model.fit_report_.workers[0].peak_bytes


def test_tasks_have_readable_names(run, detach, processes):
    run(f"jobs watch {detach(2, '--holdout 0.2 --oob-score --where a>0')}")
    names = set(processes.scheduler.task_prefixes)
    assert {"distrf-job", "distrf-survey", "distrf-grow", "distrf-score"} <= names
    assert [name for name in names if not re.fullmatch("distrf(-[a-z]+)+", name)] == []


def test_credentials_in_a_url_never_reach_the_scheduler(run, jobs):
    said = run.fails("train ftp://me:hunter2@127.0.0.1/rows.csv --target y --output model --detach")
    assert "ftp://***@127.0.0.1/rows.csv holds credentials" in said
    assert jobs.all() == []
