"""The queue, with real drivers."""

import itertools
from pathlib import Path

import pytest

import distrf
from distrf.cluster import worker_memory
from distrf.errors import MemoryLimitError
from distrf.service import lease
from distrf.training import steps
from tests.clusters import assert_nothing_is_left, wait_until
from tests.service.metrics import metrics_of
from tests.service.rows import expected, submit

MB, HELD = 10**6, 20


def test_queued_jobs_start_by_priority_and_the_metrics_count_them(serve, processes):
    serve(**{"max-running-jobs": 1})
    jobs = [submit(output=f"model{at}", priority=own) for at, own in enumerate([0, 5, 0, 5])]
    found = metrics_of(processes)
    assert found["distrf_queue_length", None] == 4
    assert found["distrf_queue_longest_wait_seconds", None] > 0
    wait_until(lambda: processes.scheduler.adaptive_target() == 1)
    processes.start()
    for job in jobs:
        job.result()
    in_turn = [jobs[at].status() for at in (1, 3, 0, 2)]
    assert all(one.ended_at <= other.started_at for one, other in itertools.pairwise(in_turn))
    found, waits = metrics_of(processes), sum(job.started_at - job.submitted_at for job in in_turn)
    assert (found["distrf_queue_length", None], found["distrf_queue_wait_seconds_count", None]) == (
        0,
        4,
    )
    assert found["distrf_queue_wait_seconds_sum", None] == pytest.approx(waits, rel=0.1)
    assert_nothing_is_left(processes.client)


@pytest.fixture
def worker(serve, processes, gate):
    """A client of one worker, which has about a gigabyte for fits. Long jobs wait at the gate."""
    serve()
    processes.grow_to(1, n_threads=4, memory_limit=1700 * MB)
    gate.close(at=HELD - 1)
    return processes.client


def weigh_tables_by_depth():
    """Run on a worker: a table seems to take a megabyte for each level of `max_depth`."""
    worker_memory._host_bytes = lambda plan, *_: plan.rules.max_depth * MB


def with_table(megabytes, n_trees, output):
    return submit(n_trees, output, {"max_depth": megabytes})


def test_a_job_that_does_not_fit_waits_and_one_that_never_could_fails_at_once(run, worker, gate):
    worker.run(weigh_tables_by_depth)
    first = with_table(600, HELD, "first")
    gate.wait()
    assert with_table(100, 2, "beside").result().forest_.fingerprint() == expected(2)
    with pytest.raises(MemoryLimitError, match="Set max_memory="):
        submit(2, "never", {"max_depth": 5000, "max_memory": 1000}).result()
    second = with_table(600, 3, "second")
    wait_until(lambda: second.status().waiting_for)
    small = with_table(100, 2, "small")
    assert wait_until(lambda: small.status().waiting_for).startswith(f"job {second.id}")
    said = run(f"jobs status {second.id}")
    assert "is queued" in said
    assert "waits for     memory: it needs 57" in said
    assert f"held by job {first.id}" in said
    gate.open()
    found = [job.result().forest_.fingerprint() for job in (first, second, small)]
    assert found == [expected(HELD), expected(3), expected(2)]
    assert (second.status().attempts, second.status().started_at > first.status().ended_at) == (
        1,
        1,
    )
    assert_nothing_is_left(worker)


def test_a_table_that_fits_no_worker_waits_for_the_cluster_and_is_spread(worker, gate):
    worker.run(weigh_tables_by_depth)
    first = with_table(100, HELD, "first")
    gate.wait()
    huge = with_table(5000, 2, "huge")
    assert wait_until(lambda: huge.status().waiting_for).startswith("the cluster to itself")
    gate.open()
    assert huge.result().forest_.fingerprint() == expected(2)
    assert [own["placement"] for own in huge.status().workers] == ["host"]
    assert huge.status().started_at > first.status().ended_at
    assert_nothing_is_left(worker)


def test_a_forest_that_outgrows_its_worker_fails_alone_and_names_that_worker(worker, gate):
    neighbour = submit(HELD)
    gate.wait()
    with pytest.raises(MemoryLimitError, match=r"but worker tcp://\S+, which drives the fit, has"):
        submit(2_000_000, "huge").result()
    gate.open()
    assert neighbour.result().forest_.fingerprint() == expected(HELD)
    assert neighbour.status().attempts == 1


def weigh_forests_late():
    """Run on a worker: trees seem to be small until they arrive, and then to take much room."""
    lease._largest_tree_bytes, lease.MARGIN = lambda plan: 1, 1
    count_trees = lease.Lease.count_trees

    class Heavy:
        nbytes = 30 * MB

    def weigh(self, plan, shard):
        count_trees(self, plan, dict.fromkeys(shard, Heavy) if plan.n_trees < HELD else shard)

    lease.Lease.count_trees = weigh


def test_a_forest_that_outgrows_its_share_waits_and_goes_on_from_its_checkpoint(worker, gate):
    worker.run(weigh_tables_by_depth)
    worker.run(weigh_forests_late)
    neighbour = with_table(600, HELD, "first")
    gate.wait()
    growing = with_table(100, 8, "growing")
    assert wait_until(lambda: growing.status().waiting_for).startswith("memory")
    assert "grow" in growing.logs()
    gate.open()
    assert growing.result().forest_.fingerprint() == expected(8)
    assert neighbour.result().forest_.fingerprint() == expected(HELD)


def run_short_while(path):
    """Run on a worker: short fits find no memory while a file exists."""
    grow = steps.grow

    def refuse(engine, table, plan, trees, stop):
        if plan.n_trees < HELD and path.exists():
            raise MemoryLimitError("Too little is free.")
        return grow(engine, table, plan, trees, stop)

    steps.grow = refuse


def test_a_job_that_finds_no_memory_beside_others_is_tried_alone(worker, gate):
    (crowded := Path("crowded").absolute()).touch()
    worker.run(run_short_while, crowded)
    with pytest.raises(MemoryLimitError):
        submit(2, "hopeless").result()
    neighbour = submit(HELD)
    gate.wait()
    job = submit(2, "short")
    assert wait_until(lambda: job.status().waiting_for).endswith(f"the end of job {neighbour.id}")
    crowded.unlink()
    gate.open()
    assert job.result().forest_.fingerprint() == expected(2)


def test_jobs_that_lose_workers_together_are_parted_and_only_the_killer_fails(
    serve, processes, gate
):
    serve()
    processes.scheduler.allowed_failures = 0
    gate.close(at=HELD - 1)
    killer, bystander = submit(HELD, "killer"), submit(HELD, "bystander")
    for n_running in (2, 2, 1):
        name = processes.start(n_threads=3)
        wait_until(lambda: len(distrf.list_jobs(state="running")) == n_running)  # noqa: B023
        processes.kill(name)
        wait_until(lambda: not distrf.list_jobs(state="running"))
    with pytest.raises(distrf.ClusterError, match="lost its worker 3 times"):
        killer.result()
    gate.open()
    processes.start()
    assert bystander.result().forest_.fingerprint() == expected(HELD)
