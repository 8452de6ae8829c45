import gc
import os
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from distrf.engines import devices
from tests.clusters import Processes
from tests.commands import Commands
from tests.gates import the_gate
from tests.problems import frame_and_labels
from tests.processes import QUIET_DASK, start_fork_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
dask.config.set(QUIET_DASK)

DATA = Path(os.environ.get("DISTRF_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks the imported libraries again


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := devices.gpu_problem()):
        pytest.skip(f"no usable GPU: {problem}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def real_table():
    def read(name):
        if not (DATA / f"{name}.parquet").exists():
            pytest.skip(f"no {name}.parquet in {DATA}")
        return pd.read_parquet(DATA / f"{name}.parquet")

    return read


@pytest.fixture
def parquet_frame(tmp_path):
    """Eight files, with repeated index values, in which y is a copy of column a's sign."""
    X, _ = frame_and_labels(1600)
    frame = X.assign(y=X.a > 0, **{f"unused{i}": 0.5 for i in range(20)})
    for part in range(8):
        frame[part::8].reset_index(drop=True).to_parquet(tmp_path / f"{part}.parquet")
    return dd.read_parquet(tmp_path)


@pytest.fixture
def raw_file():
    def find(name):
        if not (DATA / "raw" / name).exists():
            pytest.skip(f"no raw/{name} in {DATA}")
        return DATA.resolve() / "raw" / name

    return find


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs commands in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTRF_SCHEDULER", raising=False)
    return Commands(monkeypatch, capsys)


@pytest.fixture
def gate():
    """An open gate, which can hold growth in this process and on the tests' workers."""
    with the_gate().installed() as gate:
        yield gate
        gate.open()


@pytest.fixture(scope="session")
def _fork_server():
    """Being of the session, it starts before a test's own fixtures change the environment."""
    start_fork_server()


@pytest.fixture
def quick_nannies(_fork_server):
    """A LocalCluster's workers are forked, and do not each import everything."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        yield


@pytest.fixture(scope="session")
def _cluster(_fork_server):
    shared = Processes(with_client=False)
    for number in range(3):
        shared.start(name=number)
    shared.grow_to(3)
    yield shared.cluster
    shared.close()


@pytest.fixture
def client(_cluster):
    """A client of three one-thread worker processes, which all tests share. Do not harm them."""
    with Client(_cluster) as client:
        yield client


@pytest.fixture
def processes(_fork_server):
    """A cluster of this test's own, with no workers yet."""
    cluster = Processes()
    yield cluster
    cluster.close()
