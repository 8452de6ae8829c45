"""`distrf jobs status` and `list`, each in a new process, on a scheduler with a long history."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import distrf
from benchmarks import workloads
from benchmarks.measuring import Figure, Options, median_seconds
from distrf.service.jobs import Jobs
from distrf.service.store import Store

N_JOBS = 10_000
DISTRF = [sys.executable, "-m", "distrf"]
COMMANDS = ("status nightly-0", "status nightly-0 --json", "list", "list --json")


def run(options: Options) -> Iterator[Figure]:
    """The history is copies of one real job. The oldest name takes the longest to find."""
    with tempfile.TemporaryDirectory() as folder:
        _run_one_job(Path(folder), options)
        for n_jobs in (1, N_JOBS):
            _copy_the_first(folder, n_jobs)
            with _scheduler(folder) as address:
                assert len(Jobs(address).briefs(["finished"])) == n_jobs
                calls = {"": _call([sys.executable, "-c", "import distributed"])}
                for line in COMMANDS:
                    calls[line] = _call([*DISTRF, "jobs", *line.split(), "--scheduler", address])
                seconds = median_seconds(calls, max(options.rounds, 7))
            for line in COMMANDS:
                yield Figure(
                    "seconds beyond importing distributed",
                    f"jobs {line}, of {n_jobs:,}",
                    seconds[line] - seconds[""],
                    at_most=0.5,
                    details={"in all": seconds[line]},
                )


def _call(words: list[str]) -> functools.partial[object]:
    return functools.partial(subprocess.run, words, stdout=subprocess.DEVNULL, check=True)


def _run_one_job(folder: Path, options: Options) -> None:
    X, y, _, _ = workloads.make("small", 0.1, options.seed)
    pd.DataFrame(X).rename(columns=str).assign(y=y).to_parquet(folder / "rows.parquet")
    with _scheduler(str(folder)) as address, _host("worker", address, "--device", "cpu"):
        model, files = distrf.RandomForestClassifier(10), folder / "rows.parquet"
        more = {"output": folder / "model", "holdout": 0.2, "client": address}
        distrf.submit(model, files, target="y", **more).result()


def _copy_the_first(folder: str, n_jobs: int) -> None:
    with contextlib.closing(Store(folder)) as store:
        first, copies = store.read()[0], {}
        for at in range(n_jobs):
            record = json.loads(first.record) | {"id": f"{at:010x}", "name": f"nightly-{at}"}
            copies[at + 1] = first._replace(number=at + 1, record=json.dumps(record))
        store.write(copies)


@contextlib.contextmanager
def _scheduler(folder: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    with _host("scheduler", "--port", port, "--dashboard-address", ":0", "--state-dir", folder):
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def _host(*words: str) -> Iterator[None]:
    environment = os.environ | {"DASK_DISTRF__JOB_HISTORY": str(N_JOBS)}
    with subprocess.Popen([*DISTRF, *words], env=environment, stderr=subprocess.DEVNULL) as host:
        try:
            yield
        finally:
            host.terminate()
