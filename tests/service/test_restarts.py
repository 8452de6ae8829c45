"""Jobs outlive their scheduler, if it has a state folder."""

import collections
import functools
import os
import random
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client

import distrf
from distrf import locations
from distrf.service import detached, fencing
from tests.clusters import in_background, wait_until
from tests.gates import give_a_task_one_tree
from tests.service.rows import ROWS, X, Y, expected, submit

HELD = 10


@pytest.mark.parametrize("ending", ["kill", pytest.param("stop", marks=pytest.mark.slow)])
def test_after_a_restart_jobs_are_as_they_were_and_resume(run, service, gate, ending):
    service.start(**{"max-running-jobs": 1})
    service.add_worker(n_threads=2)
    (done := submit(2, "done", parameters={"oob_score": True})).result()
    before = done.status(), done.logs()
    gate.close(at=HELD - 1)
    running, queued, dropped = submit(HELD), submit(3, "next", name="next"), submit(2, "dropped")
    dropped.cancel()
    wait_until(lambda: any(Path("model.checkpoint").glob("*/*.shard")))
    with Client(service.address) as client:
        attached, _ = service.jobs.open("attached", client)
        submit(2, "last").cancel()  # which is stored after it
        with in_background(running.result) as waiting:
            wait_until(lambda: running.status().trees)
            getattr(service, ending)()
            gate.open()
            service.start()
            assert submit(5, "twin", name="next").id == queued.id
            service.add_worker()
    assert waiting.result().forest_.fingerprint() == expected(HELD)
    assert sum(worker["trees"] for worker in running.status().workers) < HELD
    assert "The scheduler has restarted." in running.logs()
    assert queued.result().forest_.fingerprint() == expected(3)
    assert (done.status(), done.logs()) == before
    assert dropped.status().state == "cancelled"
    assert "was not detached" in run.fails(f"jobs watch {attached}", code=4)
    assert sorted(os.listdir()) == ["done", "model", "next", "rows.parquet"]


def test_a_cancellation_outlives_the_scheduler_that_took_it(service, gate):
    service.start()
    worker = service.add_worker()
    gate.close()
    job = submit()
    gate.wait()
    os.kill(worker.pid, signal.SIGSTOP)
    service.jobs.cancel(job.id)
    service.kill()
    service.start()
    with pytest.raises(distrf.FitCancelledError):
        job.result()


def pause_before(step, path):
    """Run on a worker: its driver stops short of a step, as if frozen, while a file exists."""
    holder, name = {
        "writing": (locations, "_replacing"),
        "asking": (fencing.LeaseFence, "_remove_stale"),
        "renaming": (locations, "move"),
    }[step]
    original = getattr(holder, name)

    def paused(*arguments):
        if not any(".shard" in str(own) or "checkpoint" in str(own) for own in arguments):
            path.write_text("paused")
            while path.exists():
                time.sleep(0.01)
        return original(*arguments)

    setattr(holder, name, paused)
    run_job = detached._run_job
    detached._run_job = lambda *arguments: [run_job(*arguments), path.write_text("over")]


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("step", "line"),
    [
        ("writing", "train"),
        ("renaming", "train"),
        pytest.param("asking", "train", marks=pytest.mark.slow),
        pytest.param("renaming", "predict file", marks=pytest.mark.slow),
        pytest.param("renaming", "predict folder", marks=pytest.mark.slow),
    ],
)
def test_a_driver_from_before_a_restart_cannot_write_over_its_successor(
    run, service, tmp_path_factory, step, line
):
    """The rows change meanwhile, so that the two would write different things."""
    distrf.RandomForestClassifier(2, device="cpu").fit(X, Y).save("earlier")
    line = {
        "train": "train rows.parquet --target label --n-estimators 2 --output out",
        "predict file": "predict earlier rows.parquet --output out.csv",
        "predict folder": "predict earlier rows.parquet --output out",
    }[line]
    flag = tmp_path_factory.mktemp("flags") / "flag"
    service.start()
    old = service.add_worker(functools.partial(pause_before, step, flag))
    job = distrf.get_job(run(f"{line} --device cpu --detach").strip())
    wait_until(flag.exists)
    os.kill(old.pid, signal.SIGSTOP)
    service.kill()
    ROWS[:300].to_parquet("rows.parquet")
    service.start()
    service.add_worker()
    result = job.result()
    if job.kind == "predict":
        assert len((pd.read_csv if "csv" in line else pd.read_parquet)(result)) == 300
    before, status = files_here(), job.status()
    flag.unlink()
    os.kill(old.pid, signal.SIGCONT)
    wait_until(flag.exists)
    assert (files_here(), job.status()) == (before, status)
    assert not list(Path().rglob("*partial*"))


def note_each_start(path):
    """Run on a worker: write down when a driver begins to train, and for which output."""
    train = detached._train

    def noted(spec, client, lease):
        lease.holding([])
        with path.open("a") as file:
            file.write(f"{Path(spec.output).name} {time.time()}\n")
        train(spec, client, lease)

    detached._WORKFLOWS[detached.TrainSpec] = noted
    give_a_task_one_tree()


@pytest.mark.parametrize(
    ("seed", "n_acts"),
    [(0, 60), *(pytest.param(seed, 200, marks=pytest.mark.slow) for seed in range(5))],
)
def test_submissions_cancellations_and_restarts_at_random_lose_and_repeat_no_job(
    service, seed, n_acts
):
    """Each kill lands at a random moment of the acts that follow it."""
    draw, starts = random.Random(seed), Path("starts").absolute()
    asked, cancelled, seen_ended = {}, set(), {}  # by name, which is also the job's output
    killer, n_restarts = None, 0

    def start():
        service.start(**{"max-running-jobs": 3})
        service.add_worker(functools.partial(note_each_start, starts), n_threads=2)

    def look():
        listed = service.jobs.all()
        assert [job.name for job in listed] == list(asked)
        for job in listed:
            assert job.id == asked[job.name][0]
            if job.name in seen_ended or not job.is_active:
                assert seen_ended.setdefault(job.name, (job, time.time()))[0] == job
        return listed

    def restart_after(seconds):
        time.sleep(seconds)
        service.kill()
        start()

    def act(number):
        """It goes on trying while the scheduler is away, as any client does."""
        if draw.random() < 0.55 or not asked:
            name, n_trees = f"job{number}", draw.randint(1, 3)
            asked[name] = submit(n_trees, name, name=name, priority=draw.randint(0, 2)).id, n_trees
        else:
            cancelled.add(name := draw.choice(list(asked)[-4:]))
            service.jobs.cancel(asked[name][0])
        time.sleep(draw.random() * 0.05)

    start()
    for number in range(n_acts):
        if draw.random() < 0.06:
            if killer:
                killer.join()
            n_restarts, delay = n_restarts + 1, draw.random() * 0.1
            killer = threading.Thread(target=restart_after, args=[delay])
            killer.start()
        else:
            act(number)
            look()
    killer.join()
    wait_until(lambda: not any(job.is_active for job in look()), 300, every=0.1)
    service.kill()
    start()

    states = collections.Counter(job.state for job in look())
    assert (states.keys(), n_restarts >= n_acts // 40) == ({"finished", "cancelled"}, True)
    for name, (job, _) in seen_ended.items():
        if job.state == "finished":
            assert distrf.load(name).forest_.fingerprint() == expected(asked[name][1])
        else:
            assert name in cancelled
    for name, started_at in map(str.split, starts.read_text().splitlines()):
        assert float(started_at) < seen_ended[name][1]
    print(f"{dict(states)}, over {n_restarts} restarts")
