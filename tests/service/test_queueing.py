"""The queue's rules, on jobs and workers that are only records."""

import random
import time
from types import SimpleNamespace

import dask
import pytest

from distrf.cluster.dask_internals import hosting
from distrf.service import places
from distrf.service.active import ActiveJob, Need
from distrf.service.places import Place
from distrf.service.queueing import SHARED, Limits, Queue
from distrf.service.records import JobRecord

ONE = {"a": Place(800, False)}


class Line:
    def __init__(self, places=ONE, **limits):
        self.jobs, self.places, self.limits, self.n_added = [], places, Limits(**limits), 0

    def add(self, name, need=None, **record):
        self.n_added += 1
        self.jobs.append(ActiveJob(JobRecord(name, **record), "{}", number=self.n_added, need=need))
        return self.jobs[-1]

    def queue(self):
        return Queue(self.jobs, self.places, self.limits)

    def advance(self):
        started = []
        for job, driver in self.queue().starts():
            job.lease, job.held, job.record.driver = "lease", job.need, driver
            started.append(job.record.id)
        return started


def test_jobs_start_by_priority_and_then_by_age_up_to_the_limit():
    line = Line(most_running=3)
    jobs = [
        line.add(name, Need(1), priority=own)
        for name, own in zip("abcde", [0, 1, -1, 1, 0], strict=True)
    ]
    assert line.advance() == ["b", "d", "a"]
    assert jobs[2].record.waiting_for == "its turn: distrf.max-running-jobs is 3"
    line.jobs.remove(jobs[1])
    assert line.advance() == ["e"]


def test_a_job_of_higher_priority_asks_for_its_memory_before_another_starts():
    line = Line()
    low, *high = line.add("low"), line.add("high", priority=1), line.add("peer", priority=1)
    assert (line.advance(), line.advance()) == (["high", "peer"], [])
    assert low.record.waiting_for == "the survey of job high, of higher priority"
    for job in high:
        job.need = job.held = Need(1)
    assert line.advance() == ["low"]


def test_no_priority_overtakes_a_job_that_has_waited_too_long():
    line = Line(most_running=1, priority_seconds=3600)
    line.add("urgent", priority=9)
    line.add("old", priority=-1, submitted_at=time.time() - 3601)
    assert line.advance() == ["old"]


def test_smaller_jobs_do_not_overtake_one_that_waits_for_memory():
    line = Line()
    first, _, surveying = line.add("first", Need(400)), line.advance(), line.add("surveying")
    large, small = line.add("large", Need(400), priority=1), line.add("small", Need(1))
    surveying.lease = "lease"
    assert line.advance() == []
    assert large.record.waiting_for.startswith("memory: it needs 400 B on worker a")
    assert large.record.waiting_for.endswith("held by job first")
    assert small.record.waiting_for == line.queue().obstacle(surveying, Need(1))
    assert small.record.waiting_for.startswith("job large, which is ahead")
    assert line.queue().obstacle(first, Need(400, forest=100)) is None
    assert (
        line.queue().obstacle(first, Need(5000)) is None
    )  # by itself, the fit's own check decides
    line.jobs.remove(first)
    assert line.advance() == ["large", "small"]


def test_a_forest_counts_only_on_its_driver_which_is_chosen_to_hold_it():
    line = Line({"a": Place(800, True), "b": Place(800, True), "small": Place(80, False)})
    jobs = [line.add(name, Need(10, forest=600)) for name in "xyz"]
    assert line.advance() == ["x", "y"]
    assert {job.record.driver for job in jobs[:2]} == {"a", "b"}
    jobs[0].record.driver = "small"
    assert "a worker with more memory" in line.queue().obstacle(jobs[0], Need(10, forest=601))


def test_a_gpus_memory_is_shared_as_a_workers_is():
    line = Line()
    jobs = [line.add(name, Need(1, device=400, device_room=1000)) for name in "xyz"]
    assert line.advance() == ["x", "y"]
    assert "400 B on each GPU" in jobs[2].record.waiting_for


def test_a_fit_that_its_client_drives_holds_memory_and_takes_no_turn():
    line, report = Line(most_running=1), {"device": "cpu", "peak_bytes": 200}
    line.jobs.append(ActiveJob(JobRecord("attached", workers=[report]), client="client"))
    large = line.add("large", Need(400))
    assert line.advance() == []
    large.need = Need(200)
    assert line.advance() == ["large"]


def test_a_job_that_must_run_alone_does():
    line = Line()
    first, lone, last = line.add("first"), line.add("lone", Need(alone=True)), line.add("last")
    assert line.advance() == ["first"]
    line.jobs.remove(first)
    assert line.advance() == ["lone"]
    assert last.record.waiting_for == "job lone, which has the cluster to itself"
    line.jobs.remove(lone)
    assert line.advance() == ["last"]


@pytest.mark.parametrize("seed", range(5))
def test_under_endless_arrivals_no_worker_is_overfilled_and_every_job_starts(seed):
    draw, started = random.Random(seed), []
    line = Line({"a": Place(800, False), "b": Place(1600, False)})
    for number in range(400):
        line.add(str(number), Need(draw.choice([5, 50, 300, 790]), draw.choice([0, 100, 700])))
        started += line.advance()
        running = [job for job in line.jobs if job.lease]
        for address, (room, _) in line.places.items() if len(running) > 1 else ():
            forests = sum(job.held.forest for job in running if job.record.driver == address)
            assert forests + sum(job.held.table for job in running) <= SHARED * room
        if draw.random() < 0.8:
            line.jobs.remove(draw.choice(running))
    assert len(started) > 250
    assert started == [*map(str, range(len(started)))]


@pytest.mark.parametrize(
    ("name", "value"),
    [("max-running-jobs", 0), ("max-running-jobs", "two"), ("priority-timeout", "soon")],
)
def test_a_bad_setting_is_refused_by_name(run, monkeypatch, name, value):
    monkeypatch.setattr("os.execve", None)
    with dask.config.set({f"distrf.{name}": value}):
        assert f"distrf.{name} must be" in run.fails("scheduler")


def test_a_workers_room_is_what_it_has_at_rest(monkeypatch):
    clock, load = [0.0], [hosting.Load(1000, 10, False, True)]
    monkeypatch.setattr(places, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(hosting, "worker_loads", lambda _: {"a": load[0]})
    workers = places.Places(None)

    def room(at, n_bytes, has_running_jobs):
        clock[0], load[0] = at, load[0]._replace(n_bytes=n_bytes)
        return workers.now(has_running_jobs)["a"].room

    assert [room(0, 10, True), room(1, 300, True)] == [790, 500]  # its first figure is old
    assert [room(10, 700, True), room(11, 700, False)] == [500, 500]  # that is a job's
    assert [room(20, 350, False), room(30, 320, True)] == [450, 480]
