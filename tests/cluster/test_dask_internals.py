"""What distrf assumes of Dask's internals, a test for each. A new Dask fails here first."""

import asyncio
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import distributed.client
import numpy as np
import pandas as pd
import pytest
from distributed import Client, WorkerPlugin, get_client, get_worker, secede

from distrf import host
from distrf.cluster import dask_internals, demand
from distrf.cluster.dask_internals import hosting
from distrf.cluster.session import FILLER_SECONDS, NO_SUCH_RESOURCE, Session
from distrf.engines.stop import Stop
from tests.clusters import in_background, wait_until

FRAME = dd.from_pandas(pd.DataFrame({"a": range(8), "b": 1.0, "c": 2}), 2)


def on_loop(client, coroutine):
    return dask_internals.start_on_loop(client, coroutine).result(60)


def test_a_coroutine_runs_on_the_clients_own_thread(client):
    async def thread():
        return threading.current_thread()

    assert on_loop(client, thread()) is not threading.current_thread()


@pytest.mark.parametrize("directly", [True, False])
def test_a_result_is_fetched_without_the_clients_shared_request(client, monkeypatch, directly):
    with Client(client.scheduler.address, direct_to_workers=directly) as other:
        future = other.submit(abs, -3)
        monkeypatch.setattr(other, "_gather", None)
        if directly:
            monkeypatch.setattr(dask_internals, "_fetch_through_scheduler", None)
        assert on_loop(other, dask_internals.fetch_alone(future)) == 3


def test_fetching_a_failed_task_raises_its_error(client):
    with pytest.raises(ZeroDivisionError):
        on_loop(client, dask_internals.fetch_alone(client.submit(divmod, 1, 0)))


def test_a_closed_client_raises_one_of_the_known_errors(client):
    with Client(client.scheduler.address) as other:
        pass
    with pytest.raises(dask_internals.CONNECTION_ERRORS):
        other.submit(abs, 1)


def test_a_schedulers_handler_is_called_by_name(client):
    assert on_loop(client, dask_internals.call_handler(client, "echo", data="text")) == "text"


class Marker(WorkerPlugin):
    name = "marker"


def add_twice():
    first, worker = Marker(), get_worker()
    for plugin in (first, Marker()):
        dask_internals.add_plugin(worker, plugin)
    return worker.plugins.pop("marker") is first


def test_a_task_adds_a_plugin_once(client):
    assert client.submit(add_twice).result()


def hold():
    threading.Event().wait(60)


def test_a_workers_limit_is_read_and_a_detached_task_is_started_and_dropped(processes):
    client, scheduler = processes.client, processes.scheduler
    processes.grow_to(1, memory_limit=10**10)
    assert client.submit(host.memory_limit).result() == min(host.memory_limit(), 8 * 10**9)
    (address,) = client.nthreads()
    on_loop(client, hosting.start_detached_task(scheduler, "held", hold, address, priority=7))
    task = scheduler.tasks["held"]
    assert (task.worker_restrictions, task.priority[0]) == ({address}, -7)
    wait_until(lambda: processes.running("held"))
    load = hosting.worker_loads(scheduler)[address]
    assert (load.limit, load.n_bytes > 0, load.is_busy, load.takes_tasks) == (10**10, 1, 1, 1)
    assert hosting.name_in_certificate(hosting.comm_of(scheduler, client.id)) is None
    assert hosting.comm_of(scheduler, client.id).peer_address
    client.run_on_scheduler(
        lambda dask_scheduler: hosting.drop_detached_task(dask_scheduler, "held")
    )
    wait_until(lambda: "held" not in scheduler.tasks)


def test_a_question_needs_no_client_and_a_missing_handler_answers_none(client):
    async def answers():
        async with hosting.asking(client.scheduler.address, {}, 60) as ask:
            return await ask("echo", {"data": "text"}), await ask("no_such_handler", {})

    assert asyncio.run(answers()) == ("text", None)


def test_a_collection_gives_an_empty_partition():
    assert dask_internals.empty_like(FRAME).shape == (0, 3)
    assert isinstance(dask_internals.empty_like(da.ones((4, 2))), np.ndarray)


