"""A scheduler with a state folder, in a process that a test can kill, and workers for it."""

import asyncio
import logging

import dask
from distributed import Scheduler

from distrf.service.jobs import Jobs
from distrf.service.plugin import JobsPlugin
from tests.clusters import free_port, run_worker
from tests.gates import give_a_task_one_tree, the_gate
from tests.processes import fork


class Restartable:
    def __init__(self, folder):
        self.folder, self._port = folder, free_port()
        self.address = f"tcp://127.0.0.1:{self._port}"
        self.jobs = Jobs(self.address)
        self.scheduler, self._processes = None, []

    def start(self, prepare=int, **settings):
        """Start a scheduler, in whose process `prepare` is called first."""
        settings = {f"distrf.{name}": value for name, value in settings.items()}
        settings["distrf.state-dir"] = str(self.folder)
        self.scheduler = self._fork(_run_scheduler, self._port, settings, prepare)
        assert self.jobs.link.ask("distrf_about")["is_durable"]

    def kill(self):
        self.scheduler.kill()
        self.scheduler.join()

    def stop(self):
        """Close the scheduler in good order, as a signal does."""
        self.jobs.link.ask("terminate", reply=False)
        self.scheduler.join(60)
        assert self.scheduler.exitcode == 0

    def add_worker(self, prepare=give_a_task_one_tree, n_threads=1):
        """As any of Dask's, it closes when its scheduler goes."""
        name = f"worker-{len(self._processes)}"
        return self._fork(_run_worker, prepare, self.address, name, n_threads, 0, {}, the_gate())

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()

    def _fork(self, function, *arguments):
        self._processes.append(fork(function, *arguments))
        return self._processes[-1]


def _run_worker(prepare, *arguments):
    prepare()
    run_worker(*arguments)


def _run_scheduler(port, settings, prepare):
    async def serve():
        http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        async with Scheduler(host="127.0.0.1", port=port, plugins=[JobsPlugin()], **http) as own:
            await own.finished()

    logging.disable(logging.WARNING)
    dask.config.set(settings)
    prepare()
    asyncio.run(serve())
