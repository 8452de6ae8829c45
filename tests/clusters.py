"""Helpers for tests on real worker processes."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import os
import secrets
import socket
import threading

import dask
import dask.dataframe as dd
from dask.utils import key_split
from distributed import Client, LocalCluster, SchedulerPlugin, Worker

from distrf.service.jobs import Jobs
from tests.gates import the_gate
from tests.processes import fork, wait_until


def in_pieces(data, sizes):
    """Return a pandas object as a Dask one with partitions of exactly these sizes."""
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    pieces = [dask.delayed(data.iloc[start:stop]) for start, stop in bounds]
    return dd.from_delayed(pieces, meta=data.iloc[:0], verify_meta=False)


def free_port():
    """Below the range from which the system gives ports to other sockets meanwhile."""
    while True:
        port = 20_000 + secrets.randbelow(10_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _held_on_worker(dask_worker):
    from distrf.cluster import plugin

    state = dask_worker.state
    return len(plugin.sites) + len(plugin.stops) + len(state.tasks) + len(state.executing)


def assert_nothing_is_left(client, seconds=60):
    def no_keys():
        return not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def no_tables_or_tasks():
        return not any(client.run(_held_on_worker).values())

    wait_until(no_keys, seconds)
    wait_until(no_tables_or_tasks, seconds)


class Processes:
    """A scheduler on loopback, and worker processes that a test starts and kills."""

    def __init__(self, with_client=True):
        http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        self.cluster = LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=http)
        self.client = Client(self.cluster) if with_client else None
        self.address = self.cluster.scheduler_address
        self.workers = {}
        self._names = map(str, itertools.count())

    def start(self, n_threads=1, memory_limit=0, environment=None, name=None):
        """Start a worker with no nanny, without waiting for it, and return its name."""
        name = f"worker-{next(self._names)}" if name is None else name
        arguments = self.address, name, n_threads, memory_limit, environment or {}
        self.workers[name] = fork(run_worker, *arguments, the_gate())
        return name

    def grow_to(self, n_workers, **options):
        while len(self.workers) < n_workers:
            self.start(**options)
        wait_until(lambda: set(self.addresses()) == set(self.workers))

    def jobs(self):
        """Give the scheduler the jobs plugin, with the settings that are in force now."""
        jobs = Jobs(self.address)
        jobs.all()
        return jobs

    def addresses(self):
        return {state.name: state.address for state in self._states()}

    @property
    def scheduler(self):
        return self.cluster.scheduler

    def _states(self):
        return list(dict.values(self.scheduler.workers))  # in one step, as another thread writes

    def kill_the_first_given(self, prefix):
        """Kill the first worker that is given a task of this kind. Returns a list for its name."""
        processes, killed = self, []

        class Killer(SchedulerPlugin):
            def transition(self, key, start, finish, *arguments, **options):
                if finish == "processing" and key_split(key) == prefix and not killed:
                    killed.append(processes.scheduler.tasks[key].processing_on.name)
                    processes.workers[killed[0]].kill()

        self.scheduler.add_plugin(Killer())
        return killed

    def kill(self, name):
        process = self.workers.pop(name)
        process.kill()
        process.join()

    def running(self, prefix):
        """Return whether a worker has been given a task of this kind."""
        tasks = (task for state in self._states() for task in state.processing.copy())
        return any(task.prefix.name == prefix for task in tasks)

    def close(self):
        if self.client:
            self.client.close()
        for name in list(self.workers):
            self.kill(name)
        self.cluster.close()


def run_worker(address, name, n_threads, memory_limit, environment, gate):
    os.environ.update(environment)
    logging.disable(logging.WARNING)

    async def serve():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with Worker(
            address, name=name, nthreads=n_threads, memory_limit=memory_limit, **options
        ) as worker:
            await worker.finished()

    with gate.installed():
        asyncio.run(serve())


@contextlib.contextmanager
def in_background(function, *arguments):
    """Yield a future of a call in another thread. A call that hangs does not hang the tests."""
    future = concurrent.futures.Future()

    def call():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    yield future
    concurrent.futures.wait([future], timeout=120)