def test_selections_of_one_frame_are_told_from_other_collections():
    parent = dask_internals.common_frame([FRAME.drop(columns="c")[["a"]], FRAME.c])
    assert list(parent.columns) == ["a", "b", "c"]
    for other in (FRAME.c + 1, FRAME[FRAME.a > 2].c, FRAME.c.values, np.ones(8)):
        assert dask_internals.common_frame([FRAME[["a"]], other]) is None


def test_shuffles_and_samples_are_seen_in_an_arrays_graph():
    for frame in (FRAME.shuffle("a"), FRAME.sample(frac=0.5)):
        assert dask_internals.reordering_tasks(frame.values)
    assert not dask_internals.reordering_tasks(FRAME.values)


def wait_for_another_task():
    for _ in range(2):
        with dask_internals.outside_worker_pool(), dask_internals.outside_worker_pool():
            found = get_client().submit(abs, -3, pure=False).result(60)
    secede()  # which raises unless the task is back in the pool
    return found


def test_a_task_leaves_the_pool_and_comes_back(processes):
    processes.grow_to(1)
    assert processes.client.submit(wait_for_another_task).result() == 3


def test_the_large_graph_warning_is_dropped_only_in_the_thread_that_is_submitting(client):
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1B"}),
        pytest.warns(UserWarning, match="Sending large graph") as caught,
        dask_internals.submitting(),
        in_background(client.submit, abs, 1),
    ):
        client.submit(abs, 2)
    (warning,) = caught
    assert warning.filename == distributed.client.__file__


def scatter_to(address):
    async def scatter():
        return await client.scatter([1], [address])

    client = get_client()
    return list(*client.who_has(on_loop(client, scatter())).values())


def test_a_coroutine_that_a_task_starts_scatters_to_the_worker_that_it_names(processes):
    processes.grow_to(2)
    here, there = processes.addresses().values()
    assert processes.client.submit(scatter_to, there, workers=[here]).result() == [there]


def test_each_workers_heartbeats_are_seen(client):
    def all_have_beaten_again():
        later = on_loop(client, dask_internals.last_heartbeats(client))
        return all(later[worker] > first[worker] for worker in client.nthreads())

    first = on_loop(client, dask_internals.last_heartbeats(client))
    assert first.keys() == client.nthreads().keys()
    wait_until(all_have_beaten_again)


def spill_down_to(n_bytes):
    worker = get_worker()
    dask_internals.spill(worker, lambda: dask_internals.spillable_bytes(worker) <= n_bytes)
    return dask_internals.spillable_bytes(worker) // 1_000_000


def test_a_task_spills_results_until_it_has_enough_or_none_are_left(processes):
    processes.grow_to(1, memory_limit=10**10)
    client = processes.client
    arrays = client.scatter([np.full(1_000_000, number, np.uint8) for number in range(3)])
    left = [client.submit(spill_down_to, n).result() for n in (10**9, 1_500_000, -1)]
    assert left == [3, 1, 0]
    assert [array[0] for array in client.gather(arrays)] == [0, 1, 2]


def test_tasks_that_cannot_run_raise_the_adaptive_target(processes):
    processes.grow_to(1)
    with Session(processes.client, None, Stop()) as session:
        n_tasks = int(3 * demand.THREAD_SECONDS / FILLER_SECONDS)
        session.submit_fillers("backlog", n_tasks, resources=NO_SUCH_RESOURCE)
        wait_until(lambda: len(processes.scheduler.unrunnable) == n_tasks)
        assert processes.client.run_on_scheduler(adaptive_target) == 3


def adaptive_target(dask_scheduler):
    return dask_scheduler.adaptive_target()


def test_a_scatter_whose_worker_leaves_at_the_last_moment_leaves_no_key(processes, monkeypatch):
    processes.grow_to(1)
    client, scheduler = processes.client, processes.scheduler
    (address,), update_data = client.nthreads(), scheduler.update_data

    def update_without_the_worker(**arguments):
        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "workers", {})
            update_data(**arguments)

    monkeypatch.setattr(scheduler, "update_data", update_without_the_worker)
    with pytest.raises(KeyError, match=address):
        on_loop(client, dask_internals.scatter(client, "value", [1], address))
    wait_until(lambda: not scheduler.tasks, 20)
